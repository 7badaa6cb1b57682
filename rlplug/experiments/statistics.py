"""Statistics over seeds. Episodes of one seed are not independent evidence about an agent.

Runs differ for two reasons: training went otherwise, or the episodes were luckier. The interquartile mean
suits the first, since it ignores a stray seed. It is biased by the second, since it trims away a rare prize.
So the typical score is the interquartile mean where runs truly differ, and the mean as far as luck explains it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats

LEVEL = 0.95
MIN_SEEDS = 5  # below this, simulated intervals miss the true value far more often than LEVEL says
_Z = float(stats.norm.ppf((1 + LEVEL) / 2))
_RESAMPLES, _AT_ONCE = 4_000, 1_000
# What is this many times any reward of the scored episodes may have been missed for its rarity.
_RARE_PRIZE = 10


def interquartile_mean(values: Any) -> Any:
    """Along the last axis. For many short rows, sorting is several times quicker than SciPy's `trim_mean`."""
    n = np.shape(values)[-1]
    return np.sort(values)[..., n // 4 : n - n // 4].mean(axis=-1)


@dataclass(frozen=True)
class Scores:
    """The scores of one agent's runs."""

    by_seed: dict[int, float]
    luck: float = 0.0
    """The typical standard error of one run's score."""
    unseen: tuple[float, float] = (0.0, 0.0)
    """How far down and up the truth may lie for reasons that no spread of the scores shows."""
    failures: int = 0

    @classmethod
    def of(
        cls, summaries: Sequence[dict[str, Any]], key: str, failures: int = 0, unit: float = 1.0
    ) -> "Scores":
        """The runs' played scores under `key`. A return is `unit` times that."""
        by_seed = {summary["seed"]: summary[key] for summary in summaries}
        if not summaries:
            return cls(by_seed, failures=failures)
        if "standard_error" not in summaries[0]:  # format 1 scored every seed on the same episodes
            shared = _Z * float(np.mean([s["std_return"] / np.sqrt(s["eval_episodes"]) for s in summaries]))
            return cls(by_seed, unseen=(shared, shared), failures=failures)
        luck = float(np.sqrt(np.mean([summary.get("standard_error", 0.0) ** 2 for summary in summaries])))
        down, up = _unseen_prizes(summaries)
        return cls(by_seed, luck / unit, (down / unit, up / unit), failures)

    @cached_property
    def values(self) -> np.ndarray:
        return np.array([self.by_seed[seed] for seed in sorted(self.by_seed)], np.float64)

    @cached_property
    def _real_share(self) -> float:
        """How much of the runs' variance luck does not explain."""
        variance = self.values.var(ddof=1) if len(self.values) > 1 else 0.0
        return max(0.0, 1 - self.luck**2 / variance) if variance else 1.0

    def _typical_of(self, values: np.ndarray) -> np.ndarray:
        share, trimmed = self._real_share, interquartile_mean(values)
        return trimmed if share == 1 else share * trimmed + (1 - share) * values.mean(axis=-1)

    @property
    def typical(self) -> float:
        return float(self._typical_of(self.values))

    @property
    def luck_margin(self) -> float:
        """How far luck alone could move the typical score, at LEVEL."""
        return _Z * self.luck / np.sqrt(len(self.values))

    def _resampled(self, values: np.ndarray) -> np.ndarray:
        """The typical scores of bootstrap samples. Equally many values get the same draws, and so stay paired."""
        rng, n = np.random.default_rng(0), len(values)
        batches = range(_RESAMPLES // _AT_ONCE)
        return np.concatenate(
            [self._typical_of(values[rng.integers(n, size=(_AT_ONCE, n))]) for _ in batches]
        )

    def interval(self) -> tuple[float, float] | None:
        """A percentile bootstrap interval, widened for a small sample and never narrower than luck allows."""
        n = len(self.values)
        if n < MIN_SEEDS:
            return None
        tail = stats.norm.sf(_small_sample_width(n, 1 - LEVEL))
        low, high = np.quantile(self._resampled(np.sort(self.values)), [tail, 1 - tail])
        low, high = min(low, self.typical - self.luck_margin), max(high, self.typical + self.luck_margin)
        return float(low - self.unseen[0]), float(high + self.unseen[1])


def _small_sample_width(n: int, risk: float) -> float:
    """In bootstrap standard errors. The plain bootstrap acts as if the spread were known; this is Student's t."""
    return float(np.sqrt(n / (n - 1)) * stats.t.isf(risk / 2, n - 1))


def _unseen_prizes(summaries: Sequence[dict[str, Any]]) -> tuple[float, float]:
    """What did not happen in n episodes may still have a chance of 3.7 / n, at LEVEL."""
    seen = np.abs([summary["reward_range"] for summary in summaries if "reward_range" in summary]).max(axis=0)
    possible = np.abs([summary.get("possible_rewards") or (0.0, 0.0) for summary in summaries]).max(axis=0)
    chance = -np.log((1 - LEVEL) / 2) / sum(summary["eval_episodes"] for summary in summaries)
    down, up = np.where(possible > _RARE_PRIZE * seen.max(), chance * possible, 0.0).tolist()
    return down, up


def chance_to_beat(first: Scores, second: Scores) -> float:
    """That a run of `first` beats a run of `second`. A failed run loses to any other."""
    ours, theirs = _with_failures(first), _with_failures(second)
    return float(stats.mannwhitneyu(ours, theirs, method="asymptotic").statistic) / (len(ours) * len(theirs))


def _with_failures(scores: Scores) -> list[float]:
    return [*scores.values, *[-np.inf] * scores.failures]


def is_clearly_better(first: Scores, second: Scores) -> bool:
    """Either of two tests may show it, each at half the risk: one on ranks, and one seed by seed."""
    ours, theirs = _with_failures(first), _with_failures(second)
    if min(len(ours), len(theirs)) < MIN_SEEDS:
        return False
    risk = (1 - LEVEL) / 2
    ranks_above = bool(stats.mannwhitneyu(ours, theirs, alternative="greater").pvalue < risk / 2)
    if first.failures or second.failures:
        return ranks_above
    gap = first.typical - second.typical - first.unseen[0] - second.unseen[1]
    if ranks_above and gap > np.hypot(first.luck_margin, second.luck_margin):
        return True
    if gap <= 0 or first.by_seed.keys() != second.by_seed.keys():
        return False
    # Runs with one seed met the same episodes, so their luck cancels.
    gaps = first._resampled(first.values) - second._resampled(second.values)
    return bool(gap > _small_sample_width(len(ours), risk) * gaps.std())
