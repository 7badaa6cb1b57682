"""This module finds the boards in an observation, which are small grids, and describes their one-hot planes.

A cell's value is a category and not a brightness. Each channel has a plane for each whole level other than 0, in
which the cells that hold that level are 1. A value between two levels is shared by both. Where a channel has many
values, the levels beyond `exact` double: ..., 15, 16, 32, 64 and so on.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from rlplug.spaces.leaves import Leaf

MIN_SIDE, MAX_SIDE, MAX_PLANES = 3, 24, 1024
FILTERS = 16
_FEW_CATEGORIES = 16
_FEW_VALUES, _EXACT_AMONG_MANY, _LARGEST = 64, 16, 2**16


@dataclass(frozen=True)
class Board:
    """A board is a leaf of the observation that is read as a grid."""

    leaf: Leaf
    source: Literal["numbers", "codes", "images"]
    start: int
    """This is its first column in a batch's numbers or codes, or its place among the images."""
    shifts: Any
    """These were added to its values to make their codes."""
    axes: tuple[int, ...]
    """This order of its axes gives (height, width, channels...)."""
    exact: int
    lowest: int
    highest: int
    """These are the first and the last level."""

    @property
    def size(self) -> int:
        return math.prod(self.leaf.space.shape)

    @property
    def shape(self) -> tuple[int, int, int]:
        """These are its height, width and channels."""
        height, width, *channels = (self.leaf.space.shape[axis] for axis in self.axes)
        return height, width, math.prod(channels)

    @property
    def levels(self) -> list[int]:
        return [level for level in range(self.lowest, self.highest + 1) if level]

    @property
    def n_planes(self) -> int:
        return self.shape[2] * len(self.levels)

    @property
    def centres(self) -> tuple[range, range]:
        """These are the rows and the columns on which the 3x3 filters stand. Together they cover every cell."""
        return _centres(self.shape[0]), _centres(self.shape[1])

    @property
    def n_features(self) -> int:
        return FILTERS * math.prod(map(len, self.centres))

    def cells(self, numbers: Any, codes: Any, images: Any) -> Any:
        """Return its values in a batch, as (rows, size)."""
        if self.source == "images":
            return images[self.start].reshape(-1, self.size)
        columns = slice(self.start, self.start + self.size)
        return numbers[:, columns] if self.source == "numbers" else codes[:, columns] - self.shifts


def _centres(side: int) -> range:
    return range(side) if side < 6 else range(1, side - 1) if side <= 12 else range(1, side, 2)


def board_in(leaf: Leaf, source: Any, start: int, shifts: Any = None) -> Board | None:
    """Return the board that `leaf` can be read as, if any."""
    space = leaf.space
    if not 2 <= len(space.shape) <= 4 or not all(space.shape):
        return None
    if isinstance(space, spaces.Box):
        low, high = float(space.low.min()), float(space.high.max())
        if space.dtype.kind == "f" and not 1 <= max(-low, high) < _LARGEST:
            return None  # readings of an unknown scale, which need their running statistics
    elif isinstance(space, spaces.MultiDiscrete):
        low, high = float(space.start.min()), float((space.start + space.nvec).max() - 1)
    else:
        low, high = 0, 1
    exact = _FEW_VALUES if max(-low, high) <= _FEW_VALUES else _EXACT_AMONG_MANY
    lowest, highest = -_level_from(-low, exact), max(_level_from(high, exact), 1)
    board = Board(leaf, source, start, shifts, _axes(space.shape), exact, lowest, highest)
    fits = all(MIN_SIDE <= side <= MAX_SIDE for side in board.shape[:2]) and board.n_planes <= MAX_PLANES
    return board if fits else None


def is_surely_a_board(board: Board) -> bool:
    """Say whether `auto` convolves it: its space declares a few categories, or it is a picture in any case.

    Any other grid may be a table of readings, which need their running statistics.
    """
    space = board.leaf.space
    if board.source != "numbers" or (space.dtype == np.uint8 and len(space.shape) > 2):
        return True
    return space.dtype.kind != "f" and max(-board.lowest, board.highest) <= _FEW_CATEGORIES


def _level_from(value: float, exact: int) -> int:
    """Return the first level, from 0 up, that is not below `value`."""
    value = min(max(value, 0), _LARGEST)
    return math.ceil(value if value <= exact else exact + math.log2(value / exact))


def _axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) == 2:
        return 0, 1
    *stack, first, middle, last = range(len(shape))
    # Two equal sides are the grid's. Otherwise the channels are at the shorter end.
    channels_first = shape[first] != shape[middle] and (
        shape[middle] == shape[last] or shape[first] < shape[last]
    )
    return (middle, last, *stack, first) if channels_first else (first, middle, *stack, last)
