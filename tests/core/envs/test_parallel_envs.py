"""Parallel environments as a batch, in this process or in others."""

import os
import random
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import rlplug
from helpers import STRATEGIES, quick, same_agents, without_timings
from rlplug import RlplugError
from stateful import Curriculum


def same_runs(first, second):
    curves = [without_timings(run.metrics) for run in (first, second)]
    return (
        same_agents(first, second)
        and curves[0] == curves[1] != []
        and first.evaluate(3) == second.evaluate(3)
    )


class Shaky(Curriculum):
    """Draws from the global generators."""

    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs + np.float32(np.random.random()), reward + random.random(), *rest


def test_a_batch_gives_masks_final_observations_and_each_environment_episodes_of_its_own():
    seen = []

    class Batched(rlplug.Agent):
        uses_masks = True

        def learn(self, training):
            envs = training.copies(3)
            while training.sync():
                before = envs.observations()
                results = envs.step([int(mask.argmax()) for mask in envs.masks])
                seen.append((before, results))

        def act(self, obs, mask=None):
            return int(mask.argmax())

    run = rlplug.train(env={"name": "Taxi-v4", "max_episode_steps": 4}, agent=Batched, steps=60)
    assert (run.summary["episodes"], run.summary["swapped_actions"], len({*seen[0][0]})) == (15, 0, 3)
    for (_, results), (after, _) in pairwise(seen):
        truncated, finals = results[0][3], [result[0] for result in results]
        assert (after == finals) != truncated


@pytest.mark.parametrize("env", ["CartPole-v1", "Taxi-v4", Shaky])
@pytest.mark.parametrize("strategy", STRATEGIES[2::3])
def test_parallel_environments_resume_exactly_and_evaluating_changes_nothing(env, strategy):
    settings = {
        "env": env,
        "agent": quick("dqn", n_envs=3),
        "exploration": strategy,
        "steps": 2000,
        "diagnose": False,
    }
    straight = rlplug.train(**settings, eval_episodes=1)
    paused = rlplug.train(**settings, eval_episodes=1, stop_at=500, out="run")
    resumed = rlplug.resume("run", env=env)
    assert (paused.summary["status"], resumed.steps, resumed.summary["notes"]) == ("stopped", 2000, [])
    assert same_runs(straight, resumed)
    assert same_agents(straight, rlplug.train(**settings, eval_episodes=1, eval_every=700))


def test_an_episode_that_does_not_repeat_makes_a_resume_say_so():
    class Unrepeatable(Curriculum):
        def observe(self):
            return np.float32([os.urandom(1)[0] / 100, 0])

    agent = quick("dqn", n_envs=4, subprocesses=False)
    rlplug.train(env=Unrepeatable, agent=agent, steps=300, stop_at=100, eval_episodes=0, out="run")
    assert "did not repeat the episode" in rlplug.resume("run", env=Unrepeatable).summary["notes"][0]


def test_subprocesses_change_no_result_and_resume_exactly():
    def train(apart, **more):
        return rlplug.train(env=Shaky, agent=quick("dqn", n_envs=3, subprocesses=apart), steps=900, **more)

    train(True, stop_at=700, out="run")
    assert same_runs(train(False), rlplug.resume("run", env=Shaky))


def test_slow_environments_get_processes_unasked_for_training_and_for_the_score(clock):
    parent = os.getpid()

    class Slow(rlplug.make_env("CartPole-v1").unwrapped.__class__):
        def step(self, action):
            if os.getpid() == parent:  # which alone times the steps
                time.perf_counter.spend(0.01)
            Path("pids", str(os.getpid())).mkdir(parents=True, exist_ok=True)
            return super().step(action)

    def train(**options):
        env = {"name": Slow, "max_episode_steps": 8}
        run = rlplug.train(env=env, agent=quick("dqn", n_envs=2, **options), steps=260, eval_episodes=18)
        return run, len([*Path("pids").iterdir()])

    (here, processes), (apart, more_processes) = train(subprocesses=False), train()
    assert (processes, more_processes) == (1, 3)
    assert (
        same_agents(here, apart)
        and here.summary["mean_discounted_return"] == apart.summary["mean_discounted_return"]
    )


def test_an_environment_whose_process_dies_leaves_a_run_that_goes_on():
    parent = os.getpid()

    class Dying(Curriculum):
        def step(self, action):
            if os.getpid() != parent and self.episodes == 50:
                os._exit(1)
            return super().step(action)

    with pytest.raises(RlplugError, match="process of one parallel environment died"):
        rlplug.train(env=Dying, agent=quick("dqn", n_envs=2, subprocesses=True), steps=700, out="run")
    assert rlplug.load("run").steps > 400
    run = rlplug.resume("run", env=Curriculum)
    assert run.steps == 700
