"""A seeded generator of small problems whose optimum is known exactly.

A problem has two to four steps, with a few hidden states and choices at each. It varies what should not matter to
an agent: the units and offsets of rewards, readings and actions, the form of the observation, and how an episode
ends. Some have harsh penalties beside the best choice, and some a rare large reward that depends on the choice.
"""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

FORMS = ("discrete", "vector", "heavy-tailed", "table", "cube")
PENALTY, NOISE, PROBES = -10.0, 0.05, 10


class RandomProblem(gymnasium.Env):
    """The problem with this `number`. With `continuous`, each choice is a range of a Box's first dimension."""

    def __init__(self, number: int, continuous: bool = False) -> None:
        rng = np.random.default_rng(number)
        self.horizon, self.width = int(rng.integers(2, 5)), int(rng.integers(2, 4))
        self.n_choices = int(rng.integers(2, 4 if continuous else 5))
        self.form = FORMS[number % len(FORMS)]
        self._draw_rewards(rng)
        self._draw_observations(rng)
        self._draw_actions(rng, continuous)

    def _draw_rewards(self, rng: np.random.Generator) -> None:
        shape = self.horizon, self.width, self.n_choices
        self.moves = rng.dirichlet(np.full(self.width, 0.2), shape)
        self.mild = rng.uniform(0, 1, shape)
        # A rare reward's mean is as large as the ordinary ones together.
        self.rare, self.chance = np.zeros(shape), rng.uniform(0.01, 0.05)
        self.has_rare, self.has_penalties = rng.random(2) < (0.3, 0.4)
        if self.has_rare:
            self.rare[0, :, rng.integers(self.n_choices)] = rng.choice([-2, 2])
        self.rewards = self.mild.copy()
        if self.has_penalties:
            harsh = rng.random(shape[:2]) < 0.5

            def punish_all_but_the_best(step: int, state: int, q: np.ndarray) -> float:
                self.rewards[step, state, harsh[step, state] & (q < q.max())] = PENALTY
                return q.max()

            self._value(self.mild, punish_all_but_the_best)
        self.scale = 10 ** rng.uniform(-3, 3)
        self.offset = rng.choice([-1, 0, 0, 1]) * 10 ** rng.uniform(0, 3)
        self.terminates = bool(rng.random() < 0.7)

    def _draw_observations(self, rng: np.random.Generator) -> None:
        n_states = self.horizon * self.width
        if self.form == "discrete":
            self.labels = rng.permutation(n_states) + (start := int(rng.integers(-3, 3)))
            self.observation_space = spaces.Discrete(n_states, start=start)
            return
        shapes = {"table": rng.integers(3, 9, 2), "cube": rng.integers(2, 6, 3)}
        shape = tuple(shapes.get(self.form, rng.integers(4, 9, 1)))
        self.prototypes = rng.uniform(-2, 2, (n_states, *shape))
        if self.form in shapes:  # minutes or prices, in one unit
            self.unit, self.zero = 10 ** rng.uniform(1, 2), rng.uniform(3, 10)
            dtype = rng.choice([np.float32, np.int64])
            self.observation_space = spaces.Box(0, int(2 * self.zero * self.unit), shape, dtype)
        else:
            self.unit = 10 ** rng.uniform(-3, 3, shape)
            self.zero = rng.choice([-1, 0, 1], shape) * 10 ** rng.uniform(0, 3, shape)
            self.observation_space = spaces.Box(-np.inf, np.inf, shape, np.float32)

    def _draw_actions(self, rng: np.random.Generator, continuous: bool) -> None:
        self.action_space: Any = spaces.Discrete(self.n_choices)
        if continuous:  # any further dimension has a best setting in each state
            size = int(rng.integers(1, 3))
            half = (10 ** rng.uniform(-1, 2, size)).astype(np.float32)
            middle = half * rng.choice([0, 1, 5], size).astype(np.float32)
            self.action_space = spaces.Box(middle - half, middle + half)
            self.settings = rng.uniform(0.1, 0.9, (self.horizon, self.width, size - 1))

    def observation(self, step: int, state: int, rng: np.random.Generator) -> Any:
        index = step * self.width + state
        if self.form == "discrete":
            return int(self.labels[index])
        readings = self.prototypes[index] + NOISE * rng.standard_normal(self.prototypes.shape[1:])
        if self.form == "heavy-tailed":
            readings = np.sinh(3 * readings) * np.where(rng.random(readings.shape) < 0.02, 1000, 1)
        return ((readings + self.zero) * self.unit).astype(self.observation_space.dtype)

    def choice_and_cost(self, step: int, state: int, action: Any) -> tuple[int, float]:
        space = self.action_space
        if isinstance(space, spaces.Discrete):
            return int(action), 0.0
        shares = (action - space.low) / (space.high - space.low)
        cost = ((shares[1:] - self.settings[step, state]) ** 2).sum()
        return min(int(shares[0] * self.n_choices), self.n_choices - 1), float(cost)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.t, self.state = 0, int(self.np_random.integers(self.width))
        return self.observation(0, self.state, self.np_random), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        rng = self.np_random
        choice, cost = self.choice_and_cost(self.t, self.state, action)
        at = self.t, self.state, choice
        reward = self.rewards[at] - cost + (self.rare[at] / self.chance if rng.random() < self.chance else 0)
        self.t = (self.t + 1) % self.horizon
        over = self.t == 0
        # A truncated episode's last observation is the start of another round.
        place = self.moves[at].cumsum().searchsorted(rng.random()) if not over else rng.integers(self.width)
        self.state = min(int(place), self.width - 1)
        ends = over and self.terminates, over and not self.terminates
        return self.observation(self.t, self.state, rng), (reward + self.offset) * self.scale, *ends, {}

    def _value(self, rewards: np.ndarray, of_state: Callable[[int, int, np.ndarray], float]) -> float:
        """Return an episode's expected return by backward induction, without the scale and the offset."""
        values = np.zeros(self.width)
        for step in reversed(range(self.horizon)):
            q = rewards[step] + self.rare[step] + self.moves[step] @ values
            values = np.array([of_state(step, state, q[state]) for state in range(self.width)])
        return float(values.mean())

    def score(self, policy: Callable[[Any], Any]) -> float:
        """Return a policy's value, where 1 is the optimum and 0 is random play that is spared the penalties.

        With the penalties in the baseline, avoiding them would be enough for 90%.
        """
        rng = np.random.default_rng(0)

        def played(step: int, state: int, q: np.ndarray) -> float:
            actions = [policy(self.observation(step, state, rng)) for _ in range(PROBES)]
            outcomes = [self.choice_and_cost(step, state, action) for action in actions]
            return float(np.mean([q[choice] - cost for choice, cost in outcomes]))

        best = self._value(self.rewards, lambda step, state, q: q.max())
        random = self._value(self.mild, lambda step, state, q: q.mean())
        return (self._value(self.rewards, played) - random) / (best - random)

    def traits(self) -> list[str]:
        flags = {
            "rare rewards": self.has_rare,
            "penalties": self.has_penalties,
            "offset of 10 or more": abs(self.offset) >= 10,
            "truncated": not self.terminates,
        }
        return [self.form, *(name for name, holds in flags.items() if holds)]
