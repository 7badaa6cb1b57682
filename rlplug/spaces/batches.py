"""Converts between a list of a space's members and one batch, which has the form of Gymnasium's `batch_space`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
"""The spaces whose batch is one array. That of a Dict or a Tuple is nested, and any other is a tuple of members."""


class Batcher:
    """Stacks and splits batches of one space. Gymnasium's `concatenate` and `iterate` take many times as long."""

    def __init__(self, space: Space[Any]) -> None:
        self._dtype = space.dtype if isinstance(space, ARRAY_SPACES) else None
        self._is_discrete, self._is_dict = isinstance(space, spaces.Discrete), isinstance(space, spaces.Dict)
        self._parts: dict[Any, Batcher] | None = None
        if isinstance(space, spaces.Dict):
            self._parts = {key: Batcher(part) for key, part in space.spaces.items()}
        elif isinstance(space, spaces.Tuple):
            self._parts = dict(enumerate(map(Batcher, space.spaces)))

    def _nested(self, value_of: Callable[[Any, Batcher], Any]) -> Any:
        values = {key: value_of(key, part) for key, part in (self._parts or {}).items()}
        return values if self._is_dict else tuple(values.values())

    def stack(self, members: Sequence[Any]) -> Any:
        """Return a new batch of these members."""
        if self._dtype is not None:
            return np.array(members, self._dtype)
        if self._parts is None:
            return tuple(members)
        return self._nested(lambda key, part: part.stack([member[key] for member in members]))

    def split(self, batch: Any) -> list[Any]:
        """Return the members, which share no array with the batch or each other. A Discrete's are Python integers."""
        if self._is_discrete:
            return batch.tolist()
        if self._dtype is not None:
            return [*map(np.array, batch)]
        if self._parts is None:
            return [*batch]
        members = zip(*(part.split(batch[key]) for key, part in self._parts.items()))
        return [dict(zip(self._parts, member)) for member in members] if self._is_dict else [*members]

    def member(self, batch: Any, row: int) -> Any:
        """Return one member, as `split` does."""
        if self._parts is not None:
            return self._nested(lambda key, part: part.member(batch[key], row))
        if self._is_discrete:
            return int(batch[row])
        return batch[row] if self._dtype is None else np.array(batch[row])

    def take(self, batch: Any, rows: np.ndarray) -> Any:
        """Return a new batch of the rows that have these indices."""
        if self._dtype is not None:
            return batch.take(rows, 0)
        if self._parts is None:
            return tuple(batch[row] for row in rows)
        return self._nested(lambda key, part: part.take(batch[key], rows))

    def replaced(self, batch: Any, rows: np.ndarray, others: Any) -> Any:
        """Return a copy of `batch` that has the batch `others` in the rows with these indices."""
        if self._dtype is not None:
            batch = np.array(batch)
            batch[rows] = others
            return batch
        if self._parts is None:
            new = dict(zip(rows.tolist(), others))
            return tuple(new.get(row, member) for row, member in enumerate(batch))
        return self._nested(lambda key, part: part.replaced(batch[key], rows, others[key]))
