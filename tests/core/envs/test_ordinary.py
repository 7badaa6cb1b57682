"""Environments that plain SB3 takes, and things that are no environment."""

import enum
import json

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rlplug
from helpers import Scripted, cli, quick, write
from rlplug import RlplugError
from stateful import Days


class NoOptions(Days):
    def reset(self, seed=None):
        return super().reset(seed=seed)


class EmptyOptions(Days):
    def reset(self, seed=None, options={}):  # noqa: B006
        return super().reset(seed=seed, options={**options})


@pytest.mark.parametrize("env", [NoOptions, EmptyOptions])
@pytest.mark.parametrize("agent", ["tabular-q", "sb3-ppo"])
def test_a_reset_without_the_usual_options_trains(env, agent):
    gymnasium.register("Unusual-v0", env, max_episode_steps=5)
    for given in (env, env(), "Unusual-v0"):
        assert rlplug.train(env=given, agent=quick(agent), steps=32).summary["mean_return"] == 9.5


def test_scenarios_for_a_reset_that_takes_none_are_refused():
    with pytest.raises(RlplugError, match="takes no options"):
        rlplug.train(env={"name": NoOptions, "reset_options": {"day": 1}}, agent="random")


class Summed(gymnasium.RewardWrapper):
    def reward(self, reward):
        return np.sum(reward)


@pytest.mark.parametrize("reward", [np.array([3.0]), np.array([1.0, 2.0]), [1, 2]])
def test_a_reward_that_a_wrapper_makes_a_number_of_trains(reward):
    def env():
        return Scripted(script=lambda env, action: {"reward": reward})

    run = rlplug.train(env=env, wrappers=[Summed], agent="tabular-q", steps=20)
    assert run.summary["mean_return"] == run.summary["training_return"] == 15


def test_words_in_info_are_counted(without_figures):
    outcome = enum.Enum("Outcome", "WON LOST")

    def env():
        return Scripted(length=1, script=lambda env, action: {"info": {"end": outcome(1 + (env.steps > 5))}})

    found = rlplug.compare(
        envs=env, agents="random", seeds=1, eval_episodes=20, info=["end"], workers=0, out="out"
    )
    assert (found.rows[0]["info.end=WON"], found.rows[0]["info.end=LOST"]) == (0.25, 0.75)


def test_bounds_that_clip_action_hides_are_the_agents():
    run = rlplug.train(
        env="Pendulum-v1", wrappers=["ClipAction"], agent=quick("sb3-sac"), steps=48, eval_episodes=1
    )
    assert run.agent.task.action_space == spaces.Box(-2, 2, (1,))


def test_a_presets_n_timesteps_is_the_budget():
    assert rlplug.train(env=Days, agent=quick("sb3-a2c", n_timesteps=6.4e1)).steps == 64


def test_swaps_in_evaluation_are_counted():
    assert rlplug.evaluate(lambda obs, mask: 0, Scripted(mask=[0, 1]), 3).swapped_actions == 15


class AECEnv:
    def step(self, action):
        pass


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (AECEnv, "PettingZoo.*plays the other agents"),
        (lambda: None, "NoneType.*should return"),
    ],
)
def test_what_is_no_single_environment_is_named(make, message):
    gymnasium.register("Other-v0", make)
    for given in filter(None, (make, make(), "Other-v0")):
        with pytest.raises(RlplugError, match=message):
            rlplug.train(env=given, agent="random")


LOUD = """
import atexit, ctypes, os, gymnasium
from gymnasium.envs.toy_text import FrozenLakeEnv

atexit.register(print, "bye")

class Loud(FrozenLakeEnv):
    def step(self, action):
        print("Python"), os.write(1, b"descriptor")
        ctypes.CDLL("msvcrt" if os.name == "nt" else None).puts(b"C")
        return super().step(action)

gymnasium.register("Loud-v0", Loud, max_episode_steps=3)
"""


@pytest.mark.parametrize("words", [["train"], ["compare", "--seeds", 1, "--workers", 1]])
def test_whatever_an_environment_prints_stays_out_of_the_json(words):
    done = cli(
        *words,
        "--plugin",
        write("loud.py", LOUD),
        "--env",
        "loud",
        "--agent",
        "random",
        "--steps",
        3,
        "--json",
    )
    assert json.loads(done.stdout)["path"] and "descriptor" in done.stderr


def test_a_reward_of_nan_is_named_unless_a_wrapper_cleans_it():
    def env():
        return Scripted(script=lambda env, action: {"reward": np.nan if env.age == 3 else 1.0})

    settings = {"env": env, "agent": "tabular-q", "steps": 20}
    cleaned = rlplug.train(**settings, wrappers=[{"name": "TransformReward", "func": np.nan_to_num}])
    assert cleaned.summary["mean_return"] == 4
    with pytest.raises(RlplugError, match="At step 3, the reward is nan"):
        rlplug.train(**settings, wrappers=[Summed])


def test_a_factory_in_another_process_finds_what_its_program_registered():
    gymnasium.register("Mine-v0", "gymnasium.envs.toy_text:TaxiEnv", max_episode_steps=7)
    agent = {"name": "dqn", "n_envs": 2, "subprocesses": True}
    run = rlplug.train(env=lambda: gymnasium.make("Mine-v0"), agent=agent, steps=28, eval_episodes=0)
    assert run.summary["episodes"] == 4
