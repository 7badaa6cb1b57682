"""Defines the result of an evaluation, and the bounds that allow for chance in it."""

import math
import statistics
from dataclasses import dataclass, field
from typing import Any

from rlplug.config.criteria import RETURN, WRAPPED_RETURN, Criteria

KEPT, BROKEN, UNCLEAR = "kept", "broken", "unclear"
STANDARD_ERRORS = 2.0  # by which a mean must be off a limit to be on one side of it
_ROUNDING = 1e-6  # costs in float32 may add up to this share more than a limit that they meet


@dataclass(frozen=True)
class Sample:
    """One quantity's value in each episode, which is None where the episode did not report it."""

    label: str
    values: list[float | None]
    scenarios: int = 1
    """The episodes go round this many scenarios in turn."""

    @property
    def reported(self) -> list[float]:
        return [value for value in self.values if value is not None]

    @property
    def mean(self) -> float:
        return _mean(self.reported)

    @property
    def standard_error(self) -> float | None:
        return standard_error(self.reported, 1 if None in self.values else self.scenarios)

    def upper_bound(self, possible: float = -math.inf) -> float:
        """Give a value that the expected one is unlikely to exceed, though an episode may reach `possible`."""
        return -lower_bound(
            [-value for value in self.reported], self.scenarios, STANDARD_ERRORS, 0.0, -possible
        )

    def verdict(self, limit: float) -> str:
        """Say whether the expected value is within `limit`, beyond it, or too near it for these episodes to tell."""
        if (error := self.standard_error) is None:
            return UNCLEAR
        if not excess_over(limit, self.upper_bound()):
            return KEPT
        return BROKEN if excess_over(limit, self.mean - STANDARD_ERRORS * error) else UNCLEAR

    def summary(self) -> dict[str, Any]:
        extremes = {"min": min(self.reported), "max": max(self.reported)}
        return {"label": self.label, "mean": self.mean, "standard_error": self.standard_error, **extremes}


def excess_over(limit: float, cost: float) -> float:
    return max(0.0, cost - limit - _ROUNDING * abs(limit))


def kpi_samples(episodes: list[dict[str, float]], criteria: Criteria, scenarios: int) -> dict[str, Sample]:
    """Gather the episodes' values under each name that any has. Each word gets 1 where it came, and else 0."""
    names, samples = sorted({name for episode in episodes for name in episode}), {}
    for kpi in criteria.kpis:
        absent = 0.0 if kpi.is_zero_if_absent else None
        for name in names:
            if name == kpi.name or name.startswith(f"{kpi.name}="):
                label = f"{kpi.key}{name.removeprefix(kpi.name)} ({kpi.reduction})"
                samples[name] = Sample(label, [episode.get(name, absent) for episode in episodes], scenarios)
    return samples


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
    criteria: Criteria = field(default_factory=Criteria)
    kpis: dict[str, Sample] = field(default_factory=dict)
    """Each episode's value of each KPI that any episode reported."""
    missing_keys: dict[str, str] = field(default_factory=dict)
    """A message for each key that was in no step's `info`."""
    wrapped_returns: Sample | None = None
    """The returns after the wrappers, if those change the rewards."""
    value: float | None = None
    optimal_value: float | None = None
    possible_rewards: tuple[float, float] | None = None
    """The lowest and the highest reward that the model lets this policy meet."""

    @property
    def mean_return(self) -> float:
        return _mean(self.returns)

    @property
    def info(self) -> dict[str, float | None]:
        """Give each KPI's mean over the episodes, or None for a key that never appeared."""
        absent = [kpi for kpi in self.criteria.kpis if kpi.key in self.missing_keys or not self.returns]
        means = {name: sample.mean for name, sample in self.kpis.items()}
        return means | {kpi.name: None for kpi in absent if kpi.name == kpi.key}

    @property
    def scores(self) -> list[float | None]:
        """Give each episode's value of what `rank_by` names, with the sign that makes more better."""
        ranked = self.criteria.ranked
        values: list[float | None] = [*self.returns]
        if ranked == WRAPPED_RETURN and self.wrapped_returns:
            values = self.wrapped_returns.values
        elif ranked not in (RETURN, WRAPPED_RETURN):
            kpi = next(kpi for kpi in self.criteria.kpis if kpi.name == ranked)
            absent = [0.0 if kpi.is_zero_if_absent else None] * len(values)
            values = self.kpis[ranked].values if ranked in self.kpis else absent
        return [value and self.criteria.sign * value for value in values]

    @property
    def constraints(self) -> dict[str, dict[str, Any]]:
        """Give each constraint's limit, the name of its KPI, and the verdict of these episodes on it."""
        found = {}
        for key, limit in self.criteria.limits.items():
            name = self.criteria.cost_name(key)
            verdict = self.kpis[name].verdict(limit) if name in self.kpis else UNCLEAR
            if self.capped and verdict == KEPT:  # an episode that was cut off may cost more yet
                verdict = UNCLEAR
            found[key] = {"limit": limit, "kpi": name, "verdict": verdict}
        return found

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
        judged = {
            "info": self.info,
            "kpis": {name: sample.summary() for name, sample in self.kpis.items()},
            "missing_keys": self.missing_keys,
            "wrapped_return": self.wrapped_returns and self.wrapped_returns.summary(),
            "constraints": self.constraints,
        }
        return {**(played if self.returns else dict.fromkeys(played)), **exact, **judged}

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


def lower_bound(
    returns: list[float], scenarios: int, errors: float, unmet_loss: float = 0.0, lowest: float = math.inf
) -> float:
    """Bound the expected return from below, in the form of the empirical Bernstein inequality.

    So many standard `errors` cover what is common. The last term covers what is rare: an outcome that n episodes
    have missed may still have a chance of log(1 / risk) / n. The worst outcome is the return `lowest`, or a
    scenario's worst episode with `unmet_loss` on top.
    """
    by_scenario = [returns[first::scenarios] for first in range(scenarios)]
    shortfall = max(statistics.mean(own) - min(min(own) - unmet_loss, lowest) for own in by_scenario)
    common = errors * (standard_error(returns, scenarios) or 0.0)
    risk = statistics.NormalDist().cdf(-errors)
    return statistics.mean(returns) - common + math.log(risk) * shortfall / len(returns)


def _mean(numbers: list[Any]) -> float:
    return sum(numbers) / len(numbers) if numbers else float("nan")
