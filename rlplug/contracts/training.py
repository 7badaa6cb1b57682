"""Defines the protocols through which an agent's `learn` reaches the trainer and the environments."""

from collections.abc import Sequence
from enum import Enum
from typing import Any, Protocol

import numpy as np
from gymnasium import Wrapper

from rlplug.contracts.transition import Transitions
from rlplug.mdp.model import Model


class MonitoredEnv(Wrapper[Any, Any, Any, Any]):
    """An environment inside the core's monitor, which seeds, counts, guards and measures it."""

    mask: np.ndarray | None = None
    """The mask for the latest observation, or None where the task has no masks."""
    costs: np.ndarray | None = None
    """The latest step's cost under each constraint, in an array of its own, or None where there are none."""

    def announce(self, action: Any) -> None:
        """Name the action of the next `step`, so that an environment in a subprocess can start on it."""


class Copies(Protocol):
    """Parallel environments, stepped as a batch. Lists have an item for each of them."""

    @property
    def envs(self) -> Sequence[MonitoredEnv]: ...

    @property
    def masks(self) -> list[Any]:
        """The mask for each environment's latest observation, or None."""

    @property
    def reset_infos(self) -> list[dict[str, Any]]: ...

    def observations(self, seeds: Sequence[int | None] | None = None) -> list[Any]:
        """Return what to act on next. Those whose episode has ended are reset first, and with `seeds` all are."""

    def step(self, actions: Sequence[Any]) -> list[tuple[Any, float, bool, bool, dict[str, Any]]]:
        """Step the first `len(actions)` environments. An ended episode's observation is its final one."""


class Batches(Protocol):
    """Parallel environments, stepped as arrays. The two methods take turns."""

    def pending(self, most: int) -> tuple[Any, np.ndarray | None, np.ndarray]:
        """Return the observations, masks and indices of the environments that await an action, up to `most` of them."""

    def step(self, actions: Any) -> Transitions:
        """Play a checked action for each of those rows."""


class Stepping(Enum):
    """How an agent steps its environments, which decides whether a vector environment can serve as it is."""

    APART = "one by one"
    WHOLE = "together, with a row for each in every step"
    ROWS = "together, and one may sit out a step"
    ARRAYS = "likewise, and so quickly that an id's vector_entry_point pays"


class Training(Protocol):
    """What the core offers an agent while it learns."""

    step: int
    """The steps taken so far, over all parallel environments."""
    model: Model | None
    """The exact model, where there is one and nothing wraps the environment's behaviour."""
    time_limit: int | None
    stacks_frames: bool
    """Whether a wrapper stacks frames, so that an observation shares most of them with the one before."""

    def copies(self, n: int = 1, *, subprocesses: bool | None = None) -> Copies:
        """Return `n` environments as a batch. By default all but the first get a process each where that pays."""

    def batches(
        self, n: int, *, subprocesses: bool | None = None, stepping: Stepping = Stepping.ARRAYS
    ) -> Batches:
        """Return the same environments, to be stepped as arrays."""

    def envs(self, n: int = 1, *, subprocesses: bool = False) -> Sequence[MonitoredEnv]:
        """Return the same environments, to be reset and stepped one by one."""

    def sync(self) -> bool:
        """Call wherever the agent's state is consistent. False means that `learn` should return now."""

    def stride(self, most: int) -> int:
        """Return how many steps, up to `most`, to take before the next `sync`."""

    def record(
        self,
        steps: int,
        ends: np.ndarray,
        returns: np.ndarray,
        lengths: np.ndarray,
        unfinished: float = 0.0,
        actions: np.ndarray | None = None,
    ) -> None:
        """Report `steps` steps on the model, and the episodes that ended after `ends` of those steps.

        `unfinished` is the return so far of the episode that goes on, which gives an endless task its curve.
        `actions` has each step's action index, for the curves of the use of actions.
        """
