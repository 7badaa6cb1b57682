"""Each copy of the environment explores by a strategy of its own, however the agent asks for its actions."""

import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

import rlplug
from rlplug_dqn.agent import Dqn


class Passing(Dqn):
    def explore(self, obs, mask=None):
        return super().explore(obs, mask)


class PassingBatches(Passing):
    def explore_batch(self, observations, masks):
        return super().explore_batch(observations, masks)


def test_overriding_explore_leaves_each_environment_its_own_held_action():
    def actions(agent):
        options = {"name": agent, "n_envs": 3, "learning_starts": 10**6}
        run = rlplug.train(env=CartPoleEnv, agent=options, steps=300, eval_episodes=0, diagnose=False)
        return run.agent.replay.columns.action[:300]

    plain = actions(Dqn)
    assert 0.2 < plain.mean() < 0.8
    assert np.array_equal(actions(Passing), plain) and np.array_equal(actions(PassingBatches), plain)
