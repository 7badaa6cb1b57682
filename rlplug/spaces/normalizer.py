"""This module keeps running statistics of observations. They belong to the agent, and are saved with it."""

import math
from typing import Any

import numpy as np

_SAMPLE_ROWS, _SAMPLE_NUMBERS, _MIN_ROWS = 512, 2**21, 32
_KNEE, _CLIP = 3.0, 10.0  # deviations
NEAR_WEIGHT, FAR_WEIGHT, LARGEST_EXCESS = 0.25, 6.0, 1e37
_TOLERATED = 5.0  # outliers may widen the deviation this many times before they count for less
_FAR_FROM_ZERO = 4096.0  # deviations, at which float32 has only three digits left for the differences
# Multiples of these, modulo 1, spread evenly over the unit square.
_FOR_GAPS, _FOR_PLACES = 0.7548776662466927, 0.5698402909980532


class Normalizer:
    """A normalizer standardises vectors as `(numbers - origin - affine[0]) * affine[1]`, and squashes the result.

    `origin` is None, unless some numbers differ only in digits that float32 lacks, as timestamps do. Where
    outliers would drown the other values, as 9999 for "no reading" does, the median and the spread around it
    take the place of the mean and the deviation. With `robust=False` they never do, and there is no origin.

    Past three deviations a value grows by two logarithms of its excess: one on the scale of the usual values,
    and one on the scale of all values. So a larger reading always gives a larger input, however far out it is.
    """

    def __init__(self, size: int, robust: bool = True) -> None:
        self.terms = np.zeros((4, size), np.float32)
        """These are `affine`, the start of the squash, and the far logarithm's factor. They change in place."""
        self.origin: np.ndarray | None = None
        self._robust, self._precise, self._squashes = robust, False, True
        self._count = 0
        self._mean = np.zeros(size)
        self._squares = np.zeros(size)
        self._sample = _Reservoir(min(_SAMPLE_ROWS, _SAMPLE_NUMBERS // size) if robust and size else 0, size)
        self._inliers: np.ndarray | None = None
        self._inliers_due = _MIN_ROWS
        self._refresh()

    @property
    def affine(self) -> np.ndarray:
        """This (2, size) has each number's mean, and one over its deviation."""
        return self.terms[:2]

    def __call__(self, numbers: np.ndarray) -> np.ndarray:
        return self.scaled(numbers if self.origin is None else numbers - self.origin)

    def scaled(self, offsets: np.ndarray) -> np.ndarray:
        """Standardise and squash values from which `origin` has been subtracted already."""
        shift, scale, knee, far = self.terms
        standard = (offsets - shift) * scale
        within = np.clip(standard, -knee, knee, dtype=np.float32)
        if not self._squashes:
            return within
        excess = np.minimum(abs(standard - within), LARGEST_EXCESS)
        tail = NEAR_WEIGHT * np.log(1 + excess) + FAR_WEIGHT * np.log(1 + excess * far)
        return (within + np.sign(within) * tail).astype(np.float32)

    def update(self, batch: np.ndarray) -> None:
        """Update the statistics with a batch of rows."""
        given = np.asarray(batch)
        if not len(given):
            return
        if given.size != len(given) * len(self._mean):  # a single row would pass for a column, and broadcast
            raise ValueError(f"A batch should have shape (rows, {len(self._mean)}), and has {given.shape}")
        self._precise = self._robust and not np.can_cast(given.dtype, np.float32)
        batch = given.astype(np.float64, copy=False)
        mean = batch.sum(axis=0) / len(batch)
        moved, total = mean - self._mean, self._count + len(batch)
        self._squares += ((batch - mean) ** 2).sum(axis=0) + moved**2 * (self._count * len(batch) / total)
        self._mean += moved * (len(batch) / total)
        self._count = total

        sample = self._sample
        for row, place in sample.offer(len(batch)):
            place[:] = batch[row]
        if sample.offered >= self._inliers_due and len(sample.rows) >= _MIN_ROWS:
            self._inliers, self._inliers_due = (
                _inlier_statistics(sample.rows),
                sample.offered + sample.offered // 4,
            )
        self._refresh()

    def _refresh(self) -> None:
        mean, deviation = self._mean, np.sqrt(self._squares / max(self._count, 1))
        usual_share = np.ones(len(mean))
        if self._inliers is not None and (inflated := deviation > _TOLERATED * self._inliers[1]).any():
            inflated &= self._varies(*self._inliers)  # a rare flag is all that there is to see in its column
            blended, inliers = np.array([mean, deviation]), self._inliers[:, inflated]
            # The outliers' weight falls by degrees, so that a network's inputs never jump.
            weight = (_TOLERATED * inliers[1] / deviation[inflated]) ** 2
            blended[:, inflated] = inliers + weight * (blended[:, inflated] - inliers)
            usual_share[inflated] = np.maximum(blended[1, inflated] / deviation[inflated], 1e-35)
            mean, deviation = blended
        deviation = np.where(self._varies(mean, deviation), deviation, 1)
        self.origin = None
        if self._precise and (far := np.abs(mean) > _FAR_FROM_ZERO * deviation).any():
            self.origin, mean = np.where(far, mean, 0), np.where(far, 0, mean)
        self.terms[0], self.terms[1] = mean, 1 / deviation
        if self._squashes:  # without outliers, the squash starts with a slope of 1
            self.terms[2], self.terms[3] = _KNEE, usual_share * ((1 - NEAR_WEIGHT) / FAR_WEIGHT)
        else:
            self.terms[2], self.terms[3] = _CLIP, 0

    def _varies(self, mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
        # The test for "constant so far" is relative, so that the observations' unit does not matter.
        return deviation > (1e-12 if self._precise else 1e-7) * np.abs(mean) + 1e-30

    def state_dict(self) -> dict[str, Any]:
        return {
            "count": self._count,
            "mean": self._mean.copy(),
            "squares": self._squares.copy(),
            "precise": self._precise,
            "squashes": self._squashes,
            "bulk": None if self._inliers is None else self._inliers.copy(),
            "resume": {"sample": self._sample.state_dict(), "bulk_due": self._inliers_due},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._count, self._mean[:], self._squares[:] = state["count"], state["mean"], state["squares"]
        # Early runs lack these three. A normalizer may be anywhere in a state, so no migration can add them.
        self._squashes = state.get("squashes", False)
        self._precise, self._inliers = state.get("precise", False), state.get("bulk")
        if resume := state.get("resume"):
            self._sample.load_state_dict(resume["sample"])
            self._inliers_due = resume["bulk_due"]
        self._refresh()


class _Reservoir:
    """A reservoir is a uniform sample of up to `size` of the rows offered. It draws from no random generator."""

    def __init__(self, size: int, width: int) -> None:
        self._rows = np.zeros((size, width))
        self.offered = self._taken = self._due = 0

    @property
    def rows(self) -> np.ndarray:
        return self._rows[: self._taken]

    def offer(self, count: int = 1) -> list[tuple[int, np.ndarray]]:
        """Return which of the next `count` rows are wanted, each with the place to write it to."""
        wanted, size, first = [], len(self._rows), self.offered
        self.offered += count
        while size and self._due < self.offered:
            taken, due = self._taken, self._due
            place = taken if taken < size else int(taken * _FOR_PLACES % 1 * size)
            wanted.append((due - first, self._rows[place]))
            # The row after n others is wanted with chance size / n, so the gaps are geometric.
            self._taken, self._due = taken + 1, due + 1
            if self._due >= size:
                self._due += int(math.log(1 - taken * _FOR_GAPS % 1) / math.log1p(-size / (due + 2)))
        return wanted

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows.copy(), "counts": [self.offered, self._taken, self._due]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.offered, self._taken, self._due = state["counts"]
        self.rows[...] = state["rows"]


def _inlier_statistics(rows: np.ndarray) -> np.ndarray:
    """Return each column's median, and the deviation of a normal distribution with its spread, as (2, columns).

    Each distinct value counts once, so that a code for "missing" has no weight, however often it comes.
    """
    values = np.sort(rows.T, axis=1)
    distinct = np.diff(values, axis=1, prepend=-np.inf) > 0
    counts = distinct.sum(axis=1, keepdims=True)
    median = np.take_along_axis(
        np.sort(np.where(distinct, values, np.inf), axis=1), (counts - 1) // 2, axis=1
    )
    distances = np.sort(np.where(distinct, abs(values - median), np.inf), axis=1)
    return np.hstack([median, 1.4826 * np.take_along_axis(distances, counts // 2, axis=1)]).T
