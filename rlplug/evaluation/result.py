"""Defines the result of an evaluation, and the standard error of its mean return."""

import math
import statistics
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Evaluation:
    """A policy's scores. Returns are sums of the environment's own reward, and exact values need a model."""

    returns: list[float]
    discounted_returns: list[float]
    lengths: list[int]
    capped: int
    """How many episodes did not end, and were cut off."""
    reward_per_step: float | None = None
    standard_error: float | None = None
    """The standard error of `mean_return`. A single episode has none."""
    reward_range: tuple[float, float] = (0.0, 0.0)
    """The lowest and the highest reward of a step, with zero among them."""
    swapped_actions: int = 0
    info: dict[str, float | None] = field(default_factory=dict)
    value: float | None = None
    optimal_value: float | None = None
    possible_rewards: tuple[float, float] | None = None
    """The lowest and the highest reward that the model lets this policy meet."""

    @property
    def mean_return(self) -> float:
        return _mean(self.returns)

    @property
    def regret(self) -> float | None:
        if self.value is None or self.optimal_value is None:
            return None
        gap = self.optimal_value - self.value
        return 0.0 if abs(gap) < 1e-7 * abs(self.optimal_value) else gap  # within the solver's tolerance

    def summary(self) -> dict[str, Any]:
        played = {
            "eval_episodes": len(self.returns),
            "mean_return": self.mean_return,
            "std_return": statistics.pstdev(self.returns or [0.0]),
            "standard_error": self.standard_error,
            "mean_discounted_return": _mean(self.discounted_returns),
            "mean_length": _mean(self.lengths),
            "reward_per_step": self.reward_per_step,
            "reward_range": list(self.reward_range),
            "capped": self.capped,
            "eval_swapped_actions": self.swapped_actions,
        }
        exact = {"value": self.value, "optimal_value": self.optimal_value, "regret": self.regret}
        return {**(played if self.returns else dict.fromkeys(played)), **exact, "info": self.info}

    def __repr__(self) -> str:
        shown = (
            f"{key}={value:.6g}" for key, value in self.summary().items() if isinstance(value, int | float)
        )
        return f"Evaluation({', '.join(shown)})"


def standard_error(returns: list[float], scenarios: int) -> float | None:
    """Estimate the standard error of the mean of `returns`, which go round the scenarios in turn.

    Differences between scenarios are left out. A single round cannot tell them from chance, so there they count.
    """
    if len(returns) < 2:
        return None
    strata = scenarios if len(returns) >= 2 * scenarios else 1
    variances = [statistics.variance(returns[first::strata]) for first in range(strata)]
    return math.sqrt(_mean(variances) / len(returns))


def _mean(numbers: list[Any]) -> float:
    return sum(numbers) / len(numbers) if numbers else float("nan")
