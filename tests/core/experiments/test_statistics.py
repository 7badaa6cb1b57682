from itertools import pairwise

import numpy as np
import pytest

from rlplug.experiments.statistics import Scores, chance_to_beat, interquartile_mean, is_clearly_better


def scores(values, first_seed=0, **more):
    return Scores(dict(enumerate(values, first_seed)), **more)


def test_values_worked_out_on_paper():
    assert (
        interquartile_mean([1000, 1, 2, 3, 4, 5, 6, -1000])
        == scores([1000, 1, 2, 3, 4, 5, 6, -1000]).estimate
        == 3.5
    )
    assert scores([0, 0, 0, 0, 4], standard_error=3.2**0.5).estimate == pytest.approx(
        0.8
    )  # chance explains all: the mean
    assert scores([0, 0, 0, 0, 4], standard_error=1.6**0.5).estimate == pytest.approx(0.4)  # and here half
    assert scores([3] * 9, standard_error=3).interval() == pytest.approx((3 - 1.96, 3 + 1.96), abs=1e-3)
    assert scores([1, 2, 3, 4]).interval() is None
    assert chance_to_beat(scores([1, 3]), scores([1, 2])) == 2.5 / 4
    assert chance_to_beat(scores([1] * 9), scores([1] * 9)) == 0.5
    assert is_clearly_better(scores([10, 11, 12, 13, 900], 7), scores(range(5)))
    assert not is_clearly_better(scores(range(5)), scores(range(10, 15)))
    assert not is_clearly_better(scores([1] * 9), scores([1] * 9))
    assert not is_clearly_better(scores([9] * 4), scores([1] * 4))


# The mean of the exponential distribution between its quartiles, by integration.
EXPONENTIAL = 2 * (0.75 * (1 - np.log(0.75)) - 0.25 * (1 - np.log(0.25)))


@pytest.mark.parametrize("seeds", [5, 10, 20])
@pytest.mark.parametrize(("kind", "truth"), [("normal", 0.0), ("exponential", EXPONENTIAL)])
def test_intervals_and_verdicts_hold_at_about_their_rate(seeds, kind, truth):
    samples = [*map(scores, getattr(np.random.default_rng(0), kind)(size=(400, seeds)))]
    assert 0.9 <= np.mean([low <= truth <= high for low, high in map(Scores.interval, samples)]) <= 0.99
    pairs = [sorted(pair, key=lambda one: -one.estimate) for pair in pairwise(samples)]
    assert 0.005 <= np.mean([is_clearly_better(*pair) for pair in pairs]) <= 0.065


def test_the_order_of_the_seeds_makes_no_difference():
    values = np.random.default_rng(0).normal(size=12)
    assert scores(values).interval() == scores(values[::-1]).interval()
