"""Two problems in which the observation is a set and the action picks a row, each with its usual rule."""

import gymnasium
import numpy as np
from gymnasium import spaces

import rlplug


class Tardiness(gymnasium.Env):
    """One machine works through jobs. Each job costs its weight for every hour that it ends after its due time.

    A waiting job's row has its hours of work, the hours until it is due, and its weight. The jobs are drawn as
    by Potts and Van Wassenhove, with a tardiness factor and a range of due times that differ between episodes.
    """

    def __init__(self, jobs=20):
        self.size = jobs
        self.observation_space = spaces.Sequence(spaces.Box(-np.inf, np.inf, (3,)), stack=True)
        self.action_space = spaces.Discrete(jobs)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = self.np_random
        hours, weights = rng.uniform(0.1, 2, self.size), rng.integers(1, 11, self.size)
        tardiness, spread = rng.uniform(0.2, 0.8), rng.uniform(0.2, 1)
        due = hours.sum() * (1 - tardiness + spread * rng.uniform(-0.5, 0.5, self.size))
        self.jobs = np.column_stack([hours, due.clip(0), weights]).astype(np.float32)
        return self.jobs.copy(), {}

    def step(self, action):
        waiting, hours = self.jobs, self.jobs[action, 0]
        waiting[:, 1] -= hours
        # Every late job is charged as the hours pass, so that a choice's cost shows at once.
        cost = waiting[:, 2] @ np.minimum(np.maximum(-waiting[:, 1], 0), hours)
        self.jobs = np.concatenate([waiting[:action], waiting[action + 1 :]])
        return self.jobs.copy(), -float(cost), len(self.jobs) == 0, False, {}


def atc(obs, mask):
    """Pick the job with the highest apparent tardiness cost, with the usual look-ahead of 2."""
    hours, until_due, weights = obs.T
    slack = np.maximum(until_due - hours, 0)
    return int(np.argmax(np.log(weights / hours) - slack / (2 * hours.mean())))


class Tour(gymnasium.Env):
    """Visit random cities in the unit square and come home, by the shortest way.

    An unvisited city's row has its offset from here, its distance from here, and its distance from home.
    """

    def __init__(self, cities=20):
        self.size = cities
        row = spaces.Box(-2, 2, (4,))
        self.observation_space = spaces.Dict(
            cities=spaces.Sequence(row, stack=True), home=spaces.Box(-1, 1, (2,))
        )
        self.action_space = spaces.Discrete(cities - 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        places = self.np_random.random((self.size, 2), np.float32)
        self.home, self.here, self.left = places[0], places[0], places[1:]
        return self.observe(), {}

    def observe(self):
        offsets = self.left - self.here
        rows = np.column_stack([offsets, np.hypot(*offsets.T), np.hypot(*(self.left - self.home).T)])
        return {"cities": rows, "home": self.home - self.here}

    def step(self, action):
        length = np.hypot(*(self.left[action] - self.here))
        self.here, self.left = (
            self.left[action],
            np.concatenate([self.left[:action], self.left[action + 1 :]]),
        )
        if len(self.left) == 0:
            length += np.hypot(*(self.home - self.here))
        return self.observe(), -float(length), len(self.left) == 0, False, {}


def nearest(obs, mask):
    """Go to the nearest city."""
    return int(obs["cities"][:, 2].argmin())


gymnasium.register("Tardiness-v0", Tardiness)
gymnasium.register("Tour-v0", Tour)
rlplug.register("agent", "atc", atc)
rlplug.register("agent", "nearest", nearest)
