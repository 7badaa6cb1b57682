"""How often a comparison's 95% interval holds the true interquartile mean, in 1,000 simulated comparisons."""

import numpy as np
from scipy import stats
from timing import header, row

from rlplug.experiments.statistics import interval

SEEDS = (5, 10, 20)

if __name__ == "__main__":
    header("Scores", *(f"{seeds} seeds" for seeds in SEEDS))
    for name, scores in {"normal": stats.norm(), "exponential": stats.expon()}.items():
        truth = scores.expect(lb=scores.ppf(0.25), ub=scores.ppf(0.75), conditional=True)
        samples = [scores.rvs((1000, seeds), random_state=seeds) for seeds in SEEDS]
        shares = [np.mean([low <= truth <= high for low, high in map(interval, part)]) for part in samples]
        row(name, *(f"{share:.1%}" for share in shares))
