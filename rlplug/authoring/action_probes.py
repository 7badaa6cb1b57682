"""One-step environments in which the best continuous or factored action is known."""

from typing import Any

import numpy as np
from gymnasium import Env, spaces


class Aim(Env[Any, Any]):
    """Two states, each with an action of its own to hit. A miss costs the more, the wider it is."""

    best: list[np.ndarray]
    tolerance: Any
    """The miss in each part that still counts as a hit."""
    suspicion: str

    def __init__(self) -> None:
        self.observation_space, self._state = spaces.Discrete(2), 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        self._state = int(self.np_random.integers(2))
        return self._state, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self._state, self.pay(self.misses(self._state, action)), True, False, {}

    def misses(self, state: int, action: Any) -> np.ndarray:
        """How far each part is off, in tolerances."""
        return np.abs(action - self.best[state]) / self.tolerance

    def pay(self, misses: np.ndarray) -> float:
        return -float(misses.sum()) / 8


class Amounts(Aim):
    """Two numbers, in ranges that are unlike each other and unlike -1 to 1."""

    best = [np.array([20, 0.02]), np.array([24, 0.0])]
    tolerance = np.array([1, 0.005])
    suspicion = "the numbers are not scaled to their bounds, or the policy's gradient has a fault"

    def __init__(self) -> None:
        super().__init__()
        self.action_space = spaces.Box(np.array([18, -0.01], np.float32), np.array([26, 0.03], np.float32))


class Entries(Aim):
    """Two choices of different sizes, which do not count from zero."""

    best = [np.array([1, 1]), np.array([2, -1])]
    tolerance = 0.5
    suspicion = "the entries are mixed up, or their starts are left out"

    def __init__(self) -> None:
        super().__init__()
        self.action_space = spaces.MultiDiscrete([2, 3], start=[1, -1])

    def pay(self, misses: np.ndarray) -> float:
        return float((misses == 0).mean())
