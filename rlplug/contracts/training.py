"""What an agent's `learn` is given."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from gymnasium import Wrapper

from rlplug.mdp.model import Model


class RecordedEnv(Wrapper[Any, Any, Any, Any]):
    """An environment inside the core's recorder, which seeds, counts, guards and measures it."""

    mask: np.ndarray | None = None
    """The mask for the latest observation, or None where the task has no masks."""

    def announce(self, action: Any) -> None:
        """Name the action of the next `step`, so that a copy in a subprocess can start on it."""


class Training(Protocol):
    step: int
    """The steps taken so far, over all copies of the environment."""
    model: Model | None
    """The exact model, where there is one and nothing wraps the environment's behaviour."""
    time_limit: int | None

    def envs(self, n: int = 1, *, subprocesses: bool = False) -> Sequence[RecordedEnv]:
        """`n` copies of the environment. With `subprocesses`, all but the first have a process each."""

    def sync(self) -> bool:
        """Call wherever the agent's state is consistent. False means that `learn` should return now."""

    def stride(self, most: int) -> int:
        """How many steps, up to `most`, to take before the next `sync`."""

    def record(
        self, steps: int, ends: np.ndarray, returns: np.ndarray, lengths: np.ndarray, unfinished: float = 0.0
    ) -> None:
        """Report `steps` steps on the model, and the episodes that ended after `ends` of those steps.

        `unfinished` is the return so far of the episode that goes on, which gives an endless task its curve.
        """
