"""Defines what an agent can do beyond acting, learning and saving.

An ability that has a sensible default is a mixin, which every `Agent` inherits and may override. One that has none
is a protocol, which an agent satisfies by defining its methods.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self, runtime_checkable

import numpy as np
from pydantic import Field

from rlplug.config.options import Count, Options
from rlplug.config.schedule import Schedule
from rlplug.contracts.exploration import Exploration
from rlplug.contracts.task import Task
from rlplug.contracts.transition import Demonstration, Transitions
from rlplug.errors import RlplugError
from rlplug.spaces.observations import Key

Policy = Callable[[Any, Any], Any]
"""A function from an observation and its mask, or None, to an action."""
MAX_ENVS = 4096


class Defaults:
    """An agent's budget, strategy and options where the user gives none, and whether it is itself the default."""

    default_steps: ClassVar[int] = 100_000
    default_exploration: ClassVar[Any] = None
    """A strategy's name, or its name with options."""

    @classmethod
    def default_budget(cls, task: Task, strategy: type[Exploration] | None) -> int:
        """Return the number of steps to train for."""
        return cls.default_steps

    @classmethod
    def default_strategy(cls, task: Task, config: Any) -> Any:
        """Return the strategy for this task. `task.steps` is 0 if the budget is the default too."""
        return cls.default_exploration

    @classmethod
    def default_options(cls, task: Task, config: Any, source: Self | None) -> dict[str, Any]:
        """Return defaults that depend on the task. Those of options that were left out go into the stored config.

        `config` holds what was given. `source` is the agent of this class that `init` names, if it has this shape.
        """
        return {}

    @classmethod
    def suitability(cls, task: Task) -> float:
        """Say how well it suits a task that it fits, where the user names no agent. The highest wins, and 0 never.

        Only a class that defines this itself is asked. One that does not learn joins comparisons as a baseline.
        """
        return 0.0


class Tunable:
    """The options that `tune` and `check` use."""

    search_space: ClassVar[dict[str, Any]] = {}
    """What `tune` tries by default: for each option, a list of choices or {"low", "high", "log"}."""
    check_options: ClassVar[dict[str, Any]] = {}
    """Options for `rlplug check`, if the defaults could not learn a tiny problem in a few thousand steps."""


class Evaluable:
    """What evaluation and diagnostics may ask of an agent beside its policy."""

    has_memory: bool = False
    """True if its `policy` remembers the episode so far. Such a policy has no exact value."""

    def sampling_policy(self: Any, rng: np.random.Generator) -> Policy | None:
        """Return a policy for one episode that draws each action from what was learned, or None."""
        return None if self.learns else self.policy(rng)

    def action_probabilities(self, obs: Any, mask: Any = None) -> np.ndarray | None:
        """Return each action's probability, if `policy` is random. This gives such a policy an exact value."""
        return None

    def value_estimate(self, obs: Any, mask: Any) -> float | None:
        """Return what the agent thinks a state is worth. The core stops a run in which this diverges."""
        return None


class Resumable:
    """How a run of the agent goes on from a checkpoint."""

    resumes_exactly: bool = False
    """True if `state_dict` holds all that its training depends on, at every `sync`."""
    step_sizes: ClassVar[tuple[str, ...]] = ("learning_rate",)
    """Schedules that would stop learning at zero. Extending a run lengthens those that end there."""


class WarmStart:
    """How a run with `init` starts from a trained agent of the same class."""

    warm_options: ClassVar[dict[str, Any]] = {}
    """Defaults for such a run, such as a lower learning rate. Names that the `Config` lacks are passed over."""
    inherited_options: ClassVar[tuple[str, ...]] = ()
    """The options that give its state its shape. They default to the source's, and must match them."""

    def take_over(self: Any, state: dict[str, Any]) -> None:
        """Start from what another agent of this class has learned: a copy of its `state_dict`, without "resume".

        An agent that counts its steps overrides this, to keep its own count.
        """
        for name in self.step_sizes:
            if isinstance(rate := getattr(self.config, name, None), Schedule) and rate.start != rate.end:
                raise RlplugError(
                    f"init would leave the {name} of {type(self).__name__} at the end of its schedule, since it "
                    "does not define take_over(state). Give it a constant."
                )
        self.load_state_dict(state)


class Parallel:
    """The parallel environments that an agent trains on. A `Config` with `CopyOptions` sets both members."""

    n_envs: int = 1
    """The number of environments that it trains on, and that its evaluations may play on."""
    subprocesses: bool | None = None
    """Whether the environments get a process each. With None they do where that pays."""


class CopyOptions(Options):
    """A base for the `Config` of an agent that can train on parallel environments."""

    n_envs: Count = Field(1, ge=1, le=MAX_ENVS, description="The number of parallel environments.")
    subprocesses: bool | None = Field(
        None, description="Whether they run in processes of their own. None: when it pays."
    )


@runtime_checkable
class Batched(Protocol):
    """A step agent that takes the steps of parallel environments as arrays, with a row for each environment."""

    def explore_arrays(self, obs: Any, mask: np.ndarray | None, env_index: np.ndarray) -> Any:
        """Return the batch of actions to take in training. `QAgent` has this method."""

    def observe_arrays(self, transitions: Transitions) -> None:
        """Learn from one step of these environments."""


@runtime_checkable
class Imitator(Protocol):
    """An agent that can start from a teacher of any kind."""

    def imitate(self, demonstrations: Sequence[Demonstration]) -> None:
        """Before training, learn to act on each step's `advice`, in such a way that training goes on from there."""


@runtime_checkable
class Exportable(Protocol):
    """An agent whose `act` is not plain NumPy around networks, and that says itself how it is exported."""

    def traced_act(self, obs: Any, mask: Any, graph: Any) -> Any:
        """Return the action for a symbolic observation and mask, by operations that `graph` records."""


@runtime_checkable
class Migratable(Protocol):
    """An agent that opens runs of earlier formats. A subclass need override only one of the methods."""

    @classmethod
    def migrate_options(cls, options: dict[str, Any], format: int, task: Task) -> dict[str, Any]:
        """Return the stored options as today's `Config` takes them."""
        return options

    def migrate_state(self, state: dict[str, Any], format: int) -> dict[str, Any]:
        """Return the stored state as `load_state_dict` takes it."""
        return state


@dataclass(frozen=True)
class Update:
    """One update's arithmetic: new = (1 - rate) * old + rate * (reward + gamma * next_value)."""

    key: Key
    action_index: int
    reward: float
    next_value: float
    rate: float
    old: float
    new: float


@runtime_checkable
class Tabular(Protocol):
    """An agent that shows its table to `rlplug table`."""

    def key(self, obs: Any) -> Key:
        """Return the key of an observation's row."""

    def rows(self) -> dict[Key, tuple[np.ndarray, np.ndarray]]:
        """Return the Q-values and visit counts of each state that was visited."""

    def first_updates(self) -> list[Update]:
        """Return the arithmetic of the run's first updates."""
