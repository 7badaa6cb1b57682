"""Which episodes are played, for how long, and what is made of their noise."""

import numpy as np
import pytest
from gymnasium import spaces
from pydantic import Field

import rlplug
from rlplug import RlplugError
from stateful import Gamble, Long, Noise, OneStep, one, zero


def test_one_seed_meets_the_same_episodes_and_another_seed_others():
    class Greedy(OneStep):
        """Action 1 uses up more of the global generator than action 0."""

        def pay(self, action):
            return np.random.random(1 + action)[0]

    for env in (Noise, Greedy):
        first, second, other = (
            rlplug.train(env=env, agent=rule, steps=20, seed=seed)
            for rule, seed in ((zero, 4), (one, 4), (zero, 5))
        )
        assert first.evaluate().returns == second.evaluate().returns == other.evaluate(seed=4).returns
        assert not {*first.evaluate().returns} & {
            *other.evaluate().returns,
            *(r["mean_return"] for r in first.metrics),
        }


def test_the_interval_on_taxi_holds_the_exact_optimum():
    (row,) = rlplug.compare(envs="Taxi-v4", agents="value-iteration", workers=0).rows
    assert row["low"] < rlplug.solve("Taxi-v4", within_limit=True).start_value < row["high"] < row["low"] + 1


def test_a_rare_prize_is_never_clearly_beaten_and_its_interval_holds_it():
    found = rlplug.compare(envs=Gamble, agents=[zero, one], steps=1, seeds=75, workers=0)
    assert (found.rows[0]["agent"], found.rows[0]["return"]) == ("one", pytest.approx(2, abs=0.7))
    without_prize = [run.seed for run in found.runs if run.agent == "one" and run.summary["mean_return"] == 0]
    worst = rlplug.compare(envs=Gamble, agents=[zero, one], seeds=without_prize[:5], workers=0)
    assert worst.rows[1]["low"] == worst.rows[1]["return"] == 0 < 2 < worst.rows[1]["high"]
    assert not worst.pairs[0]["clear"]


def test_a_small_edge_is_clear_on_shared_episodes():
    found = rlplug.compare(envs={"name": Noise, "edge": 0.01}, agents=[zero, one], steps=1, workers=0)
    assert (found.pairs[0]["first"], found.pairs[0]["clear"]) == ("one", True)


def test_no_test_score_comes_from_the_validation_episodes():
    runs = [
        rlplug.train(env=Noise, agent="tabular-q", steps=200, eval_every=10, seed=seed, diagnose=False)
        for seed in range(12)
    ]
    for run in runs:
        assert run.summary["best"]["return"] == run.summary["mean_return"]
        assert run.summary["mean_return"] not in [row["eval_return"] for row in run.metrics]
    assert np.mean([run.summary["best"]["return"] for run in runs]) == pytest.approx(0, abs=0.15)


def test_the_best_policy_is_scored_like_the_last():
    run = rlplug.train(
        env="CartPole-v1", agent="tabular-q", steps=3000, eval_every=100, eval_episodes=3, out="run"
    )
    assert run.summary["best"]["step"] < run.steps
    assert run.summary["best"]["return"] == rlplug.load("run", checkpoint="best").evaluate().mean_return


def test_noise_reaches_no_target_and_merit_does():
    for edge, status in ((0.0, "finished"), (0.5, "reached target")):
        env = {"name": Noise, "edge": edge}
        runs = [
            rlplug.train(env=env, agent="tabular-q", steps=2000, target_return=0.1, seed=s, diagnose=False)
            for s in range(6)
        ]
        assert {run.summary["status"] for run in runs} == {status}
    envs = [{"name": Noise, "edge": edge} for edge in (0, 1)]
    noisy, able = rlplug.compare(
        envs=envs, agents="tabular-q", steps=5000, threshold=0.5, diagnose=False, workers=0
    ).rows
    assert (noisy["steps_to_threshold"], able["steps_to_threshold"] < 1000) == (None, True)


def test_a_search_confirms_on_new_episodes():
    class Fixed(rlplug.StepAgent):
        class Config(rlplug.StepAgent.Config):
            gambles: bool = Field(False)

        def act(self, obs, mask=None):
            return int(self.config.gambles)

        observe = state_dict = lambda self, *_: {}

    env, search = (
        {"name": Gamble, "prize": 7, "chance": 0.1},
        {"ranges": {"agent.gambles": [True]}, "trials": 1},
    )
    for seed in range(0, 80, 8):
        tuning = rlplug.tune(env=env, agent=Fixed, steps=1, seed=seed, tune=search, workers=0)
        assert tuning.untuned == 1
        assert not (tuning.clear and tuning.tuned > 1)


def test_an_agent_that_crashes_ranks_below_those_that_finish():
    class Fragile(rlplug.StepAgent):
        learns = False

        def act(self, obs, mask=None):
            return 1 // (self.task.seed == 0)

        def observe(self, transition):
            pass

    found = rlplug.compare(envs={"name": Long, "length": 3}, agents=[Fragile, zero], workers=0)
    assert [(row["agent"], row["return"], row["failed"]) for row in found.rows] == [
        ("zero", 0, 0),
        ("Fragile", 3, 4),
    ]
    assert found.pairs[0]["chance"] == 0.8


@pytest.mark.parametrize("length", [1440, 35_040])
def test_long_episodes_are_played_out(length):
    run = rlplug.train(env={"name": Long, "length": length}, agent=one, eval_episodes=2)
    assert (run.summary["mean_return"], run.summary["capped"], run.summary["endless"]) == (length, 0, False)


def test_a_policy_that_never_falls_beats_one_that_falls_late():
    class Balance(Long):
        def step(self, action):
            self.age += 1
            return 0, 1.0, action == 0 and self.age == 5000, False, {}

    rows = rlplug.compare(envs=Balance, agents=[zero, one], seeds=1, eval_episodes=3, workers=0).rows
    assert [(row["agent"], row["return"], row["per_step"]) for row in rows] == [
        ("one", 1e5, False),
        ("zero", 5000, False),
    ]


class Treadmill(rlplug.ModelEnv):
    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def starts(self):
        return [(1.0, 0)]

    def outcomes(self, state, action):
        return [(1.0, 0, float(action), False)]


@pytest.mark.parametrize("env", [Long, Treadmill])
def test_an_endless_task_has_a_curve_and_a_reward_per_step(env):
    exploration = {"name": "epsilon-greedy", "epsilon": {"start": 1, "end": 0, "fraction": 0.5}}
    found = rlplug.compare(
        envs=env,
        agents=["tabular-q", zero],
        explorations=exploration,
        steps=20_000,
        seeds=1,
        eval_episodes=2,
        workers=0,
    )
    assert [(row["return"], row["per_step"]) for row in found.rows] == [(1, True), (0, True)]
    assert "reward per step" in str(found)
    curve = [row["reward_per_step"] for row in found.runs[0].metrics]
    assert (len(curve), np.mean(curve[:10]), curve[-1]) == (500, pytest.approx(0.5, abs=0.1), 1)


def test_sampling_draws_what_the_greedy_policy_would_not():
    exploration = {"name": "epsilon-greedy", "epsilon": 0.5}
    run = rlplug.train(env={"name": Long, "length": 1}, agent="tabular-q", exploration=exploration, steps=200)
    assert run.evaluate().mean_return == 1
    assert run.evaluate(1000, sample=True).mean_return == pytest.approx(0.75, abs=0.05)
    with pytest.raises(RlplugError, match="1 or more"):
        run.evaluate(0)
