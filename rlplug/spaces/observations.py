"""This module encodes observations of any nesting, as a table's key or as a network's input."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import islice
from operator import add, contains
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlplug.errors import RlplugError
from rlplug.spaces.boards import Board, board_in
from rlplug.spaces.images import image_layout
from rlplug.spaces.leaves import Leaf, leaves, ranges
from rlplug.spaces.sets import RowSet, find_set, is_set

Key = int | tuple[int, ...]

DEFAULT_BINS = 10
_CATEGORICAL = (spaces.Discrete, spaces.MultiDiscrete)
_NUMERIC = (spaces.Box, spaces.MultiBinary)
UNBOUNDED = 1e6  # environments often write a huge number for "no bound"


def keys_to_array(keys: Iterable[Key]) -> np.ndarray:
    return np.array(list(keys), np.int64)


def keys_from_array(array: np.ndarray) -> list[Key]:
    return array.tolist() if array.ndim == 1 else [*map(tuple, array.tolist())]


class ObservationCoder:
    """An observation coder splits an observation into three kinds of part.

    `numbers` are its continuous dimensions outside images. `codes` are the one-hot indices of its discrete
    dimensions. `images` are the leaves that hold images, each with its layout. A `set` stands apart from all three.
    """

    keys_from_array = staticmethod(keys_from_array)

    def __init__(self, space: Space[Any], row_set: RowSet | None = None) -> None:
        self.space = space
        self.leaves = leaves(space)
        self.set = row_set or find_set(space)
        others = [leaf for leaf in self.leaves if not (self.set and leaf.path in self.set.paths)]
        self.images = [(leaf, layout) for leaf in others if (layout := image_layout(leaf.space))]
        self.categorical_leaves = [leaf for leaf in others if isinstance(leaf.space, _CATEGORICAL)]
        self.numeric_leaves = [
            leaf for leaf in others if isinstance(leaf.space, _NUMERIC) and not image_layout(leaf.space)
        ]
        self.n_numbers = sum(math.prod(leaf.space.shape) for leaf in self.numeric_leaves)
        self.number_dtype = np.result_type(np.bool_, *(leaf.space.dtype for leaf in self.numeric_leaves))

        self.shifts: list[int] = []
        self.value_ranges: list[range] = []
        self.n_categories = 0
        for leaf in self.categorical_leaves:
            for low, size in zip(*ranges(leaf.space) or ()):
                self.shifts.append(self.n_categories - low)
                self.value_ranges.append(range(low, low + size))
                self.n_categories += size
        self.n_codes = len(self.shifts)
        pixels = sum(math.prod(layout.shape) for _, layout in self.images)
        self.n_features = self.n_numbers + self.n_categories + pixels
        self.is_vector = isinstance(space, spaces.Box) and len(space.shape) == 1

    @cached_property
    def boards(self) -> list[Board]:
        """These are the leaves that can be read as small grids. They are among the numbers, codes and images too."""
        found, start = [board_in(leaf, "images", index) for index, (leaf, _) in enumerate(self.images)], 0
        for leaf in self.numeric_leaves:
            found.append(board_in(leaf, "numbers", start))
            start += math.prod(leaf.space.shape)
        start = 0
        for leaf in self.categorical_leaves:
            end = start + math.prod(leaf.space.shape)
            found.append(board_in(leaf, "codes", start, np.array(self.shifts[start:end])))
            start = end
        return [board for board in found if board]

    def why_not_encodable(self, *, takes_sets: bool = False) -> str | None:
        if self.set and not takes_sets:
            return (
                f"{self.set.leaf.name('obs')} is a set of rows, which only a set network takes, "
                "and no vector of fixed length"
            )
        for leaf in self.leaves:
            if self.set and leaf.path in self.set.paths:
                continue
            if is_set(leaf.space):
                return f"{leaf.name('obs')} is a second set, and the limit is one. Join their rows in one"
            if not isinstance(leaf.space, _CATEGORICAL + _NUMERIC):
                fix = "Drop it with the wrapper FilterObservation" if leaf.path else "Wrap it to give numbers"
                return f"{leaf.name('obs')} is {type(leaf.space).__name__}, which cannot be encoded. {fix}"
        return None

    def numbers(self, obs: Any) -> np.ndarray:
        """Return the Box and MultiBinary leaves other than images, as one vector."""
        if self.is_vector:
            return obs
        return _joined(self.numeric_leaves, obs)

    def codes(self, obs: Any) -> list[int]:
        """Return where the ones would stand if the Discrete and MultiDiscrete leaves were one-hot."""
        values = _joined(self.categorical_leaves, obs).tolist()
        # Compiled kernels index tables by these, and check nothing themselves.
        if len(values) != self.n_codes or not all(map(contains, self.value_ranges, values)):
            raise RlplugError(f"The observation {obs!r:.200} is not in its space, {self.space}.")
        return [*map(add, values, self.shifts)]

    def features(self, obs: Any, *, pixels: bool = True) -> np.ndarray:
        """Return one flat float32 vector: the continuous dimensions, the one-hots, and then the scaled pixels."""
        if self.set:
            raise RlplugError(f"An observation has no features: {self.why_not_encodable()}.")
        features = np.zeros(self.n_features if pixels else self.n_numbers + self.n_categories, np.float32)
        if self.n_numbers:
            features[: self.n_numbers] = self.numbers(obs)
        if self.n_codes:
            features[self.n_numbers :][np.array(self.codes(obs), np.intp)] = 1
        if self.images and pixels:
            scaled = [np.ravel(leaf.of(obs)) * np.float32(layout.scale) for leaf, layout in self.images]
            features[self.n_numbers + self.n_categories :] = np.concatenate(scaled)
        return features

    def key_name(self, key: Key) -> str:
        remaining, words = iter(key if isinstance(key, tuple) else [key]), []
        for leaf in self.leaves:
            values = " ".join(map(str, islice(remaining, math.prod(leaf.space.shape))))
            name = [part for part in leaf.path[-1:] if isinstance(part, str)]
            words.append(" ".join([*name, f"bin {values}" if leaf.space.dtype.kind == "f" else values]))
        return ", ".join(words)

    @cached_property
    def is_finite(self) -> bool:
        return not (self.images or self.set) and all(ranges(leaf.space) for leaf in self.leaves)

    @cached_property
    def key(self) -> Callable[[Any], Key]:
        return self.keyer(DEFAULT_BINS)

    def keyer(self, bins: int) -> Callable[[Any], Key]:
        """Return a function from an observation to a hashable key, with `bins` bins for each continuous dimension."""
        if reason := self.why_not_encodable():
            raise RlplugError(f"{reason}.")
        if isinstance(self.space, spaces.Discrete):
            return int
        parts = [(leaf.of, _leaf_keyer(leaf.space, bins)) for leaf in self.leaves]
        if not self.leaves[0].path:
            return parts[0][1]
        return lambda obs: tuple([item for pick, key in parts for item in key(pick(obs))])


def _joined(parts: list[Leaf], obs: Any) -> np.ndarray:
    if len(parts) == 1:
        return np.asarray(parts[0].of(obs)).ravel()
    return np.concatenate([np.asarray(leaf.of(obs)).ravel() for leaf in parts])


def _leaf_keyer(space: Any, bins: int) -> Callable[[Any], tuple[int, ...]]:
    if isinstance(space, spaces.Discrete):
        return lambda value: (int(value),)
    if space.dtype.kind != "f":
        return lambda value: tuple(np.asarray(value).ravel().tolist())
    binners = [
        binner(*bounds, bins) for bounds in zip(space.low.ravel().tolist(), space.high.ravel().tolist())
    ]
    return lambda value: tuple([bin_of(x) for bin_of, x in zip(binners, np.asarray(value).ravel().tolist())])


def binner(low: float, high: float, bins: int) -> Callable[[float], int]:
    """Return a function from a value of one continuous dimension to its bin."""
    if max(abs(low), abs(high)) >= UNBOUNDED:
        # With no range to divide, bins widen with the distance from zero, and so suit any scale.
        density = bins / 6
        return lambda x: math.floor(math.asinh(4 * x) * density)
    per_unit = bins / (high - low) if high > low else 0.0
    # Values past the declared bounds get bins of their own; only the top bound itself joins the last bin.
    return lambda x: bins - 1 if x == high else math.floor((x - low) * per_unit)
