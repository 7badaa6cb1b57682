"""Curves of how training uses its actions: the share of each choice, and the mean of each number."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from rlplug.spaces.actions import ActionCoder
from rlplug.spaces.leaves import Leaf
from rlplug.training.metric_logger import MetricLogger

STEPS_A_ROW = 1_000
"""Of a longer stretch, only this many steps are looked at. A compiled loop could not afford more."""
_WIDE, _WIDE_PERIOD = 10_000, 5  # and where stretches have more steps than this, only every fifth
_MOST_PARTS = 8  # entries, and as many numbers
_MOST_SHARES = 24  # over all entries. Where there are more levels, neighbours share a curve
_AT_BOUND = 0.01  # of a number's range


class ActionCurves:
    """Sums are exact, so that it makes no difference in which batches the actions come."""

    def __init__(self, coder: ActionCoder, level_names: Sequence[str] | None, logger: MetricLogger) -> None:
        self._coder, self._logger = coder, logger
        self.played: list[Any] = []
        """The latest steps' actions, which `flush` has not yet seen."""
        self._sizes = coder.sizes[:_MOST_PARTS]
        self._widths = [-(-size // (_MOST_SHARES // len(self._sizes))) for size in self._sizes]
        self._names: list[str] = []
        self._first_columns: list[int] = []
        for label, low, size, width in zip(
            _labels(coder.discrete_leaves), coder.lows, self._sizes, self._widths
        ):
            self._first_columns.append(len(self._names))
            levels = [
                _levels(low + first, low + min(first + width, size) - 1) for first in range(0, size, width)
            ]
            if level_names and len(coder.sizes) == 1 and len(set(level_names)) == len(levels) == size:
                levels = [*level_names]
            self._names += [f"action{label and '_'}{label}/{level}" for level in levels]
        self._n_shares = len(self._names)

        entries = {leaf.path for leaf in coder.discrete_leaves}
        self._boxes = [x for x in coder.leaves if isinstance(x.space, Box) and x.path not in entries]
        self._numbers = np.flatnonzero(coder.free)[:_MOST_PARTS]
        labels = _labels(self._boxes, self._numbers.tolist())
        self._names += [f"action_{kind}/{label or 0}" for kind in ("mean", "at_bound") for label in labels]
        low, high = (np.clip(ends[:_MOST_PARTS], -1e300, 1e300) for ends in (coder.low, coder.high))
        span = np.where(high - low < 1e15, high - low, 1.0)
        self._inner = low + _AT_BOUND * span, high - _AT_BOUND * span
        self._grain = 2.0 ** (np.floor(np.log2(span)) - 24)

    def flush(self, step: int) -> None:
        """`step` is the one that the last of `played` led to."""
        played, self.played[:] = self.played[:], []  # at once, as a signal or the watchdog may flush too
        for actions, last_step in self._by_stretch(step - len(played), played):
            totals: list[Any] = []
            if self._sizes:
                entries = _table(actions, self._coder.discrete_leaves)[:, :_MOST_PARTS].astype(np.int64)
                totals += self._shares(entries - self._coder.lows[:_MOST_PARTS])
            if len(self._numbers):
                totals += self._number_totals(_table(actions, self._boxes)[:, self._numbers])
            if totals:
                self._logger.add_totals(last_step, self._names, totals, len(actions))

    def add_indices(self, step: int, indices: np.ndarray) -> None:
        """Take the indices of the actions that follow `step`."""
        sizes = self._coder.sizes
        for part, last_step in self._by_stretch(step, indices):
            if sizes == [self._n_shares]:
                totals = np.bincount(part, minlength=self._n_shares).tolist()
            else:
                totals = self._shares(np.stack(np.unravel_index(part, sizes)[:_MOST_PARTS], axis=1))
            self._logger.add_totals(last_step, self._names, totals, len(part))

    def _by_stretch(self, step: int, actions: Any) -> list[tuple[Any, int]]:
        """Of the `actions` that follow `step`, those to look at in each stretch, with the last one's step."""
        width, end = self._logger.width, step + len(actions)
        period = width * (_WIDE_PERIOD if width > _WIDE else 1)
        spans = [
            (max(edge, step), min(edge + min(width, STEPS_A_ROW), end))
            for edge in range(step // period * period, end, period)
        ]
        return [(actions[first - step : last - step], last) for first, last in spans if first < last]

    def _shares(self, entries: np.ndarray) -> list[int]:
        columns = entries // self._widths + self._first_columns
        return np.bincount(columns.ravel(), minlength=self._n_shares).tolist()

    def _number_totals(self, numbers: np.ndarray) -> list[float]:
        rounded = np.rint(numbers / self._grain) * self._grain
        at_bound = (numbers <= self._inner[0]) | (numbers >= self._inner[1])
        return [*rounded.sum(axis=0).tolist(), *at_bound.sum(axis=0).tolist()]


def _table(actions: list[Any], leaves: list[Leaf]) -> np.ndarray:
    """(actions, values): the values of these leaves, side by side."""
    parts = [np.array([*map(leaf.of, actions)] if leaf.path else actions) for leaf in leaves]
    return np.concatenate([part.reshape(len(actions), -1) for part in parts], axis=1)


def _labels(leaves: list[Leaf], places: Sequence[int] = range(_MOST_PARTS)) -> list[str]:
    """For these places among the leaves' values: the keys that lead there, and the index if there are several."""
    labels, first = [], 0
    for leaf in leaves:
        size = int(np.prod(leaf.space.shape))
        indices = [place - first for place in places if first <= place < first + size]
        labels += [".".join(map(str, (*leaf.path, index) if size > 1 else leaf.path)) for index in indices]
        first += size
    return labels


def _levels(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}_to_{last}"
