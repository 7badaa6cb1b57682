"""Summarises sets of returns, and tests whether one mean is above another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Returns:
    """The returns of `count` episodes. In an endless task, they are the rewards per step of as many bins."""

    count: int
    mean: float
    deviation: float

    @classmethod
    def of(cls, returns: Sequence[float]) -> "Returns":
        spread = float(np.std(returns, ddof=1)) if len(returns) > 1 else 0.0
        return cls(len(returns), float(np.mean(returns)), spread)

    @classmethod
    def of_sums(cls, count: int, total: float, squares: float) -> "Returns":
        variance = max(0.0, squares - total * total / count) / max(count - 1, 1)
        return cls(count, total / count, math.sqrt(variance))

    def beats(self, other: "Returns", standard_errors: float) -> bool:
        error = math.sqrt(self.deviation**2 / self.count + other.deviation**2 / other.count)
        return self.mean - other.mean > standard_errors * error + _ROUNDING * abs(other.mean)

    def as_spread_as(self, other: "Returns") -> "Returns":
        """Widen the deviation to `other`'s, since a few episodes may have missed a rare reward that many met."""
        return Returns(self.count, self.mean, max(self.deviation, other.deviation))


@dataclass(frozen=True)
class TrainingReturns:
    """The returns of training's first and last episodes, and the extremes of all."""

    episodes: int
    early: Returns
    late: Returns
    late_length: float
    lowest: float
    highest: float

    @property
    def never_differed(self) -> bool:
        return math.isclose(self.lowest, self.highest, rel_tol=_ROUNDING)
