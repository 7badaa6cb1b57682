"""What `ActionCoder` and the core's checks do with an action, for a symbolic one."""

from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium import spaces

from rlplug.spaces.actions import ActionCoder
from rlplug.spaces.leaves import assemble
from rlplug.spaces.masks import swap_costs
from rlplug.tracing.graph import Graph


class TracedActions:
    """The methods of an `ActionCoder` for symbolic values. They need float64 only where the space does."""

    def __init__(self, coder: ActionCoder, graph: Graph) -> None:
        self._coder, self._array = coder, graph.numpy.array
        self._float = np.result_type(np.float32, *(leaf.space.dtype for leaf in coder.continuous_leaves))
        self._starts = np.array(coder.lows, np.int64)
        self._strides = np.cumprod([1, *coder.sizes[:0:-1]])[::-1]
        """What one category of each discrete dimension adds to an action's index."""

    def action(self, index: Any) -> Any:
        sizes = self._coder.sizes
        return self.from_values([index] if len(sizes) == 1 else index // self._strides % sizes)

    def index(self, action: Any) -> Any:
        return (self.categories(action) * self._strides).sum()

    def categories(self, action: Any) -> Any:
        return self._joined(self._coder.discrete_leaves, action, np.int64) - self._starts

    def values(self, action: Any) -> Any:
        return self._joined(self._coder.continuous_leaves, action, self._float)[self._coder.free]

    def numbers(self, action: Any) -> Any:
        middle, radius = np.array(self._coder.scale, self._float)
        return ((self.values(action) - middle) / radius).astype(np.float32)

    def split(self, action: Any) -> tuple[Any, Any]:
        return self.categories(action), self.numbers(action)

    def _joined(self, leaves: list[Any], action: Any, dtype: Any) -> Any:
        parts = [self._array(leaf.of(action), dtype).ravel() for leaf in leaves]
        return np.concatenate([np.zeros(0, dtype), *parts])

    def compose(self, entries: Any = (), numbers: Any = ()) -> Any:
        if not self._coder.n_numbers:
            return self.from_values(entries)
        middle, radius = np.array(self._coder.scale, self._float)
        return self.from_values(entries, middle + radius * self._array(numbers))

    def from_values(self, categories: Any, values: Any = ()) -> Any:
        coder, dtype = self._coder, self._float
        categories = self._array(categories, np.int64) + self._starts
        values = np.clip(self._array(values, dtype), coder.low.astype(dtype), coder.high.astype(dtype))
        # A dimension whose bounds are equal is taken from behind the chosen ones.
        places = np.where(coder.free, coder.free.cumsum() - 1, coder.n_numbers + np.arange(len(coder.free)))
        values = np.concatenate([values, coder.all_lows.astype(dtype)])[places]
        parts = []
        for space, is_discrete, place in coder.places:
            part = categories[place] if is_discrete else values[place]
            parts.append(part if is_discrete or space.dtype.kind == "f" else np.rint(part))
        return assemble(coder.space, map(self._typed, coder.leaves, parts))

    def _typed(self, leaf: Any, part: Any) -> Any:
        dtype = np.int64 if isinstance(leaf.space, spaces.Discrete) else leaf.space.dtype
        return self._array(part, dtype).reshape(leaf.space.shape)

    def checked_parts(self, action: Any) -> list[Any]:
        """Return each leaf of `action` in its space's dtype and shape, clipped to its bounds."""
        parts = []
        for leaf in self._coder.leaves:
            part, space = self._typed(leaf, leaf.of(action)), leaf.space
            parts.append(np.clip(part, space.low, space.high) if isinstance(space, spaces.Box) else part)
        return parts

    def checked(self, action: Any, mask: Any = None) -> Any:
        return assemble(self._coder.space, iter(self.checked_parts(action)))

    def made_legal(self, action: Any, mask: Any) -> Any:
        """Return `action`, or what `legal_swap` plays in its place."""
        coder, chosen = self._coder, self.categories(action)
        if not coder.is_factored:  # a set may have more rows than there are actions
            return self.action(_cheapest(chosen, [len(mask)], mask))
        if not coder.is_by_entry(mask):
            return self.action(_cheapest(chosen, coder.sizes, mask))
        categories = [
            _cheapest([category], [end - start], mask[start:end])
            for category, (start, end) in zip(chosen, pairwise(coder.offsets))
        ]
        return self.from_values(categories, self.values(action))


def _cheapest(categories: Any, sizes: list[int], mask: Any) -> Any:
    return np.where(mask, swap_costs(categories, sizes).astype(np.float32), np.inf).argmin()
