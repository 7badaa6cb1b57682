"""Numbers the actions of a finite space from zero."""

import math
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlplug.errors import RlplugError
from rlplug.spaces.leaves import assemble, leaves, ranges

MAX_ACTIONS = 100_000


class ActionCoder:
    """Turns action indices into the environment's own actions and back. The last entry counts fastest."""

    def __init__(self, space: Space[Any]) -> None:
        self.space = space
        self.leaves = leaves(space)
        parts = [ranges(leaf.space) for leaf in self.leaves]
        self.lows = [low for part in parts if part for low in part[0]]
        self.sizes = [size for part in parts if part for size in part[1]]
        self.count = math.prod(self.sizes) if all(parts) else None
        self._discrete = isinstance(space, spaces.Discrete)
        self.are_indices = self._discrete and self.lows == [0]

    def why_not_enumerable(self) -> str | None:
        if self.count is None:
            return f"it needs a finite set of actions, and these are {self.space}"
        if self.count > MAX_ACTIONS:
            return f"it lists every action, and there are {self.count:,} (the limit is {MAX_ACTIONS:,})"
        return None

    def check_index(self, index: int) -> None:
        if not 0 <= index < (self.count or 0):
            raise RlplugError(f"action_index = {index}, but {self.count} actions count from 0.")

    def action(self, index: int) -> Any:
        if self._discrete:
            return index + self.lows[0]
        digits = []
        for size in reversed(self.sizes):
            index, digit = divmod(index, size)
            digits.append(digit)
        return self.from_digits(digits[::-1])

    def index(self, action: Any) -> int:
        if self._discrete:
            return int(action) - self.lows[0]
        entries = [entry for leaf in self.leaves for entry in np.ravel(leaf.of(action)).tolist()]
        index = 0
        for entry, low, size in zip(entries, self.lows, self.sizes):
            index = index * size + int(entry) - low
        return index

    def from_digits(self, digits: Any) -> Any:
        """The action whose entries, each counted from zero, are `digits`."""
        entries = iter([int(digit) + low for digit, low in zip(digits, self.lows)])
        values: list[Any] = []
        for leaf in self.leaves:
            if isinstance(leaf.space, spaces.Discrete):
                values.append(next(entries))
            else:
                flat = np.fromiter(entries, leaf.space.dtype, count=math.prod(leaf.space.shape))
                values.append(flat.reshape(leaf.space.shape))
        return assemble(self.space, iter(values))
