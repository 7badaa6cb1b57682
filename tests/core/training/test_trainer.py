import random
import threading

import gymnasium
import numpy as np
import pytest
import threadpoolctl
import torch
from gymnasium import spaces

import rlplug
from helpers import CONTINUOUS, FAMILIES, QUICK, Scripted, quick, same_agents, without_timings
from rlplug import RlplugError


@pytest.mark.parametrize("agent", QUICK)
def test_the_count_of_steps_is_the_true_one(agent):
    env = Scripted(actions=spaces.Box(-1, 1, (1,)) if agent in CONTINUOUS else None)
    run = rlplug.train(env=env, agent=quick(agent), steps=75, eval_episodes=0)
    assert run.steps == env.steps
    assert run.steps == 75 or agent.startswith("sb3")
    assert sum(row["episodes"] for row in run.metrics) == env.steps // 5


class Noisy(gymnasium.ObservationWrapper):
    """Draws from the global generators, as many a user's environment does."""

    def observation(self, obs):
        return obs + np.float32(0.01 * (np.random.random() + random.random()))


def global_settings():
    pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
    return (
        random.getstate(),
        np.random.get_state()[1].tolist(),
        torch.get_rng_state().tolist(),
        torch.get_num_threads(),
        max(pools),
    )


@pytest.mark.parametrize("agent", FAMILIES)
def test_a_seed_decides_the_run_and_the_callers_generators_stay(agent):
    settings = {
        "env": "CartPole-v1",
        "wrappers": [Noisy],
        "agent": quick(agent),
        "steps": 320,
        "eval_episodes": 2,
    }
    first = rlplug.train(**settings)
    np.random.seed(5)
    before = global_settings()
    evaluated = rlplug.train(**settings, eval_every=70)
    assert global_settings() == before
    assert same_agents(first, evaluated)
    assert without_timings(first.metrics) == without_timings(
        [row for row in evaluated.metrics if row["eval_return"] is None]
    )
    assert sum(row["eval_return"] is not None for row in evaluated.metrics) == 4
    assert without_timings(rlplug.train(**settings, seed=1).metrics) != without_timings(first.metrics)


def test_two_agents_in_one_process_leave_each_other_alone():
    def choices(interleaved):
        one, other = (rlplug.make_agent("dqn", "CartPole-v1", seed=seed) for seed in (0, 1))
        return [(interleaved and other.explore(np.zeros(4)), one.explore(np.zeros(4)))[1] for _ in range(200)]

    assert choices(True) == choices(False)


@pytest.mark.parametrize("agent", ["dqn", "sb3-dqn", "sb3-ppo", "sb3-sac"])
def test_divergence_stops_the_run(agent):
    env = "Pendulum-v1" if agent == "sb3-sac" else "CartPole-v1"
    with pytest.raises(RlplugError, match=r"diverged (at|by) step"):
        rlplug.train(env=env, agent=quick(agent, learning_rate=1e6), steps=300)


def test_an_endless_episode_is_cut_off_and_counted():
    evaluation = rlplug.evaluate(
        rlplug.make_agent("tabular-q", "CliffWalking-v1"), "CliffWalking-v1", episodes=2
    )
    assert (evaluation.capped, evaluation.lengths, evaluation.value) == (2, [1000] * 2, pytest.approx(-100))


def test_sampled_and_exact_values_agree():
    evaluation = rlplug.evaluate("random", "breakfastcoffee", episodes=3000, gamma=0.9)
    error = np.std(evaluation.discounted_returns) / np.sqrt(3000)
    assert np.mean(evaluation.discounted_returns) == pytest.approx(evaluation.value, abs=3.5 * error)


def test_a_random_map_is_the_same_problem_after_loading():
    run = rlplug.train(
        env={"name": "FrozenLake-v1", "map_name": None}, agent="tabular-q", steps=500, out="run"
    )
    loaded = rlplug.load("run")
    assert (loaded.make_env().unwrapped.desc == run.make_env().unwrapped.desc).all()
    assert loaded.evaluate(20).summary()["optimal_value"] == run.summary["optimal_value"]


def test_an_instance_that_cannot_be_copied_cannot_be_evaluated_while_it_trains():
    env = Scripted()
    env.lock = threading.Lock()
    with pytest.raises(RlplugError, match="one instance"):
        rlplug.train(env=env, agent="random", eval_every=10)
    assert env.steps == 0


def test_training_stops_at_a_target_and_keeps_the_best_policy():
    run = rlplug.train(
        env="CliffWalking-v1",
        wrappers=[{"name": "TimeLimit", "max_episode_steps": 99}],
        agent="tabular-q",
        steps=10**6,
        target_return=-13,
        out="run",
    )
    assert (run.summary["status"], run.summary["best"]) == (
        "reached target",
        {"return": -13, "step": run.steps},
    )
    assert run.steps < 10**6
    assert rlplug.load("run", checkpoint="best").evaluate(1).mean_return == -13


def test_metrics_stay_small():
    run = rlplug.train(env="FrozenLake-v1", agent="tabular-q", steps=10**7)
    assert run.summary["episodes"] > 100_000
    assert len(run.metrics) == 500


def test_observers_see_every_row_and_a_failing_one_loses_nothing():
    seen = []

    class Keeping(rlplug.Observer):
        def metrics(self, row):
            seen.append(row)

    class Failing(rlplug.Observer):
        def metrics(self, row):
            raise OSError("no network")

    with pytest.warns(UserWarning, match="no network"):
        run = rlplug.train(
            env="CartPole-v1",
            agent="tabular-q",
            steps=3000,
            eval_every=700,
            observers=[Failing, Keeping],
            out="run",
        )
    # A row that is told early lacks the names that are first logged later.
    assert [dict.fromkeys(run.metrics[0]) | row for row in seen] == run.metrics == rlplug.load("run").metrics
    assert "The observer Failing failed" in run.summary["notes"][0]


def test_tensorboard_gets_the_curve():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = rlplug.train(env="CartPole-v1", agent="random", observers=["tensorboard"], out="run")
    events = EventAccumulator("run/tensorboard").Reload().Scalars("mean_return")
    assert [(event.step, event.value) for event in events] == [
        (row["step"], row["mean_return"]) for row in run.metrics
    ]


def test_environments_in_subprocesses_train_like_those_in_this_process():
    clip = {"name": "ClipReward", "min_reward": -0.5, "max_reward": 0.5}
    runs = [
        rlplug.train(
            env="Taxi-v4",
            wrappers=[clip],
            agent=quick("sb3-maskable-ppo", n_envs=2, subprocesses=apart),
            steps=448,
            eval_episodes=0,
        )
        for apart in (False, True)
    ]
    assert same_agents(*runs)
    assert without_timings(runs[0].metrics) == without_timings(runs[1].metrics) != []
