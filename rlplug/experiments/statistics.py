"""Statistics over seeds. Episodes of one seed are not independent evidence about an agent.

Runs differ because training went otherwise, and because their test episodes are a sample. The interquartile mean
(IQM) suits the first, since it ignores a stray seed. The second biases it, since it trims away rare rewards. So
an agent's score is `w * IQM + (1 - w) * mean`, where `w = max(0, 1 - standard error² / variance of the runs)`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import stats

LEVEL = 0.95
MIN_SEEDS = 5  # below this, simulated intervals miss the true value far more often than LEVEL says
_Z = float(stats.norm.ppf((1 + LEVEL) / 2))
_RESAMPLES, _AT_ONCE = 4_000, 1_000


def interquartile_mean(values: Any) -> Any:
    """Return the IQM along the last axis. For many short rows, sorting is much quicker than SciPy's `trim_mean`."""
    n = np.shape(values)[-1]
    return np.sort(values)[..., n // 4 : n - n // 4].mean(axis=-1)


@dataclass(frozen=True)
class Scores:
    """These are the scores of one agent's runs."""

    by_seed: dict[int, float]
    standard_error: float = 0.0
    """This is the root mean square of the runs' standard errors."""
    allowance: tuple[float, float] = (0.0, 0.0)
    """The interval reaches this much further down and up, for errors that no spread of scores shows."""
    failures: int = 0
    trims: bool = True
    """If this is False, the estimate is the plain mean."""

    @classmethod
    def of(cls, summaries: Sequence[dict[str, Any]], key: str, failures: int = 0, unit: float = 1.0) -> Self:
        """Collect the runs' test scores under `key`. A return is `unit` times such a score."""
        by_seed = {summary["seed"]: summary[key] for summary in summaries}
        if not summaries:
            return cls(by_seed, failures=failures)
        if "standard_error" not in summaries[0]:  # format 1 scored every seed on the same episodes
            shared = _Z * float(np.mean([s["std_return"] / np.sqrt(s["eval_episodes"]) for s in summaries]))
            return cls(by_seed, allowance=(shared, shared), failures=failures)
        if all(summary["eval_episodes"] > 1 for summary in summaries):
            error = (
                np.sqrt(np.mean([summary.get("standard_error", 0.0) ** 2 for summary in summaries])) / unit
            )
        else:  # with one episode for each run, all of their spread may be noise
            error = np.std([*by_seed.values()], ddof=1) if len(by_seed) > 1 else 0.0
        down, up = _rare_reward_allowance(summaries)
        return cls(by_seed, float(error), (down / unit, up / unit), failures)

    @cached_property
    def values(self) -> np.ndarray:
        return np.array([self.by_seed[seed] for seed in sorted(self.by_seed)], np.float64)

    @cached_property
    def _iqm_weight(self) -> float:
        """Return the share of the runs' variance that their standard errors do not explain."""
        if not self.trims:
            return 0.0
        variance = self.values.var(ddof=1) if len(self.values) > 1 else 0.0
        return max(0.0, 1 - self.standard_error**2 / variance) if variance else 1.0

    def _estimate_of(self, values: np.ndarray) -> np.ndarray:
        share, trimmed = self._iqm_weight, interquartile_mean(values)
        return trimmed if share == 1 else share * trimmed + (1 - share) * values.mean(axis=-1)

    @property
    def estimate(self) -> float:
        """Return the agent's score, which lies between the IQM and the mean of its runs."""
        return float(self._estimate_of(self.values))

    @property
    def margin(self) -> float:
        """Return how far the sample of test episodes alone could move the estimate, at LEVEL."""
        return _Z * self.standard_error / np.sqrt(len(self.values))

    def _resampled(self, values: np.ndarray) -> np.ndarray:
        """Return bootstrap estimates. Equally many values get the same draws, and so stay paired."""
        rng, n = np.random.default_rng(0), len(values)
        batches = range(_RESAMPLES // _AT_ONCE)
        return np.concatenate(
            [self._estimate_of(values[rng.integers(n, size=(_AT_ONCE, n))]) for _ in batches]
        )

    def interval(self) -> tuple[float, float] | None:
        """Return a percentile bootstrap interval, widened for a small sample and never narrower than `margin`."""
        n = len(self.values)
        if n < MIN_SEEDS:
            return None
        tail = stats.norm.sf(_small_sample_width(n, 1 - LEVEL))
        low, high = np.quantile(self._resampled(np.sort(self.values)), [tail, 1 - tail])
        low, high = min(low, self.estimate - self.margin), max(high, self.estimate + self.margin)
        return float(low - self.allowance[0]), float(high + self.allowance[1])


def _small_sample_width(n: int, alpha: float) -> float:
    """Return a half-width in bootstrap standard errors, by Student's t, as the spread is only estimated."""
    return float(np.sqrt(n / (n - 1)) * stats.t.isf(alpha / 2, n - 1))


def _rare_reward_allowance(summaries: Sequence[dict[str, Any]]) -> tuple[float, float]:
    """Allow for rewards that training, the model or another run has shown, and that a run's test episodes missed.

    What did not happen in n episodes may still have a chance of 3.7 / n, at LEVEL. That chance is multiplied by
    how far the known rewards reach beyond those that the average run met.
    """
    met = np.array([summary.get("reward_range", (0.0, 0.0)) for summary in summaries])
    known = np.array([*met, *(summary.get("possible_rewards") or (0.0, 0.0) for summary in summaries)])
    chance = -np.log((1 - LEVEL) / 2) / sum(summary["eval_episodes"] for summary in summaries)
    return float(chance * np.mean(met[:, 0] - known.min())), float(chance * np.mean(known.max() - met[:, 1]))


def chance_to_beat(first: Scores, second: Scores) -> float:
    """Return the probability that a run of `first` beats a run of `second`. A failed run loses to any other."""
    ours, theirs = _with_failures(first), _with_failures(second)
    return float(stats.mannwhitneyu(ours, theirs, method="asymptotic").statistic) / (len(ours) * len(theirs))


def _with_failures(scores: Scores) -> list[float]:
    return [*scores.values, *[-np.inf] * scores.failures]


def is_clearly_better(first: Scores, second: Scores) -> bool:
    """Either of two tests may show it, each at half the significance level: one on ranks, and one seed by seed."""
    ours, theirs = _with_failures(first), _with_failures(second)
    if min(len(ours), len(theirs)) < MIN_SEEDS:
        return False
    alpha = (1 - LEVEL) / 2
    ranks_above = bool(stats.mannwhitneyu(ours, theirs, alternative="greater").pvalue < alpha / 2)
    if first.failures or second.failures:
        return ranks_above
    gap = first.estimate - second.estimate - first.allowance[0] - second.allowance[1]
    if ranks_above and gap > np.hypot(first.margin, second.margin):
        return True
    if gap <= 0 or first.by_seed.keys() != second.by_seed.keys():
        return False
    # Runs with one seed met the same episodes, so that part of the noise cancels.
    gaps = first._resampled(first.values) - second._resampled(second.values)
    return bool(gap > _small_sample_width(len(ours), alpha) * gaps.std())
