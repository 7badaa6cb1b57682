"""A policy that waits at its target is not stuck, even where a simulator's faults cut some episodes short."""

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

import rlplug


class Parking(gymnasium.Env):
    """Each step costs the distance from a point between two places. One step in 500 is a fault."""

    observation_space, action_space = Discrete(9), Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = int(self.np_random.integers(9))
        return self.place, {}

    def step(self, action):
        self.place = int(np.clip(self.place + action - 1, 0, 8))
        return self.place, -abs(self.place - 4.3), False, self.np_random.random() < 0.002, {}


def test_waiting_at_the_best_place_is_no_loop(clock):
    env = {"name": Parking, "max_episode_steps": 40}
    run = rlplug.train(env=env, agent="tabular-q", gamma=0.8, steps=20_000, eval_episodes=10, seed=2)
    assert [run.agent.act(place) for place in range(9)] == [2, 2, 2, 2, 1, 0, 0, 0, 0]
    assert run.evaluate().lengths == [40] * 10 and run.summary["findings"] == []
