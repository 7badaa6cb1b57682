"""Environments of the kind that people bring: they read data, keep state, are noisy or never end."""

import gymnasium
import numpy as np
from gymnasium import spaces


class OneStep(gymnasium.Env):
    """Each episode is one choice between two actions, for which `pay` gives the reward."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, float(self.pay(action)), True, False, {}


class Days(OneStep):
    """Each reset moves on to the next day, or to the one that its options name. A day pays its number."""

    def __init__(self, first=0, continuous=False, per_action=0):
        self.next_day, self.per_action = first, per_action
        if continuous:
            self.action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.day = (options or {}).get("day", self.next_day)
        self.next_day = (self.next_day + 1) % 365
        return super().reset(seed=seed)

    def pay(self, action):
        return self.day + self.per_action * np.sum(action)


class Noise(OneStep):
    """Action 1 is worth `edge`, and action 0 nothing. Both get a standard normal on top."""

    def __init__(self, edge=0.0):
        self.edge = edge

    def pay(self, action):
        return self.edge * action + self.np_random.normal()


class Gamble(OneStep):
    """Action 0 pays 1. Action 1 pays `prize` with the given chance."""

    def __init__(self, prize=400.0, chance=0.005):
        self.prize, self.chance = prize, chance

    def pay(self, action):
        return self.prize * (self.np_random.random() < self.chance) if action else 1


class Long(OneStep):
    """Action 1 pays 1 a step. Episodes end after `length` steps, or never, and no limit is registered."""

    def __init__(self, length=None):
        self.length = length

    def reset(self, **arguments):
        self.age = 0
        return super().reset(**arguments)

    def step(self, action):
        self.age += 1
        return 0, float(action), self.age == self.length, False, {}


class Curriculum(gymnasium.Env):
    """The level rises every `period` episodes, which last from 3 to 7 steps. The level is the best action."""

    observation_space, action_space = spaces.Box(0, 10, (2,)), spaces.Discrete(3)

    def __init__(self, period=40):
        self.period, self.episodes, self.level = period, 0, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episodes += 1
        self.level, self.left = self.episodes // self.period, int(self.np_random.integers(3, 8))
        return self.observe(), {}

    def observe(self):
        return np.array([self.level % 3, self.left], np.float32)

    def step(self, action):
        self.left -= 1
        reward = self.level + (action == self.level % 3) + 0.1 * self.np_random.random()
        return self.observe(), reward, self.left == 0, False, {}


def zero(obs, mask):
    return 0


def one(obs, mask):
    return 1


gymnasium.register("Days-v0", Days)
