"""Turns the name of an agent, a strategy or an observer, or the object in its place, into a checked class."""

from dataclasses import dataclass
from typing import Any

from rlplug.config.run import object_name
from rlplug.contracts.agent import Agent
from rlplug.contracts.baselines import baseline
from rlplug.contracts.exploration import Exploration
from rlplug.contracts.observer import Observer
from rlplug.envs.signatures import signature
from rlplug.errors import RlplugError
from rlplug.registry.catalog import catalog

_BASES = {"agent": Agent, "exploration": Exploration, "observer": Observer}


@dataclass(frozen=True)
class Resolved:
    """The class of an agent, a strategy or an observer, with its name."""

    name: str
    cls: Any
    stored_name: str | None
    """This is the name that finds the class again, or None for a Python object."""
    source: Any
    """This is the class itself, or the function or trained agent that a baseline was made of."""


def resolve(kind: str, target: Any) -> Resolved:
    """Look up a name or take an object, and check that it implements the base class for `kind`."""
    if isinstance(target, str):
        entry = catalog().find(kind, target)
        installed = entry.plugin in catalog().plugins.installed
        name, stored, cls = entry.name, entry.qualified_name if installed else entry.name, entry.load()
        origin = f"The {kind} {name} of the plugin {entry.plugin}"
    else:
        name, stored, cls = object_name(target), None, target
        origin = f"The {kind} {name}"
    source = cls
    if kind == "agent" and not isinstance(cls, type) and (callable(cls) or isinstance(cls, Agent)):
        cls = baseline(cls)
    if not (isinstance(cls, type) and issubclass(cls, _BASES[kind])):
        raise RlplugError(f"{origin} is not a subclass of rlplug.{_BASES[kind].__name__}.")
    if missing := sorted(getattr(cls, "__abstractmethods__", ())):
        raise RlplugError(f"{origin} does not define {' or '.join(missing)}.")
    if (
        issubclass(cls, Exploration)
        and cls.kernel is None
        and all(
            getattr(cls, method) is getattr(Exploration, method) for method in ("select", "probabilities")
        )
    ):
        raise RlplugError(f"{origin} defines neither select(choice) nor probabilities(choice).")
    if not issubclass(cls.Config, _BASES[kind].Config):  # type: ignore[attr-defined]
        raise RlplugError(f"{origin} has a Config that does not extend the Config of its base.")
    arguments = ["config"] if kind == "observer" else ["task", "config"]
    try:
        signature(cls).bind(*arguments)
    except TypeError:
        listed = ", ".join(arguments)
        raise RlplugError(
            f"{origin} needs __init__(self, {listed}), which should call super().__init__({listed})."
        ) from None
    return Resolved(name, cls, stored, source)
