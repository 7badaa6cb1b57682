"""Statistics of the actions in training: each category's share, and each continuous dimension's mean."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from rlplug.spaces.actions import ActionCoder
from rlplug.spaces.leaves import Leaf

_MAX_DIMENSIONS = 8  # discrete ones, and as many continuous ones
_MAX_SHARES = 24  # over all discrete dimensions. Where there are more categories, neighbours share a curve
_AT_BOUND = 0.01  # of a continuous dimension's range


class ActionStatistics:
    """Sums each statistic over a batch of actions. The sums are exact, so the batching makes no difference."""

    def __init__(self, coder: ActionCoder, action_names: Sequence[str] | None) -> None:
        self._coder = coder
        self._sizes = coder.sizes[:_MAX_DIMENSIONS]
        self._widths = [-(-size // (_MAX_SHARES // len(self._sizes))) for size in self._sizes]
        self._names: list[str] = []
        self._first_columns: list[int] = []
        for label, low, size, width in zip(
            _labels(coder.discrete_leaves), coder.lows, self._sizes, self._widths
        ):
            self._first_columns.append(len(self._names))
            categories = [
                _span(low + first, low + min(first + width, size) - 1) for first in range(0, size, width)
            ]
            if action_names and len(coder.sizes) == 1 and len(set(action_names)) == len(categories) == size:
                categories = [*action_names]
            self._names += [f"action{label and '_'}{label}/{category}" for category in categories]
        self._n_shares = len(self._names)

        discrete = {leaf.path for leaf in coder.discrete_leaves}
        self._boxes = [x for x in coder.leaves if isinstance(x.space, Box) and x.path not in discrete]
        self._continuous = np.flatnonzero(coder.free)[:_MAX_DIMENSIONS]
        labels = _labels(self._boxes, self._continuous.tolist())
        self._names += [f"action_{kind}/{label or 0}" for kind in ("mean", "at_bound") for label in labels]
        low, high = (np.clip(ends[:_MAX_DIMENSIONS], -1e300, 1e300) for ends in (coder.low, coder.high))
        span = np.where(high - low < 1e15, high - low, 1.0)
        self._inner = low + _AT_BOUND * span, high - _AT_BOUND * span
        self._grain = 2.0 ** (np.floor(np.log2(span)) - 24)

    def totals(self, actions: list[Any]) -> dict[str, float]:
        totals: list[float] = []
        if self._sizes:
            discrete = _table(actions, self._coder.discrete_leaves)[:, :_MAX_DIMENSIONS].astype(np.int64)
            totals += self._counts(discrete - self._coder.lows[:_MAX_DIMENSIONS])
        if len(self._continuous):
            values = _table(actions, self._boxes)[:, self._continuous]
            totals += (np.rint(values / self._grain) * self._grain).sum(axis=0).tolist()
            totals += ((values <= self._inner[0]) | (values >= self._inner[1])).sum(axis=0).tolist()
        return dict(zip(self._names, totals))

    def totals_of_indices(self, indices: np.ndarray) -> dict[str, float]:
        sizes = self._coder.sizes
        if sizes == [self._n_shares]:
            counts = np.bincount(indices, minlength=self._n_shares).tolist()
        else:
            counts = self._counts(np.stack(np.unravel_index(indices, sizes)[:_MAX_DIMENSIONS], axis=1))
        return dict(zip(self._names, counts))

    def _counts(self, categories: np.ndarray) -> list[int]:
        columns = categories // self._widths + self._first_columns
        return np.bincount(columns.ravel(), minlength=self._n_shares).tolist()


def _table(actions: list[Any], leaves: list[Leaf]) -> np.ndarray:
    """Give the values of these leaves side by side, with a row for each action."""
    parts = [np.array([*map(leaf.of, actions)] if leaf.path else actions) for leaf in leaves]
    return np.concatenate([part.reshape(len(actions), -1) for part in parts], axis=1)


def _labels(leaves: list[Leaf], dimensions: Sequence[int] = range(_MAX_DIMENSIONS)) -> list[str]:
    """Label these dimensions by the keys that lead to their leaf, and by their index if it has several."""
    labels, first = [], 0
    for leaf in leaves:
        size = int(np.prod(leaf.space.shape))
        indices = [dimension - first for dimension in dimensions if first <= dimension < first + size]
        labels += [".".join(map(str, (*leaf.path, index) if size > 1 else leaf.path)) for index in indices]
        first += size
    return labels


def _span(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}_to_{last}"
