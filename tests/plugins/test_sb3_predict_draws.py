"""`as_sb3` draws its actions where SB3's `predict` would."""

import numpy as np
import pytest

import rlplug
from rlplug_sb3 import as_sb3


def test_predict_draws_from_the_policy_unless_it_is_deterministic():
    agent = rlplug.make_agent({"name": "ppo", "log_std_init": -2}, "Pendulum-v1")
    model, batch = as_sb3(agent), np.tile(np.float32([1, 0, 0]), (1000, 1))
    assert (model.predict(batch[:5])[0] == agent.act(batch[0])).all()
    drawn = model.predict(batch, deterministic=False)[0]
    assert drawn.std() == pytest.approx(2 * np.exp(-2), rel=0.1)  # the torque's range is -2 to 2
