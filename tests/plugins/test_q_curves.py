"""What dqn and tabular-q log."""

import numpy as np
import pytest
from gymnasium import spaces

import rlplug
from helpers import Scripted, quick


def last_logged(agent, strategy, script, steps=4000):
    env = Scripted(spaces.Discrete(1), length=1, script=script)
    run = rlplug.train(env=env, agent=agent, exploration=strategy, steps=steps, eval_episodes=0)
    return [row for row in run.metrics if row["value"] is not None][-1]


@pytest.mark.parametrize(
    ("agent", "loss"),
    [
        ("tabular-q", 100),
        (quick("dqn", batch_size=256), 100 / 200),  # in typical rewards, whose mean square above 40 is 200
        (quick("dqn", batch_size=256, loss="huber"), 50 / 200),
    ],
)
def test_the_curves_have_their_values_on_paper(agent, loss):
    pay = lambda env, action: {"reward": 40.0 + 20 * env.np_random.integers(2)}  # noqa: E731
    row = last_logged(agent, {"name": "epsilon-greedy", "epsilon": 0.4}, pay)
    assert row["value"] == pytest.approx(50, abs=1.5)
    assert row["loss"] == pytest.approx(loss, rel=0.1)
    assert row["exploration"] == 0.4
    assert row["entropy"] == pytest.approx(-0.8 * np.log(0.8) - 0.2 * np.log(0.2))


def test_a_relative_temperature_is_logged_in_the_environments_unit():
    strategy = {"name": "softmax", "relative_temperature": 0.5}
    row = last_logged("tabular-q", strategy, lambda env, action: {"reward": 30.0 * action}, steps=200)
    chances = np.exp([0, 2]) / np.exp([0, 2]).sum()
    assert (row["exploration"], row["entropy"]) == pytest.approx((15, -chances @ np.log(chances)))
