"""Where there are no masks, every episode's policy takes the observation alone."""

import gymnasium
import numpy as np
import pytest

import rlplug


@pytest.mark.parametrize(("name", "options"), [("random", {}), ("sb3-dqn", {"exploration": "softmax"})])
def test_an_agents_policies_need_no_mask(name, options):
    agent = rlplug.make_agent(name, gymnasium.make("FrozenLake-v1"), steps=100, **options)
    for policy in (agent.policy, agent.sampling_policy):
        assert policy(np.random.default_rng(0))(0) in range(4)


def test_nor_do_those_of_an_sb3_model():
    from stable_baselines3 import DQN

    from rlplug_sb3 import from_sb3

    agent = from_sb3(DQN("MlpPolicy", "FrozenLake-v1", buffer_size=1))
    assert agent.sampling_policy(np.random.default_rng(0))(0) in range(4)
