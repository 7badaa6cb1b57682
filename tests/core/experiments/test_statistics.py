import numpy as np
import pytest

from rlplug.experiments.statistics import chance_to_beat, interquartile_mean, interval


def test_values_worked_out_on_paper():
    assert interquartile_mean([1000, 1, 2, 3, 4, 5, 6, -1000]) == 3.5
    assert chance_to_beat([1, 3], [1, 2]) == (2.5 / 4, False)
    assert chance_to_beat(range(10, 15), range(5)) == (1, True)
    assert chance_to_beat([1] * 9, [1] * 9) == (0.5, False)
    assert interval([1, 2, 3, 4]) is None


# The mean of the exponential distribution between its quartiles, by integration.
EXPONENTIAL = 2 * (0.75 * (1 - np.log(0.75)) - 0.25 * (1 - np.log(0.25)))


@pytest.mark.parametrize("seeds", [5, 10, 20])
@pytest.mark.parametrize(("kind", "truth"), [("normal", 0.0), ("exponential", EXPONENTIAL)])
def test_intervals_cover_the_truth_at_about_their_rate(seeds, kind, truth):
    samples = getattr(np.random.default_rng(0), kind)(size=(400, seeds))
    covered = np.mean([low <= truth <= high for low, high in map(interval, samples)])
    assert 0.9 <= covered <= 0.99


def test_the_order_of_the_seeds_makes_no_difference():
    scores = np.random.default_rng(0).normal(size=12)
    assert interval(scores) == interval(scores[::-1])
