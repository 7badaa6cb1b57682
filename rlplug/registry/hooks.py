"""The hooks that a plugin may implement. None of them is called on every step."""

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
"""The plugin API's version. A plugin that needs a later one says so with `RLPLUG_API = 2`."""


@dataclass(frozen=True)
class Offer:
    """A target, and what `rlplug list` can say about it without importing it."""

    target: Any
    """A class, or "module:name", which is imported on first use."""
    summary: str = ""
    requires: Mapping[str, str] | None = None
    """For each optional module that the target imports, what to pip-install."""
    max_episode_steps: int | None = None
    """An environment's time limit."""
    automatic: bool = True
    """False for an agent that runs only when it is named, and so need not be imported to ask for its `suitability`."""


@hookspec
def rlplug_agents() -> Mapping[str, Any] | None:
    """Names, each with an `Offer` or a bare target: subclasses of `Agent`."""


@hookspec
def rlplug_explorations() -> Mapping[str, Any] | None:
    """Likewise, subclasses of `Exploration`."""


@hookspec
def rlplug_envs() -> Mapping[str, Any] | None:
    """Likewise, classes or factories of Gymnasium environments, under ids such as `mine/Maze-v0`."""


@hookspec
def rlplug_wrappers() -> Mapping[str, Any] | None:
    """Likewise, callables that take an environment and options, and return an environment."""


@hookspec
def rlplug_networks() -> Mapping[str, Any] | None:
    """Likewise, torch modules, built as `target(input_shape, n_outputs)`."""


@hookspec
def rlplug_observers() -> Mapping[str, Any] | None:
    """Likewise, subclasses of `Observer`."""


@hookspec
def rlplug_commands() -> Mapping[str, Any] | None:
    """Likewise, functions. `rlplug NAME` calls one with the arguments that typer reads, and prints its result."""


@hookspec(firstresult=True)
def rlplug_model(env: "Env[Any, Any]", max_states: int) -> "Model | None":
    """The exact model of the unwrapped `env`, only if it holds for that very class and its options."""


@hookspec(firstresult=True)
def rlplug_as_agent(model: Any) -> Any:
    """If `model`, which was given as `init`, is a trained model of a library that the plugin knows: an `Agent`."""


@hookspec(firstresult=True)
def rlplug_pinned_options(env: "Env[Any, Any]") -> Mapping[str, Any] | None:
    """If the unwrapped `env` drew its problem at random when it was built: options that rebuild that one."""
