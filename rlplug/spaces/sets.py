"""This module finds the set in an observation, and reads its rows.

A set is a `Sequence` of Boxes, or a table that the user has declared to be one.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from rlplug.errors import RlplugError
from rlplug.spaces.leaves import Leaf, leaves

MAX_ROWS = 4096
_PLACES = np.arange(MAX_ROWS)


class Table(NamedTuple):
    """This declares that a table's rows are a set."""

    key: str | None = None
    """This is the table's key in a Dict. None stands for the only Box with two axes."""
    padding: float | str | None = None
    """This is the value that fills a row of padding, or the key of flags that are 0 for padding. None means none."""


class SetBatch(NamedTuple):
    """These are the sets of a batch of observations, end to end and without padding."""

    rows: np.ndarray
    """These are (total, row size)."""
    places: np.ndarray
    """These (total,) int64 say where each row stood in its observation, and so which action picks it."""
    counts: np.ndarray
    """These (batch,) int64 are each set's number of rows."""

    @property
    def owners(self) -> np.ndarray:
        """These (total,) say which observation each row is from."""
        return np.repeat(np.arange(len(self.counts)), self.counts)


@dataclass(frozen=True)
class RowSet:
    """This is the part of an observation that is a set."""

    leaf: Leaf
    padding: float | Leaf | None = None
    mask: Leaf | None = None
    """This is the action mask, if the observation holds it and the actions pick rows."""

    @cached_property
    def row_space(self) -> Any:
        return _as_sequence(self.leaf.space).feature_space

    @cached_property
    def row_size(self) -> int:
        return math.prod(self.row_space.shape)

    @cached_property
    def paths(self) -> list[tuple[Any, ...]]:
        """These lead to the parts that have an entry for each row. A network sees none of them as a vector."""
        return [part.path for part in (self.leaf, self.padding, self.mask) if isinstance(part, Leaf)]

    def of_any_length(self, space: Any, path: tuple[Any, ...] = ()) -> Any:
        """Return an observation space in which the parts at `paths` may have any number of rows."""
        if isinstance(space, spaces.Dict):
            return spaces.Dict([(key, self.of_any_length(part, (*path, key))) for key, part in space.items()])
        if isinstance(space, spaces.Tuple):
            return spaces.Tuple(self.of_any_length(part, (*path, i)) for i, part in enumerate(space.spaces))
        return _as_sequence(space) if path in self.paths else space

    def places(self, obs: Any) -> np.ndarray:
        """Return the indices of the rows that are no padding."""
        table = self.leaf.of(obs)
        if len(table) > MAX_ROWS:
            raise RlplugError(f"A set has {len(table):,} rows, and the limit is {MAX_ROWS:,}.")
        if self.padding is None:
            return _PLACES[: len(table)]
        if not isinstance(self.padding, Leaf):
            return np.flatnonzero((np.asarray(table) != self.padding).any(axis=1))
        if len(flags := self.padding.of(obs)) != len(table):
            raise RlplugError(f"{self.padding.name('obs')} has {len(flags)} flags for {len(table)} rows.")
        return np.flatnonzero(flags)

    @cached_property
    def record(self) -> np.dtype[Any]:
        """This is the dtype in which a row is packed."""
        return np.dtype([("place", np.int16), ("row", self.row_space.dtype, (self.row_size,))])

    def packed(self, obs: Any) -> bytes:
        """Return the rows that are no padding, each as a `record`."""
        places, table = self.places(obs), np.asarray(self.leaf.of(obs))
        records = np.empty(len(places), self.record)
        records["place"] = places
        records["row"] = (table if self.padding is None else table[places]).reshape(
            len(places), self.row_size
        )
        return records.tobytes()

    def unpacked(self, sets: list[bytes], dtype: Any) -> SetBatch:
        """Return packed sets as a batch whose rows have `dtype`."""
        records = np.frombuffer(b"".join(sets), self.record)
        counts = np.fromiter(map(len, sets), np.int64, len(sets)) // self.record.itemsize
        return SetBatch(records["row"].astype(dtype), records["place"].astype(np.int64), counts)

    def mask_of(self, obs: Any, n_actions: int) -> np.ndarray:
        """Return a flag for each action, or more if there are more rows. In an empty set, the first is legal."""
        places = self.places(obs)
        if not len(places):
            places = _PLACES[:1]
        legal = np.zeros(max(n_actions, places[-1] + 1), np.bool_)
        legal[places] = True
        return legal


def masks_of(batch: SetBatch, n_actions: int) -> np.ndarray:
    """Return `RowSet.mask_of` for each set of a batch, in which no row lies past the actions."""
    legal = np.zeros((len(batch.counts), n_actions), np.bool_)
    legal[batch.owners, batch.places] = True
    legal[:, 0] |= batch.counts == 0
    return legal


def is_set(space: Space[Any]) -> bool:
    return isinstance(space, spaces.Sequence) and isinstance(space.feature_space, spaces.Box)


def _as_sequence(space: Any) -> Any:
    """Return the space of arrays like those of `space`, but with a first axis of any length."""
    if not space.shape:
        return space
    return spaces.Sequence(_unbounded(space.shape[1:], space.dtype), stack=True)


def _unbounded(shape: tuple[int, ...], dtype: Any) -> spaces.Box:
    if dtype.kind == "f":
        return spaces.Box(-np.inf, np.inf, shape, dtype)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return spaces.Box(low, high, shape, dtype)


def find_set(space: Space[Any], table: Table | None = None, mask_key: str | None = None) -> RowSet | None:
    """Return the first `Sequence` of Boxes, or else the declared table, or None.

    `mask_key` is the key of the action mask, if the observation holds it and the actions pick rows.
    """
    parts = leaves(space)
    mask = next((part for part in parts if part.path == (mask_key,)), None)
    sequence = next((part for part in parts if is_set(part.space)), None)
    if sequence or table is None:
        return RowSet(sequence, None, mask) if sequence else None
    tables = [part for part in parts if isinstance(part.space, spaces.Box) and len(part.space.shape) == 2]
    named = tables if table.key is None else _named(tables, table.key)
    if len(named) != 1:
        which = "" if table.key is None else f" under the key {table.key!r}"
        advice = ". Name one as set_key" if named else ""
        raise RlplugError(
            f"The network set needs a Sequence of Boxes or one Box of shape (rows, features){which}, "
            f"and {space} has {len(named)}{advice}."
        )
    n_rows = named[0].space.shape[0]
    if n_rows > MAX_ROWS:
        raise RlplugError(f"The table has {n_rows:,} rows, and the limit for a set is {MAX_ROWS:,}.")
    if not isinstance(table.padding, str):
        return RowSet(named[0], table.padding, mask)
    flags = [part for part in _named(parts, table.padding) if part.space.shape == (n_rows,)]
    if len(flags) != 1:
        raise RlplugError(
            f"padding is {table.padding!r}, and no part of {space} under that key has a flag for each row."
        )
    return RowSet(named[0], flags[0], mask)


def _named(parts: Iterable[Leaf], key: str) -> list[Leaf]:
    return [part for part in parts if part.path and str(part.path[-1]) == key]
