"""Defines probe environments: tiny problems whose optimal policy is known, and which common bugs get wrong."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Env, spaces

from rlplug.contracts.model_env import ModelEnv

GAMMA = 0.5
CONTINUES, TERMINATED, TRUNCATED = range(3)

# For each state and action: the next state, the reward, and how the episode goes on.
_TABLE: dict[str, list[tuple[str, float, int]]] = {
    "left pays": [("left pays", 1, TERMINATED), ("left pays", 0, TERMINATED)],
    "right pays": [("right pays", 0, TERMINATED), ("right pays", 1, TERMINATED)],
    "worth 2": [("worth 2", 2, TERMINATED)] * 2,
    "worth waiting": [("worth waiting", 0.5, TERMINATED), ("worth 2", 0, CONTINUES)],
    "not worth waiting": [("not worth waiting", 1.5, TERMINATED), ("worth 2", 0, CONTINUES)],
    "cut off": [("cut off", 0.5, TERMINATED), ("worth 2", 0, TRUNCATED)],
    "ends": [("ends", 0.5, TERMINATED), ("worth 2", 0, TERMINATED)],
    "before the mask": [("before the mask", -0.5, TERMINATED), ("masked", 0, CONTINUES)],
    "masked": [("masked", 0, TERMINATED), ("masked", -2, TERMINATED)],
}
STATES = list(_TABLE)


@dataclass(frozen=True)
class Expectation:
    """An expectation gives the optimal action in some states, and the likely bug of an agent that misses it."""

    best_actions: dict[str, int]
    likely_cause: str


EXPECTATIONS = {
    "learns from reward": Expectation(
        {"left pays": 0, "right pays": 1}, "the update ignores the reward, the action or the state"
    ),
    "looks ahead": Expectation({"worth waiting": 1}, "the target leaves out the next state's value"),
    "discounts": Expectation({"not worth waiting": 0}, "config.gamma is not applied"),
    "bootstraps after truncation": Expectation({"cut off": 1}, "truncated is treated like terminated"),
    "stops at termination": Expectation(
        {"ends": 0}, "the target adds the next state's value although terminated is set"
    ),
    "masks in targets": Expectation(
        {"before the mask": 0}, "the target's maximum includes actions that next_mask rules out"
    ),
}


class Probe(Env[Any, Any]):
    """This holds the states of every expectation. A positive continuous action stands for action 1."""

    def __init__(self, continuous: bool = False, masked: bool = False) -> None:
        self.observation_space = spaces.Discrete(len(STATES))
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)
        self._masked, self._state = masked, STATES[0]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        self._state = STATES[self.np_random.integers(len(STATES))]
        return STATES.index(self._state), self.info(self._state)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._state, reward, end = _TABLE[self._state][as_index(action)]
        return STATES.index(self._state), reward, end == TERMINATED, end == TRUNCATED, self.info(self._state)

    def info(self, state: str) -> dict[str, Any]:
        return {"action_mask": np.array([state != "masked", True])} if self._masked else {}


def as_index(action: Any) -> int:
    return int(np.ravel(action)[0] > 0)


class Corridor(ModelEnv):
    """This is the probe for an agent that needs an exact model."""

    def __init__(self) -> None:
        self.observation_space, self.action_space = spaces.Discrete(len(STATES)), spaces.Discrete(2)

    def starts(self) -> list[tuple[float, int]]:
        return [(1 / len(STATES), state) for state in range(len(STATES))]

    def outcomes(self, state: int, action: int) -> list[Any]:
        return [(0.8, min(state + action, len(STATES) - 1), 0.0, False), (0.2, state, float(state), True)]


class ActionProbe(Env[Any, Any]):
    """In this one-step task, each of two states has a target action, and the reward falls with the error."""

    targets: list[np.ndarray]
    tolerance: Any
    """An error up to this, in each dimension, still counts as a hit."""
    likely_cause: str
    observation_space = spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        self._state = int(self.np_random.integers(2))
        return self._state, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self._state, self.reward(self.errors(self._state, action)), True, False, {}

    def errors(self, state: int, action: Any) -> np.ndarray:
        """Return each dimension's distance from the target, in tolerances."""
        return np.abs(action - self.targets[state]) / self.tolerance

    def reward(self, errors: np.ndarray) -> float:
        return -float(errors.sum()) / 8


class BoxProbe(ActionProbe):
    """Its two continuous dimensions have ranges that are unlike each other and unlike -1 to 1."""

    targets = [np.array([20, 0.02]), np.array([24, 0.0])]
    tolerance = np.array([1, 0.005])
    likely_cause = "actions are not scaled to their bounds, or the policy's gradient is wrong"

    def __init__(self) -> None:
        self.action_space = spaces.Box(np.array([18, -0.01], np.float32), np.array([26, 0.03], np.float32))


class MultiDiscreteProbe(ActionProbe):
    """Its two discrete dimensions have different sizes, and do not count from zero."""

    targets = [np.array([1, 1]), np.array([2, -1])]
    tolerance = 0.5
    likely_cause = "the dimensions are mixed up, or their starts are left out"

    def __init__(self) -> None:
        self.action_space = spaces.MultiDiscrete([2, 3], start=[1, -1])

    def reward(self, errors: np.ndarray) -> float:
        return float((errors == 0).mean())
