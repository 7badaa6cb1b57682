"""Runs in which an environment is used or behaves in an unusual way."""

import time

import gymnasium
import pytest

import rlplug
from helpers import Scripted
from rlplug.config.run import Component, ProblemConfig
from rlplug.envs.problem import Problem


class Idle(rlplug.Agent):
    """Always plays action 0."""

    def learn(self, training):
        (env,) = training.envs()
        env.reset()
        while training.sync():
            if any(env.step(0)[2:4]):
                env.reset()

    def act(self, obs, mask=None):
        return 0

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


def test_a_copy_that_hangs_while_it_closes_fails_only_its_own_run():
    class Clinging(Scripted):
        def close(self):
            if self.steps == 7:
                time.sleep(30)

    agents = [{"name": Idle, "steps": 7}]
    found = rlplug.compare(envs=Clinging, agents=agents, seeds=1, workers=0, stall_seconds=0.2)
    assert "stall_seconds" in found.failures[0].error


def test_a_copy_that_was_closed_twice_is_handed_out_once():
    factory = Problem(Component("FrozenLake-v1"), ProblemConfig.parse({}, "")).factory
    env = factory.open()
    env.close()  # by an agent that tidies up
    env.close()
    assert factory.open() is not factory.open()


@pytest.mark.parametrize("nested", [False, True])
def test_text_for_a_wrapper_stays_text_when_the_run_is_scored_again(nested):
    class Speaking(gymnasium.Wrapper):
        def __init__(self, env, language):
            super().__init__(env)
            assert type(language["code"] if nested else language) is str

    rlplug.register("wrapper", "speaking", Speaking)
    text = {"$text": "no"}
    wrappers = [{"name": "speaking", "language": {"code": text} if nested else text}]
    run = rlplug.train(env=Scripted, agent=Idle, wrappers=wrappers, steps=5, out="run")
    assert run.evaluate(1).lengths == rlplug.load("run", env=Scripted, agent=Idle).evaluate(1).lengths == [5]


def test_the_environment_of_a_run_takes_other_reset_options():
    class Dated(Scripted):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed)[0], options

    run = rlplug.train(env={"name": Dated, "reset_options": {"day": 1}}, agent=Idle, steps=5)
    assert run.make_env().reset()[1] == {"day": 1}
    assert run.make_env(reset_options={"day": 2}).reset()[1] == {"day": 2}
