"""Discretises continuous observations, with bins that follow the data where the space's bounds say little."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np
from numpy import ndarray

from rlplug import Task

Renaming = Callable[[tuple[int, ...]], tuple[int, ...]]
"""This maps a key under the old bins to the key under the new ones."""

_NEVER = 2**62
_UNBOUNDED = 1e6  # environments often write a huge number for "no bound"
_SAMPLE_GAPS, _REFIT_PERIOD = 64, 32  # a sample comes about every step / 64 steps
_LOOSE_BOUNDS, _STEPS_TO_CHECK_BOUNDS = 20, 1000
_CLEARLY_BETTER = 1.3
_TAIL = 2.0 ** np.arange(1, 25) - 1  # edges past the usual range, in bins
_GOLDEN = (math.sqrt(5) - 1) / 2


class Bins:
    """This gives each observation a key. A continuous dimension starts with the bins that its space declares.

    If those tell the observed values apart poorly, it gets `count` equal bins over its usual range, and ever
    wider ones beyond. They are fitted again if that range moves far.
    """

    def __init__(self, task: Task, count: int, is_fitted: bool) -> None:
        self._leaves, self._count = task.observations.leaves, count
        self._declared_key = task.observations.keyer(count)
        self._widths = np.concatenate([_declared_widths(leaf.space) for leaf in self._leaves])
        self.edges: dict[int, ndarray] = {}
        """These are the edges of each dimension that was fitted. Its bin is the number of edges up to its value."""
        self.key: Callable[[Any], Any] = self._declared_key
        self.next_sample_step = 0 if is_fitted and self._widths.any() else _NEVER
        """This is the step whose observation `observe` needs next."""
        self._values: list[list[float]] = []
        self._declared: list[Any] = []

    def observe(self, obs: Any, step: int) -> Renaming | None:
        """Take a sample. If that moves the bins, return what becomes of the old keys."""
        self._sample(obs)
        taken = len(self._values)
        # Uneven gaps, so that the samples do not fall on the same step of each episode.
        self.next_sample_step = step + 1 + int(2 * step / _SAMPLE_GAPS * (taken * _GOLDEN % 1))
        return None if taken % _REFIT_PERIOD else self._refit(step >= _STEPS_TO_CHECK_BOUNDS)

    def fit_once(self, observations: Iterable[Any]) -> None:
        """Fit the bins to observations that are known in advance, such as a model's, and keep them from then on."""
        if self.next_sample_step == _NEVER:
            return
        for obs in observations:
            self._sample(obs)
        self._refit(check_bounds=True)
        self._values, self._declared, self.next_sample_step = [], [], _NEVER

    def _sample(self, obs: Any) -> None:
        self._values.append(self._flatten(obs))
        self._declared.append(self._declared_key(obs))

    def _flatten(self, obs: Any) -> list[float]:
        return [value for leaf in self._leaves for value in np.asarray(leaf.of(obs)).ravel().tolist()]

    def _refit(self, check_bounds: bool) -> Renaming | None:
        values = np.array(self._values, np.float64)
        lows, highs = _usual_ranges(values)
        needs_fit = np.isinf(self._widths) | (check_bounds & (self._widths > _LOOSE_BOUNDS * (highs - lows)))
        needs_fit[[*self.edges]] = True
        moves = {}
        for dim in np.flatnonzero(needs_fit & (highs > lows)).tolist():
            low, high, edges = lows[dim], highs[dim], self.edges.get(dim)
            if edges is not None and _still_fit(edges, low, high):
                continue
            fitted = _edges(low, high, self._count)
            new = np.searchsorted(fitted, values[:, dim], "right")
            if edges is None:
                old = np.array([key[dim] for key in self._declared])
                if _bins_in_use(new) < _CLEARLY_BETTER * _bins_in_use(old):
                    continue
            else:
                old = np.searchsorted(edges, values[:, dim], "right")
            self.edges[dim], moves[dim] = fitted, _bin_mapping(old, new)
        if not moves:
            return None
        self.key = self._fitted_keyer()
        return lambda key: tuple([moves[i](index) if i in moves else index for i, index in enumerate(key)])

    def _fitted_keyer(self) -> Callable[[Any], Any]:
        fitted = [(dim, edges.tolist()) for dim, edges in self.edges.items()]

        def key(obs: Any) -> tuple[int, ...]:
            indices, values = [*self._declared_key(obs)], self._flatten(obs)  # type: ignore[misc]
            for dim, edges in fitted:
                indices[dim] = bisect_right(edges, values[dim])
            return tuple(indices)

        return key

    def state_dict(self) -> dict[str, Any]:
        return {
            "edges": [[*item] for item in sorted(self.edges.items())],
            "due": self.next_sample_step,
            "values": np.array(self._values, np.float64),
            "declared": np.array(self._declared, np.int64),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.edges = {dim: np.array(edges) for dim, edges in state["edges"]}
        self.key = self._fitted_keyer() if self.edges else self._declared_key
        self.next_sample_step, self._values, self._declared = (
            state["due"],
            state["values"].tolist(),
            state["declared"].tolist(),
        )


def _declared_widths(space: Any) -> ndarray:
    """Return each dimension's distance between its bounds: infinity if it has none, and 0 if it is discrete."""
    if space.dtype.kind != "f":
        return np.zeros(math.prod(space.shape))
    low, high = (np.ravel(bound).astype(np.float64) for bound in (space.low, space.high))
    bounded = np.maximum(abs(low), abs(high)) < _UNBOUNDED
    return np.subtract(high, low, out=np.full(len(low), np.inf), where=bounded)


def _usual_ranges(values: ndarray) -> tuple[ndarray, ndarray]:
    """Return the low and high end of each column of `values` (samples, dimensions), leaving outliers out."""
    low, high = np.quantile(values, [0.05, 0.95], axis=0)
    varies = high > low
    low, high = np.where(varies, low, values.min(axis=0)), np.where(varies, high, values.max(axis=0))
    margin = (high - low) / 18  # what the quantiles leave out of evenly spread values
    return low - margin, high + margin


def _edges(low: float, high: float, count: int) -> ndarray:
    tail = _TAIL * (high - low) / count
    return np.concatenate([low - tail[::-1], np.linspace(low, high, count + 1), high + tail])


def _still_fit(edges: ndarray, low: float, high: float) -> bool:
    old_low, old_high = edges[len(_TAIL)], edges[-1 - len(_TAIL)]
    slack = (old_high - old_low) / 3
    return old_low - slack < low and high < old_high + slack and high - low > slack


def _bins_in_use(bins: Any) -> float:
    """Return how many equally full bins would tell the samples apart as well as `bins` (samples,) do."""
    shares = np.unique(bins, return_counts=True)[1] / len(bins)
    return math.exp(-shares @ np.log(shares))


def _bin_mapping(old: ndarray, new: ndarray) -> Callable[[int], int]:
    """Map each old bin to the new one in the middle of its samples. Both arrays are (samples,)."""
    known = np.unique(old)
    middles = [np.quantile(new[old == number], 0.5, method="lower") for number in known]
    return cache(lambda number: round(float(np.interp(number, known, middles))))
