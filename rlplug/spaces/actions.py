"""Describes any action space as discrete entries and bounded numbers, and lists a finite one on request."""

import copy
import math
from collections.abc import Callable
from functools import cached_property, reduce
from itertools import accumulate
from typing import Any

import numpy as np
from gymnasium import Env, Space, Wrapper, spaces, wrappers

from rlplug.errors import RlplugError
from rlplug.spaces.leaves import Leaf, assemble, leaves, ranges

MAX_ACTIONS = 100_000
_NO_BOUND = 1e15  # a bound this large stands for "none"
_NO_NUMBERS = np.zeros(0)


def playable_action_space(env: Env[Any, Any]) -> Space[Any]:
    """The environment's action space, with the bounds that Gymnasium's `ClipAction` hides."""
    layer = env
    while isinstance(layer, Wrapper) and layer.action_space is env.action_space:
        if isinstance(layer, wrappers.ClipAction):
            return playable_action_space(layer.env)
        layer = layer.env
    return env.action_space


class ActionCoder:
    """An action as a flat set of discrete entries, each counted from zero, and of numbers in [-1, 1].

    Parts come in the order of `leaves`. A number whose two bounds are equal is filled in, and not counted.
    Where there are only entries, each action has an index too, in which the last entry counts fastest.
    """

    def __init__(self, space: Space[Any]) -> None:
        self.space = space
        self.leaves = leaves(space)
        self.lows: list[int] = []
        """Each entry's first value in the environment."""
        self.sizes: list[int] = []
        """Each entry's number of levels."""
        self.entry_leaves: list[Leaf] = []
        self._number_leaves: list[Leaf] = []
        # For each leaf: its space, whether it holds entries, and its place among the entries or the numbers.
        self._places: list[tuple[Any, bool, slice]] = []
        self._unknown: Leaf | None = None
        n_values = 0
        for leaf in self.leaves:
            if levels := entry_ranges(leaf.space):
                place = slice(len(self.sizes), len(self.sizes) + len(levels[1]))
                self._places.append((leaf.space, True, place))
                self.entry_leaves.append(leaf)
                self.lows += levels[0]
                self.sizes += levels[1]
            elif isinstance(leaf.space, spaces.Box):
                self._places.append((leaf.space, False, slice(n_values, n_values + leaf.space.low.size)))
                self._number_leaves.append(leaf)
                n_values += leaf.space.low.size
            else:
                self._unknown = leaf
        self.count = None if self._number_leaves or self._unknown else math.prod(self.sizes)
        self.offsets = [0, *accumulate(self.sizes)]
        """Where each entry's flags start in a mask by entry, and where the last one's end."""
        self._discrete = isinstance(space, spaces.Discrete)
        self.are_indices = self._discrete and self.lows == [0]
        self.is_factored = self.count is None or len(self.sizes) > 1
        """Whether a mask by entry differs from one with a flag for each action."""

        boxes = [leaf.space for leaf in self._number_leaves]
        self._all_lows = np.concatenate([_NO_NUMBERS, *(box.low.ravel() for box in boxes)])
        all_highs = np.concatenate([_NO_NUMBERS, *(box.high.ravel() for box in boxes)])
        self.free = self._all_lows < all_highs
        """Which of the Boxes' values are numbers to choose."""
        self.low, self.high = self._all_lows[self.free], all_highs[self.free]
        """Each number's bounds in the environment."""
        self.n_numbers = len(self.low)
        # The commonest continuous action is a few numbers, which Python scales more quickly than NumPy.
        is_vector = (
            isinstance(space, spaces.Box) and space.shape == (self.n_numbers,) and space.low.dtype.kind == "f"
        )
        self._short_shape = space.shape if is_vector and self.n_numbers <= 16 else None

    def why_not_enumerable(self) -> str | None:
        if self.count is None:
            return f"it needs a finite set of actions, and these are {self.space}"
        if self.count > MAX_ACTIONS:
            return f"it lists every action, and there are {self.count:,} (the limit is {MAX_ACTIONS:,})"
        return None

    def why_not_encodable(self) -> str | None:
        if leaf := self._unknown:
            return (
                f"{leaf.name('action')} is {type(leaf.space).__name__}, which is neither choices nor numbers"
            )
        return None

    def why_not_bounded(self) -> str | None:
        """Why `compose` and `split` cannot serve this space, or None if they can."""
        for leaf in self._number_leaves:
            box = leaf.space
            if not (_has_meaning(box.low).all() and _has_meaning(box.high).all() and box.is_bounded()):
                return (
                    f"the bounds of {leaf.name('action')}, {box}, say nothing about its range. "
                    "Give the Box the lowest and the highest values that make sense"
                )
        return self.why_not_encodable()

    def check_index(self, index: int) -> None:
        if not 0 <= index < (self.count or 0):
            raise RlplugError(f"action_index = {index}, but {self.count} actions count from 0.")

    def action(self, index: int) -> Any:
        if self._discrete:
            return index + self.lows[0]
        entries = []
        for size in reversed(self.sizes):
            index, entry = divmod(index, size)
            entries.append(entry)
        return self.from_values(entries[::-1])

    def index(self, action: Any) -> int:
        if self._discrete:
            return int(action) - self.lows[0]
        index = 0
        for entry, size in zip(self.entries(action), self.sizes):
            index = index * size + entry
        return index

    def compose(self, entries: Any = (), numbers: Any = _NO_NUMBERS) -> Any:
        """The environment's action for `entries`, counted from zero, and `numbers`, clipped to [-1, 1]."""
        if not self.n_numbers:
            return self.from_values(entries)
        if type(numbers) is np.ndarray and numbers.shape == self._short_shape and not len(entries):
            values = [
                low if number <= -1 else high if number >= 1 else middle + radius * number
                for number, (low, high, middle, radius) in zip(numbers.tolist(), self._ranges)
            ]
            return np.array(values, self.space.dtype)
        middle, radius = self._scale
        return self.from_values(entries, middle + radius * numbers)

    def split(self, action: Any) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of `compose`: the entries as int64, and the numbers as float32."""
        return np.array(self.entries(action), np.int64), self.numbers(action)

    def numbers(self, action: Any) -> np.ndarray:
        """The action's numbers, as float32 from -1 to 1."""
        middle, radius = self._scale
        is_plain = type(action) is np.ndarray and action.shape == self._short_shape
        return (((action if is_plain else self.values(action)) - middle) / radius).astype(np.float32)

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each entry's levels begin in a mask."""
        return np.array(self.offsets[:-1], np.intp)

    @cached_property
    def _scale(self) -> tuple[np.ndarray, np.ndarray]:
        if reason := self.why_not_bounded():
            raise RlplugError(f"The actions cannot be scaled: {reason}.")
        return (self.low + self.high) / 2, (self.high - self.low) / 2

    @cached_property
    def _ranges(self) -> list[list[float]]:
        """Each number's lowest, highest and middle value, and half its range."""
        return np.transpose([self.low, self.high, *self._scale]).tolist()

    def entries(self, action: Any) -> list[int]:
        given = [entry for leaf in self.entry_leaves for entry in np.ravel(leaf.of(action)).tolist()]
        return [int(entry) - low for entry, low in zip(given, self.lows)]

    def values(self, action: Any) -> np.ndarray:
        """The action's numbers, in the environment's units."""
        parts = [np.ravel(leaf.of(action)) for leaf in self._number_leaves]
        return np.concatenate([_NO_NUMBERS, *parts])[self.free]

    def from_values(self, entries: Any, values: Any = _NO_NUMBERS) -> Any:
        """Like `compose`, with the numbers in the environment's units."""
        if len(entries) != len(self.sizes) or len(values) != self.n_numbers:
            raise RlplugError(
                f"An action of {self.space} has {len(self.sizes)} entries and {self.n_numbers} numbers, "
                f"not {len(entries)} and {len(values)}."
            )
        listed = entries.tolist() if isinstance(entries, np.ndarray) else entries
        levels = [int(entry) + low for entry, low in zip(listed, self.lows)]
        if self._number_leaves:
            values = np.minimum(np.maximum(values, self.low), self.high)
            if self.n_numbers < len(self.free):
                chosen, values = values, self._all_lows.copy()
                values[self.free] = chosen
        parts: list[Any] = []
        for space, holds_entries, place in self._places:
            if isinstance(space, spaces.Discrete):
                parts.append(levels[place.start])
            elif holds_entries:
                parts.append(np.array(levels[place], space.dtype).reshape(space.shape))
            else:
                part = values[place] if space.dtype.kind == "f" else np.rint(values[place])
                parts.append(part.astype(space.dtype).reshape(space.shape))
        return assemble(self.space, iter(parts)) if self.leaves[0].path else parts[0]

    def is_by_entry(self, mask: np.ndarray) -> bool:
        """For a mask from the core. Where the two forms are of one length, the core lists the actions."""
        return len(mask) != self.count

    def entry_flags(self, mask: np.ndarray | None) -> np.ndarray:
        """A flag for each level of each entry, true if some legal action has it. `mask` is from the core."""
        if mask is None:
            return np.ones(self.offsets[-1], np.bool_)
        if not self.is_factored or self.is_by_entry(mask):
            return mask
        grid: Any = np.asarray(mask)
        flags = []
        for size in self.sizes:
            grid = grid.reshape(size, -1)
            flags.append(grid.any(axis=1))
            grid = grid.any(axis=0)
        return np.concatenate(flags)

    def action_flags(self, entry_flags: np.ndarray) -> np.ndarray:
        """A flag for each enumerated action, true if all of its entries are legal."""
        parts = np.split(entry_flags, self.offsets[1:-1])
        return reduce(lambda flags, part: np.logical_and.outer(part, flags).ravel(), reversed(parts))

    def sampler(self, rng: np.random.Generator) -> Callable[[np.ndarray | None], Any]:
        """A function that draws a legal action evenly, given a mask from the core or None."""
        listable = not self.why_not_enumerable()
        space = self.space if listable else self._seeded_space(rng)

        def draw_level(flags: np.ndarray) -> int:
            legal = flags.nonzero()[0]
            return int(legal[int(rng.random() * len(legal))])

        def draw(mask: np.ndarray | None) -> Any:
            if mask is None:
                return self.action(int(rng.random() * (self.count or 0))) if listable else space.sample()
            if not self.is_by_entry(mask):
                return self.action(draw_level(mask))
            entries = [draw_level(flags) for flags in np.split(mask, self.offsets[1:-1])]
            return self.from_values(entries, self.values(space.sample()) if self.n_numbers else _NO_NUMBERS)

        return draw

    def _seeded_space(self, rng: np.random.Generator) -> Space[Any]:
        space = copy.deepcopy(self.space)
        space.seed(int(rng.integers(2**32)))
        for leaf in leaves(space):
            if isinstance(box := leaf.space, spaces.Box):  # an even draw up to 1e38 would break any simulator
                box.bounded_below = box.bounded_below & _has_meaning(box.low)
                box.bounded_above = box.bounded_above & _has_meaning(box.high)
        return space


def entry_ranges(space: Space[Any]) -> tuple[list[int], list[int]] | None:
    """Like `ranges`, but a Box with more whole values than could be listed holds numbers, which are rounded."""
    levels = ranges(space)
    if levels and isinstance(space, spaces.Box) and max(levels[1], default=0) > MAX_ACTIONS:
        return None
    return levels


def _has_meaning(bounds: np.ndarray) -> np.ndarray:
    largest = min(_NO_BOUND, float(np.finfo(bounds.dtype).max)) if bounds.dtype.kind == "f" else _NO_BOUND
    return np.abs(bounds.astype(np.float64)) < largest
