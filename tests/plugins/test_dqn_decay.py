"""dqn's weight decay on its inputs."""

import numpy as np
import pytest
from gymnasium import spaces

import rlplug
from helpers import Scripted, quick


@pytest.mark.parametrize(
    ("numbers", "given", "decay"), [(16, None, 0.5), (15, None, 0), (16, 0, 0), (2, 2, 2)]
)
def test_the_weights_of_an_idle_input_shrink_by_the_formula(numbers, given, decay):
    env = Scripted(spaces.Box(0, np.float32(np.arange(numbers) > 0)))  # the first number is always 0
    agent = quick("dqn", input_decay=given, learning_rate=0.01, learning_starts=0)
    first, last = (rlplug.train(env=env, agent=agent, steps=n, eval_episodes=0).agent for n in (1, 256))
    expected = first.network.weights()["weight0"][0] * np.exp(-decay * 0.01 * last.updates)
    assert last.network.weights()["weight0"][0] == pytest.approx(expected, rel=1e-5)
