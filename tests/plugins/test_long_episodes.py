"""The discount that `ppo` and `sac` take where none is given, and the length of `sac`'s returns."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

import rlplug


class Falling(gymnasium.Env):
    """Pays 1 at each step, and terminates once, at its step `at`."""

    observation_space = action_space = Box(-1, 1, (1,))

    def __init__(self, at: int = 10**6):
        self.at, self.taken = at, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.taken += 1
        return np.zeros(1, np.float32), 1.0, self.taken == self.at, False, {}


def falling(limit=1000, **options):
    return {"name": Falling, "max_episode_steps": limit, **options}


@pytest.mark.parametrize(
    ("agent", "settings", "discounts"),
    [
        ("ppo", {}, (0.99, 0.995)),
        ("sac", {}, (0.99, 0.995)),
        ("sac", {"env": falling(999)}, (None, 0.99)),
        ("sac", {"gamma": 0.99}, (None, 0.99)),
        ({"name": "ppo", "gamma": 0.999}, {}, (None, 0.999)),
        ("ppo", {"env": {"name": "FrozenLake-v1", "max_episode_steps": 1000}}, (None, 0.99)),
    ],
)
def test_only_a_discount_that_is_left_out_rises_for_long_episodes(agent, settings, discounts):
    built = rlplug.make_agent(agent, **{"env": falling()} | settings)
    assert (built.config.first_gamma, built.config.gamma, built.task.gamma) == (*discounts, 0.99)


def test_a_comparison_has_the_same_defaults():
    found = rlplug.compare(envs=[falling()], agents="ppo", steps=40, seeds=1, eval_episodes=1, workers=0)
    assert (found.runs[0].config["gamma"], found.runs[0].config["agent"]["gamma"]) == (0.99, 0.995)


@pytest.mark.parametrize(("at", "gamma", "n_steps"), [(10**6, 0.99, 1), (30, 0.995, 3)])
def test_targets_look_further_once_an_episode_has_terminated(at, gamma, n_steps):
    def trained(agent):
        """Past the termination, only the checkpoint knows of it."""
        env = falling(at=at)
        rlplug.train(env=env, agent=agent, steps=60, eval_episodes=0, diagnose=False, out=agent["name"])
        run = rlplug.resume(agent["name"], steps=100, env=env)
        assert any("discount rose to 0.995" in note for note in run.summary["notes"]) == (gamma == 0.995)
        return run.agent

    batch = trained({"name": "sac", "buffer_size": 20, "net_arch": [8]}).next_batch()
    assert batch.reward.max() == pytest.approx(sum(gamma**step for step in range(n_steps)))
    assert batch.discount.min() == pytest.approx(gamma**n_steps)
    ppo = trained({"name": "ppo", "n_steps": 16, "net_arch": [8]})
    assert ppo.rollout.take().discount == pytest.approx([gamma] * 4)
