import pytest

import rlplug
from helpers import Scripted, quick


def test_an_off_policy_agent_normalizes_rewards_beside_a_discrete_observation():
    env = lambda: Scripted(script=lambda env, action: {"obs": env.age % 3, "reward": 100.0 * action})  # noqa: E731
    agent = rlplug.train(env=env, agent=quick("sb3-dqn", normalize=True), steps=64, eval_episodes=0).agent
    assert agent.model.replay_buffer.next_observations[:6].ravel().tolist() == [1, 2, 0, 1, 2, 1]
    scale = agent.model.get_vec_normalize_env().ret_rms.var ** 0.5
    assert scale > 10 and agent.value_estimate(0, None) == pytest.approx(scale * agent.q_values(0).max())
