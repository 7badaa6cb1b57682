from gymnasium import spaces

import rlplug
from helpers import Scripted


def test_a_policy_that_never_crashes_is_not_held_against_episodes_that_did():
    def motor(env, crashes):
        return {"reward": -5.0 if crashes else -0.01, "terminated": bool(crashes)}

    run = rlplug.train(
        env=Scripted(spaces.Discrete(1), script=motor),
        agent="tabular-q",
        exploration="epsilon-greedy",
        steps=500,
        eval_episodes=1,
    )
    assert run.summary["capped"] == 1 and run.summary["mean_return"] < 100 * run.summary["training_return"]
    assert run.findings == []
