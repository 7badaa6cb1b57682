"""Specifies the hooks that a plugin may implement. None of them is called on every step."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    from gymnasium import Env

    from rlplug.mdp.model import Model

hookspec = pluggy.HookspecMarker("rlplug")
hookimpl = pluggy.HookimplMarker("rlplug")

KINDS = ("agent", "exploration", "env", "wrapper", "network", "observer", "command")

API = 1
"""This is the plugin API's version. A plugin that needs a later one says so with `RLPLUG_API = 2`."""


@dataclass(frozen=True)
class Offer:
    """An offer is a target, with what `rlplug list` can say about it without importing it."""

    target: Any
    """The target is a class, or "module:name", which is imported on first use."""
    summary: str = ""
    requires: Mapping[str, str] | None = None
    """This maps each optional module that the target imports to what to pip-install."""
    max_episode_steps: int | None = None
    """This is an environment's time limit."""
    automatic: bool = True
    """If this is False, an agent runs only when it is named, and is never imported for its `suitability`."""


@hookspec
def rlplug_agents() -> Mapping[str, Any] | None:
    """Map names to subclasses of `Agent`. In each of these hooks, a value may also be an `Offer`."""


@hookspec
def rlplug_explorations() -> Mapping[str, Any] | None:
    """Map names to subclasses of `Exploration`."""


@hookspec
def rlplug_envs() -> Mapping[str, Any] | None:
    """Map ids such as `mine/Maze-v0` to classes or factories of Gymnasium environments."""


@hookspec
def rlplug_wrappers() -> Mapping[str, Any] | None:
    """Map names to callables that take an environment and options, and return an environment."""


@hookspec
def rlplug_networks() -> Mapping[str, Any] | None:
    """Map names to torch modules, which are built as `target(input_shape, n_outputs)`."""


@hookspec
def rlplug_observers() -> Mapping[str, Any] | None:
    """Map names to subclasses of `Observer`."""


@hookspec
def rlplug_commands() -> Mapping[str, Any] | None:
    """Map names to functions. `rlplug NAME` calls one with its arguments, and prints its result."""


@hookspec(firstresult=True)
def rlplug_model(env: "Env[Any, Any]", max_states: int) -> "Model | None":
    """Return the exact model of the unwrapped `env`, only if it holds for that very class and its options."""


@hookspec(firstresult=True)
def rlplug_as_agent(model: Any) -> Any:
    """Return an `Agent` if `model`, which was given as `init`, is of a library that the plugin knows."""


@hookspec(firstresult=True)
def rlplug_pinned_options(env: "Env[Any, Any]") -> Mapping[str, Any] | None:
    """Return options that rebuild the unwrapped `env`, if its constructor drew its problem at random."""
