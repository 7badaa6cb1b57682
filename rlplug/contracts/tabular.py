"""What an agent offers if it wants `rlplug table` to show more than its Q-values."""

from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from rlplug.spaces.observations import Key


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
    """An agent that keeps a table."""

    def key(self, obs: Any) -> Key: ...

    def rows(self) -> dict[Key, tuple[np.ndarray, np.ndarray]]:
        """The Q-values and visit counts of each state that was visited."""

    def first_updates(self) -> list[Update]: ...
