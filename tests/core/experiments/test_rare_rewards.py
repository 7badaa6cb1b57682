"""Verdicts, intervals and `target_return` allow for outcomes that are rare and large."""

import numpy as np
import pytest
from gymnasium import spaces

import rlplug
from rlplug.evaluation.result import lower_bound, standard_error
from rlplug.experiments.statistics import Scores, is_clearly_better
from stateful import OneStep


def scores_of(returns, scenarios, possible):
    """Each row holds one run's episodes of one step."""
    summaries = [
        {
            "seed": seed,
            "mean_return": np.mean(own),
            "eval_episodes": len(own),
            "standard_error": standard_error(own, scenarios),
            "reward_range": [min(0, *own), max(0, *own)],
            "possible_rewards": possible,
        }
        for seed, own in enumerate(returns.tolist())
    ]
    return Scores.of(summaries, "mean_return")


@pytest.mark.parametrize(
    ("seeds", "episodes", "scenarios", "chance"), [(5, 100, 100, 0.003), (20, 20, 20, 0.011), (20, 1, 1, 0.2)]
)
def test_a_rare_prize_counts_in_full_however_the_episodes_are_split(seeds, episodes, scenarios, chance):
    rng, prize = np.random.default_rng(0), 1.2 / chance
    sure = scores_of(np.ones((seeds, episodes)), scenarios, (0, 1))
    draws = prize * (rng.random((60, seeds, episodes)) < chance)
    gambles = [scores_of(returns, scenarios, (0, prize)) for returns in draws]
    assert np.mean([low <= 1.2 <= high for low, high in map(Scores.interval, gambles)]) >= 0.95
    assert np.mean([is_clearly_better(sure, gamble) for gamble in gambles]) <= 0.025


@pytest.mark.parametrize("chance", [0.005, 0.02, 0.04, 0.5])
def test_the_lower_bound_is_below_the_true_mean(chance):
    draws = 1 - 1000.0 * (np.random.default_rng(0).random((400, 100)) < chance)
    bounds = np.array([lower_bound(returns, 1, 3.0, 0.0, -999.0) for returns in draws.tolist()])
    assert (bounds <= 1 - 1000 * chance).all()


class Outage(OneStep):
    """Whatever is done, each step pays `usual`, or else `rare` throughout one episode in 100."""

    def __init__(self, usual, rare, length):
        self.usual, self.rare, self.length = usual, rare, length

    def reset(self, **arguments):
        start = super().reset(**arguments)
        self.age, self.paid = 0, self.rare if self.np_random.random() < 0.01 else self.usual
        return start

    def step(self, action):
        self.age += 1
        return 0, float(self.paid), self.age == self.length, False, {}


@pytest.mark.parametrize(("usual", "rare", "length"), [(1, -1000, 1), (1001, 0, 1), (1, -100, 3)])
def test_a_loss_that_training_met_keeps_the_target_unreached(usual, rare, length):
    env = {"name": Outage, "usual": usual, "rare": rare, "length": length}
    settings = {"steps": 2000 * length, "eval_every": 1000 * length, "target_return": (usual - 0.5) * length}
    runs = [rlplug.train(env=env, agent="random", seed=seed, diagnose=False, **settings) for seed in range(3)]
    assert {run.summary["status"] for run in runs} == {"finished"}


class Lottery(rlplug.ModelEnv):
    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def starts(self):
        return [(1.0, 0)]

    def outcomes(self, state, action):
        return [(1 - 1e-6, 0, 1.0, True), (1e-6, 0, -1e7, True)]


def test_a_loss_that_only_the_model_shows_keeps_the_target_unreached():
    run = rlplug.train(env=Lottery, agent="tabular-q", steps=100, eval_every=100, target_return=0.5)
    assert (run.summary["status"], run.summary["mean_return"]) == ("finished", 1)


def test_a_loss_that_the_policy_avoids_does_not_keep_it_from_its_optimum():
    class Pit(OneStep):
        def pay(self, action):
            return 0.1 if action else -1000

    run = rlplug.train(env=Pit, agent="tabular-q", steps=2000, target_return=0.1)
    assert (run.summary["status"], run.steps) == ("reached target", 100)
    assert run.summary["training_return"] < 0
