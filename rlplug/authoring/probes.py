"""Tiny environments whose right answers are known, and which each common bug gets wrong."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Env, spaces

from rlplug.contracts.model_env import ModelEnv

GAMMA = 0.5
GOES_ON, TERMINATED, TRUNCATED = range(3)

# For each state and action: the next state, the reward, and how the episode goes on.
_TABLE: dict[str, list[tuple[str, float, int]]] = {
    "left pays": [("left pays", 1, TERMINATED), ("left pays", 0, TERMINATED)],
    "right pays": [("right pays", 0, TERMINATED), ("right pays", 1, TERMINATED)],
    "worth 2": [("worth 2", 2, TERMINATED)] * 2,
    "worth waiting": [("worth waiting", 0.5, TERMINATED), ("worth 2", 0, GOES_ON)],
    "not worth waiting": [("not worth waiting", 1.5, TERMINATED), ("worth 2", 0, GOES_ON)],
    "cut off": [("cut off", 0.5, TERMINATED), ("worth 2", 0, TRUNCATED)],
    "ends": [("ends", 0.5, TERMINATED), ("worth 2", 0, TERMINATED)],
    "before the mask": [("before the mask", -0.5, TERMINATED), ("masked", 0, GOES_ON)],
    "masked": [("masked", 0, TERMINATED), ("masked", -2, TERMINATED)],
}
STATES = list(_TABLE)


@dataclass(frozen=True)
class Question:
    """One thing that an agent must get right, and the likely bug if it does not."""

    answers: dict[str, int]
    """The best action in each of some states."""
    suspicion: str


QUESTIONS = {
    "learns from reward": Question(
        {"left pays": 0, "right pays": 1}, "the update ignores the reward, the action or the state"
    ),
    "looks ahead": Question({"worth waiting": 1}, "the target leaves out the next state's value"),
    "discounts": Question({"not worth waiting": 0}, "config.gamma is not applied"),
    "bootstraps after truncation": Question({"cut off": 1}, "truncated is treated like terminated"),
    "stops at termination": Question(
        {"ends": 0}, "the target adds the next state's value although terminated is set"
    ),
    "masks in targets": Question(
        {"before the mask": 0}, "the target's maximum includes actions that next_mask rules out"
    ),
}


class Probe(Env[Any, Any]):
    """Every question at once. With continuous actions, a positive one stands for action 1."""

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
    """For an agent that needs a model."""

    def __init__(self) -> None:
        self.observation_space, self.action_space = spaces.Discrete(len(STATES)), spaces.Discrete(2)

    def starts(self) -> list[tuple[float, int]]:
        return [(1 / len(STATES), state) for state in range(len(STATES))]

    def outcomes(self, state: int, action: int) -> list[Any]:
        return [(0.8, min(state + action, len(STATES) - 1), 0.0, False), (0.2, state, float(state), True)]
