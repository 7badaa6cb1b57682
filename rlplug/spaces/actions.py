"""This module describes any action space as a flat set of discrete and continuous dimensions."""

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
_EMPTY = np.zeros(0)


def playable_action_space(env: Env[Any, Any]) -> Space[Any]:
    """Return the environment's action space, with the bounds that Gymnasium's `ClipAction` hides."""
    layer = env
    while isinstance(layer, Wrapper) and layer.action_space is env.action_space:
        if isinstance(layer, wrappers.ClipAction):
            return playable_action_space(layer.env)
        layer = layer.env
    return env.action_space


class ActionCoder:
    """An action coder converts between an environment's actions and flat discrete and continuous dimensions.

    A discrete dimension holds a category, counted from zero, and a continuous one is scaled to [-1, 1]. In the
    names of members, `entries` are the categories and `numbers` are the scaled values. Dimensions come in the
    order of `leaves`. A continuous one whose bounds are equal is filled in, and not counted. If all dimensions
    are discrete, each action also has an index, in which the last dimension counts fastest.
    """

    def __init__(self, space: Space[Any]) -> None:
        self.space = space
        self.leaves = leaves(space)
        self.lows: list[int] = []
        """This is the environment's value for each discrete dimension's first category."""
        self.sizes: list[int] = []
        """This is each discrete dimension's number of categories."""
        self.discrete_leaves: list[Leaf] = []
        self.continuous_leaves: list[Leaf] = []
        self.places: list[tuple[Any, bool, slice]] = []
        """Each leaf has its space here, whether it is discrete, and its place among the dimensions of its kind."""
        self._unsupported: Leaf | None = None
        n_values = 0
        for leaf in self.leaves:
            if categories := category_ranges(leaf.space):
                lows, sizes = categories
                self.places.append((leaf.space, True, slice(len(self.sizes), len(self.sizes) + len(sizes))))
                self.discrete_leaves.append(leaf)
                self.lows += lows
                self.sizes += sizes
            elif isinstance(leaf.space, spaces.Box):
                self.places.append((leaf.space, False, slice(n_values, n_values + leaf.space.low.size)))
                self.continuous_leaves.append(leaf)
                n_values += leaf.space.low.size
            else:
                self._unsupported = leaf
        self.count = None if self.continuous_leaves or self._unsupported else math.prod(self.sizes)
        self.offsets = [0, *accumulate(self.sizes)]
        """These say where each dimension's flags start in a per-dimension mask, and where the last one's end."""
        self._discrete = isinstance(space, spaces.Discrete)
        self.are_indices = self._discrete and self.lows == [0]
        self.is_factored = self.count is None or len(self.sizes) > 1
        """This says whether a per-dimension mask differs from one with a flag for each action."""

        boxes = [leaf.space for leaf in self.continuous_leaves]
        self.all_lows = np.concatenate([_EMPTY, *(box.low.ravel() for box in boxes)])
        all_highs = np.concatenate([_EMPTY, *(box.high.ravel() for box in boxes)])
        self.free = self.all_lows < all_highs
        """This marks the Boxes' elements whose bounds differ, which are the continuous dimensions."""
        self.low, self.high = self.all_lows[self.free], all_highs[self.free]
        """These are each continuous dimension's bounds in the environment."""
        self.n_numbers = len(self.low)
        # The commonest continuous action is a short vector, which Python scales more quickly than NumPy.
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
        if leaf := self._unsupported:
            return (
                f"{leaf.name('action')} is {type(leaf.space).__name__}, which is neither discrete nor a Box"
            )
        return None

    def why_not_bounded(self) -> str | None:
        """Say why `compose` and `split` cannot serve this space, or return None if they can."""
        for leaf in self.continuous_leaves:
            box = leaf.space
            if not (_is_real_bound(box.low).all() and _is_real_bound(box.high).all() and box.is_bounded()):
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
        return self.from_values(unravel(index, self.sizes))

    def index(self, action: Any) -> int:
        if self._discrete:
            return int(action) - self.lows[0]
        index = 0
        for category, size in zip(self.categories(action), self.sizes):
            index = index * size + category
        return index

    def batch_of(self, indices: np.ndarray) -> Any:
        """Return the batch of the actions that have these indices."""
        if self._discrete:
            return (indices + self.lows[0]).astype(self.space.dtype, copy=False)
        categories = np.stack(np.unravel_index(indices, self.sizes), axis=1)
        return self.compose_batch(categories, np.zeros((len(indices), 0)))

    def indices(self, batch: Any, rows: int) -> np.ndarray:
        """Return the index of each action in a batch, or zeros if the actions cannot be counted in 63 bits."""
        if self._discrete:
            return np.subtract(batch, self.lows[0], dtype=np.int64)
        if not self.count or self.count >= 2**63:
            return np.zeros(rows, np.int64)
        return self.batch_categories(batch, rows) @ self._strides

    @cached_property
    def _strides(self) -> np.ndarray:
        return np.array([math.prod(self.sizes[after:]) for after in range(1, len(self.sizes) + 1)])

    def batch_categories(self, batch: Any, rows: int) -> np.ndarray:
        """Return `categories` for each action in a batch, as (rows, discrete dimensions)."""
        parts = [leaf.of(batch).reshape(rows, -1) for leaf in self.discrete_leaves]
        return np.concatenate(parts, axis=1, dtype=np.int64, casting="unsafe") - self.lows

    def compose(self, entries: Any = (), numbers: Any = _EMPTY) -> Any:
        """Return the environment's action for the categories `entries` and the continuous `numbers` in [-1, 1]."""
        if not self.n_numbers:
            return self.from_values(entries)
        if type(numbers) is np.ndarray and numbers.shape == self._short_shape and not len(entries):
            values = [
                low if number <= -1 else high if number >= 1 else middle + radius * number
                for number, (low, high, middle, radius) in zip(numbers.tolist(), self._ranges)
            ]
            return np.array(values, self.space.dtype)
        middle, radius = self.scale
        return self.from_values(entries, middle + radius * numbers)

    def compose_batch(self, categories: np.ndarray, numbers: np.ndarray) -> Any:
        """Do as `compose` does for each row of `categories` (rows, discrete) and `numbers` (rows, continuous)."""
        rows, values = len(numbers), numbers
        integers = categories.astype(np.int64) + np.array(self.lows, np.int64)
        if self.continuous_leaves:
            middle, radius = self.scale
            values = np.minimum(np.maximum(middle + radius * numbers, self.low), self.high)
            if self.n_numbers < len(self.free):
                chosen, values = values, np.tile(self.all_lows, (rows, 1))
                values[:, self.free] = chosen
        parts = []
        for space, is_discrete, place in self.places:
            part = (integers if is_discrete else values if space.dtype.kind == "f" else np.rint(values))[
                :, place
            ]
            parts.append(part.astype(space.dtype).reshape(rows, *space.shape))
        return assemble(self.space, iter(parts))

    def batch_numbers(self, batch: Any, rows: int) -> np.ndarray:
        """Return `numbers` for each action in a batch, as (rows, continuous dimensions)."""
        middle, radius = self.scale
        values = np.concatenate([leaf.of(batch).reshape(rows, -1) for leaf in self.continuous_leaves], axis=1)
        return ((values[:, self.free] - middle) / radius).astype(np.float32)

    def split(self, action: Any) -> tuple[np.ndarray, np.ndarray]:
        """Undo `compose`: return the categories as int64, and the continuous dimensions as float32."""
        return np.array(self.categories(action), np.int64), self.numbers(action)

    def numbers(self, action: Any) -> np.ndarray:
        """Return the action's continuous dimensions as float32 from -1 to 1."""
        middle, radius = self.scale
        is_plain = type(action) is np.ndarray and action.shape == self._short_shape
        return (((action if is_plain else self.values(action)) - middle) / radius).astype(np.float32)

    @cached_property
    def starts(self) -> np.ndarray:
        """These say where each discrete dimension's flags start in a per-dimension mask."""
        return np.array(self.offsets[:-1], np.intp)

    @cached_property
    def scale(self) -> tuple[np.ndarray, np.ndarray]:
        """These are the middle of each continuous dimension's range, and half its width."""
        if reason := self.why_not_bounded():
            raise RlplugError(f"The actions cannot be scaled: {reason}.")
        return (self.low + self.high) / 2, (self.high - self.low) / 2

    @cached_property
    def _ranges(self) -> list[list[float]]:
        """These are each continuous dimension's lowest, highest and middle value, and half its range."""
        return np.transpose([self.low, self.high, *self.scale]).tolist()

    def categories(self, action: Any) -> list[int]:
        """Return the category of each of the action's discrete dimensions, counted from zero."""
        given = [value for leaf in self.discrete_leaves for value in np.ravel(leaf.of(action)).tolist()]
        return [int(value) - low for value, low in zip(given, self.lows)]

    def values(self, action: Any) -> np.ndarray:
        """Return the action's continuous dimensions in the environment's units."""
        parts = [np.ravel(leaf.of(action)) for leaf in self.continuous_leaves]
        return np.concatenate([_EMPTY, *parts])[self.free]

    def from_values(self, categories: Any, values: Any = _EMPTY) -> Any:
        """Return an action as `compose` does, from continuous `values` in the environment's units."""
        if len(categories) != len(self.sizes) or len(values) != self.n_numbers:
            raise RlplugError(
                f"An action of {self.space} has {len(self.sizes)} discrete and {self.n_numbers} continuous "
                f"dimensions, not {len(categories)} and {len(values)}."
            )
        listed = categories.tolist() if isinstance(categories, np.ndarray) else categories
        integers = [int(category) + low for category, low in zip(listed, self.lows)]
        if self.continuous_leaves:
            values = np.minimum(np.maximum(values, self.low), self.high)
            if self.n_numbers < len(self.free):
                chosen, values = values, self.all_lows.copy()
                values[self.free] = chosen
        parts: list[Any] = []
        for space, is_discrete, place in self.places:
            if isinstance(space, spaces.Discrete):
                parts.append(integers[place.start])
            elif is_discrete:
                parts.append(np.array(integers[place], space.dtype).reshape(space.shape))
            else:
                part = values[place] if space.dtype.kind == "f" else np.rint(values[place])
                parts.append(part.astype(space.dtype).reshape(space.shape))
        return assemble(self.space, iter(parts)) if self.leaves[0].path else parts[0]

    def is_by_entry(self, mask: np.ndarray) -> bool:
        """Say whether a mask from the core is per-dimension. Where both forms have one length, it is listed."""
        return len(mask) != self.count

    def entry_flags(self, mask: np.ndarray | None) -> np.ndarray:
        """Return a mask from the core as a per-dimension mask: a category is legal if some legal action has it."""
        if mask is None:
            return np.ones(self.offsets[-1], np.bool_)
        if not self.is_factored or self.is_by_entry(mask):
            return mask
        grid: Any = mask
        flags = []
        for size in self.sizes:
            grid = grid.reshape(size, -1)
            flags.append(grid.any(axis=1))
            grid = grid.any(axis=0)
        return np.concatenate(flags)

    def action_flags(self, entry_flags: np.ndarray) -> np.ndarray:
        """Return a per-dimension mask as a listed mask: an action is legal if all its categories are."""
        parts = np.split(entry_flags, self.offsets[1:-1])
        return reduce(lambda flags, part: np.logical_and.outer(part, flags).ravel(), reversed(parts))

    def sampler(self, rng: np.random.Generator) -> Callable[[np.ndarray | None], Any]:
        """Return a function that draws a legal action uniformly, given a mask from the core or None."""
        listable = not self.why_not_enumerable()
        space = self.space if listable else self._seeded_space(rng)

        def draw_flag(flags: np.ndarray) -> int:
            legal = flags.nonzero()[0]
            return int(legal[int(rng.random() * len(legal))])

        def draw(mask: np.ndarray | None) -> Any:
            if mask is None:
                return self.action(int(rng.random() * (self.count or 0))) if listable else space.sample()
            if not self.is_by_entry(mask):
                return self.action(draw_flag(mask))
            categories = [draw_flag(flags) for flags in np.split(mask, self.offsets[1:-1])]
            return self.from_values(categories, self.values(space.sample()) if self.n_numbers else _EMPTY)

        return draw

    def _seeded_space(self, rng: np.random.Generator) -> Space[Any]:
        space = copy.deepcopy(self.space)
        space.seed(int(rng.integers(2**32)))
        for leaf in leaves(space):
            if isinstance(
                box := leaf.space, spaces.Box
            ):  # a uniform draw up to 1e38 would break any simulator
                box.bounded_below = box.bounded_below & _is_real_bound(box.low)
                box.bounded_above = box.bounded_above & _is_real_bound(box.high)
        return space


def category_ranges(space: Space[Any]) -> tuple[list[int], list[int]] | None:
    """Return `ranges(space)`, or None for an integer Box so wide that it counts as continuous and is rounded."""
    found = ranges(space)
    if found and isinstance(space, spaces.Box) and max(found[1], default=0) > MAX_ACTIONS:
        return None
    return found


def unravel(index: int, sizes: list[int]) -> list[int]:
    """Return the categories of the action at `index`. The last dimension counts fastest."""
    categories = []
    for size in reversed(sizes):
        index, category = divmod(index, size)
        categories.append(category)
    return categories[::-1]


def _is_real_bound(bounds: np.ndarray) -> np.ndarray:
    largest = min(_NO_BOUND, float(np.finfo(bounds.dtype).max)) if bounds.dtype.kind == "f" else _NO_BOUND
    return np.abs(bounds.astype(np.float64)) < largest
