"""Statistics over seeds. Episodes of one seed are not independent evidence about an agent."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

LEVEL = 0.95
MIN_SEEDS = 5  # below this, simulated intervals miss the true value far more often than LEVEL says


def interquartile_mean(scores: Sequence[float]) -> float:
    return float(stats.trim_mean(scores, 0.25))


def interval(scores: Sequence[float]) -> tuple[float, float] | None:
    """A percentile bootstrap interval for the interquartile mean, widened for a small sample."""
    n = len(scores)
    if n < MIN_SEEDS:
        return None
    # The plain bootstrap acts as if the spread were known. This level gives it the width of Student's t.
    level = 1 - 2 * stats.norm.sf(np.sqrt(n / (n - 1)) * stats.t.ppf((1 + LEVEL) / 2, n - 1))
    found = stats.bootstrap(
        (np.sort(np.asarray(scores, np.float64)),),  # so that their order makes no difference
        lambda sample, axis: stats.trim_mean(sample, 0.25, axis=axis),
        n_resamples=4_000,
        batch=1_000,
        confidence_level=level,
        method="percentile",
        random_state=np.random.default_rng(0),
    ).confidence_interval
    return float(found.low), float(found.high)


def chance_to_beat(first: Sequence[float], second: Sequence[float]) -> tuple[float, bool]:
    """The chance that a run of `first` beats one of `second`, and whether the seeds tell the two apart."""
    test = stats.mannwhitneyu(first, second)
    return float(test.statistic) / (len(first) * len(second)), bool(test.pvalue < 1 - LEVEL)
