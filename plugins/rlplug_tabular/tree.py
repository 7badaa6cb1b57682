"""Partitions numbers into cells by a k-d tree, which is grown on the ranks of a sample.

Ranks are the same in any unit, and an outlier has no more weight in them than any other value.
"""

import heapq
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

_COMPONENTS, _LEAST_GAIN, _GAP_WEIGHT = 8, 0.5, 4


class Node(NamedTuple):
    """A value below the threshold goes on to the child, and any other to the node after it. A leaf is its own child."""

    dim: int
    threshold: float
    child: int


def leaf_of(tree: Sequence[Node], values: Sequence[float]) -> int:
    number = 0
    while True:
        dim, threshold, child = tree[number]
        if child == number:
            return number
        number = child + (values[dim] >= threshold)


def traced_leaf(tree: Sequence[Node], values: Any) -> Any:
    """Do as `leaf_of` does, in operations that export can follow."""
    dims, thresholds, children = map(np.array, zip(*tree))
    if values.dtype == np.float32:  # the next float32 up parts them alike, and the graph needs no float64
        nearest = thresholds.astype(np.float32)
        thresholds = np.where(nearest < thresholds, np.nextafter(nearest, np.float32(np.inf)), nearest)
    numbers, number = np.array([0]), np.zeros(1, np.int64)
    while len(numbers := numbers[children[numbers] != numbers]):  # once for each level
        is_above = np.take(values, np.take(dims, number)) >= np.take(thresholds, number)
        number = np.take(children, number) + is_above.astype(np.int64)
        numbers = np.concatenate([children[numbers], children[numbers] + 1])
    return number


def centred_ranks(values: ndarray) -> ndarray:
    """Return each value's rank in its column of `values` (samples, dimensions). Equal values share one."""
    pairs = zip(np.sort(values, axis=0).T, values.T)
    ranks = [known.searchsorted(own) + known.searchsorted(own, "right") for known, own in pairs]
    return np.transpose(ranks) / len(values) - 1


def variance_within(ranks: ndarray, cells: Sequence[Any]) -> ndarray:
    """Return how much of each column's variance is left within the cells. `cells` has a key for each sample."""
    numbers: dict[Any, int] = {}
    index = np.array([numbers.setdefault(cell, len(numbers)) for cell in cells])
    sums = np.zeros((len(numbers), ranks.shape[1]))
    np.add.at(sums, index, ranks)
    return (ranks - (sums / np.bincount(index)[:, None])[index]).var(axis=0)


def grow(values: ndarray, ranks: ndarray, n_leaves: int, bins: int) -> list[Node]:
    """Make the split that removes the most variance of the ranks, again and again, until there are `n_leaves`.

    A leaf stays whole if its parts would be closer together than a grid of `bins` tells apart.
    """
    least_gain = _LEAST_GAIN * ranks.var(axis=0).sum() / bins**2
    if ranks.shape[1] > _COMPONENTS:
        ranks = ranks @ np.linalg.svd(ranks, full_matrices=False)[2][:_COMPONENTS].T
    tree: list[Node] = []
    candidates: list[tuple[float, int, int, float, ndarray]] = []

    def add_leaf(samples: ndarray) -> None:
        gain, dim, threshold = _best_split(values[samples], ranks[samples])
        if gain > least_gain * len(samples):
            heapq.heappush(candidates, (-gain, len(tree), dim, threshold, samples))
        tree.append(Node(0, np.inf, len(tree)))

    add_leaf(np.arange(len(values)))
    while candidates and len(tree) < 2 * n_leaves - 1:
        _, number, dim, threshold, samples = heapq.heappop(candidates)
        tree[number] = Node(dim, threshold, len(tree))
        is_above = values[samples, dim] >= threshold
        add_leaf(samples[~is_above])
        add_leaf(samples[is_above])
    return tree


def _best_split(values: ndarray, ranks: ndarray) -> tuple[float, int, float]:
    """Return the sum of squares that the best split removes, its dimension and its threshold."""
    count = len(values)
    if count < 2:
        return 0.0, 0, 0.0
    order = values.argsort(axis=0, kind="stable")
    ordered, below = np.take_along_axis(values, order, axis=0), np.arange(1, count)[:, None]
    thresholds = ordered[:-1] / 2 + ordered[1:] / 2
    sums = (ranks - ranks.mean(axis=0))[order[:-1]].cumsum(axis=0)
    gains = (sums * sums).sum(axis=2) * count / (below * (count - below)) * (thresholds > ordered[:-1])
    # A threshold in a wide gap also holds for the values that were not sampled.
    gaps = np.diff(ordered, axis=0) / np.maximum(ordered[-1] - ordered[0], np.finfo(float).tiny)
    place, dim = np.unravel_index((gains * (1 + _GAP_WEIGHT * np.sqrt(gaps))).argmax(), gains.shape)
    return float(gains[place, dim]), int(dim), float(thresholds[place, dim])
