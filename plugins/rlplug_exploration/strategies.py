"""The built-in strategies. Each chooses by a kernel, which serves Python loops and compiled loops alike.

In a kernel, `q`, `mask` and `counts` are (actions,), `options` and `memory` are as long as the strategy declares,
and `rng` is (1,).
"""

import math
from typing import Any, Literal, Self

import numpy as np
from numpy import ndarray
from pydantic import Field, model_validator

from rlplug import Choice, Count, Exploration, Schedule, Task, UnitSchedule
from rlplug.kernels import best_legal, lean, random_legal, uniform


def _linear(start: float, end: float, fraction: float) -> Any:
    return {"start": start, "end": end, "fraction": fraction}


def _normalised(weights: ndarray) -> ndarray:
    return weights / weights.sum()


def _greedy_probabilities(choice: Choice) -> ndarray:
    return _normalised(choice.mask & (choice.q == choice.q[choice.mask].max()))


# The present choice's bonus never fades, and would turn the agent off a long path if it counted as much.
_AHEAD_OVER_PRESENT = 5
_PLAN_AHEAD = "Seek out what is unknown many steps away too, and not only in the present choice."


@lean
def _greedy(
    q: ndarray, mask: ndarray, counts: ndarray, options: ndarray, memory: ndarray, rng: ndarray
) -> int:
    return best_legal(q, mask, rng)


class Greedy(Exploration):
    """This strategy always takes the best action."""

    kernel = _greedy

    def probabilities(self, choice: Choice) -> ndarray:
        return _greedy_probabilities(choice)


@lean
def _epsilon_greedy(
    q: ndarray, mask: ndarray, counts: ndarray, options: ndarray, memory: ndarray, rng: ndarray
) -> int:
    return random_legal(mask, rng) if uniform(rng) < options[0] else best_legal(q, mask, rng)


class EpsilonGreedy(Exploration):
    """This strategy takes a random action with probability ε, and otherwise the best one."""

    class Config(Exploration.Config):
        epsilon: UnitSchedule = Field(_linear(1.0, 0.1, 0.8), description="The chance of a random action.")

    warm_options = {"epsilon": _linear(0.05, 0.02, 0.8)}
    kernel = _epsilon_greedy
    kernel_options = ("epsilon",)
    search_space = {"epsilon": [_linear(1.0, end, share) for end in (0.01, 0.1) for share in (0.1, 0.4, 0.8)]}

    def probabilities(self, choice: Choice) -> ndarray:
        epsilon = self.config.epsilon(choice.step)
        return epsilon * _normalised(choice.mask) + (1 - epsilon) * _greedy_probabilities(choice)

    def logged_exploration(self, step: int, reward_unit: float) -> float:
        return self.config.epsilon(step)


@lean
def _ez_greedy(
    q: ndarray, mask: ndarray, counts: ndarray, options: ndarray, memory: ndarray, rng: ndarray
) -> int:
    epsilon, exponent, longest = options[0], options[1], options[2]
    held, steps_left = int(memory[0]), memory[1]
    if steps_left > 0 and mask[held]:
        memory[1] = steps_left - 1
        return held
    memory[1] = 0
    if uniform(rng) >= epsilon:
        return best_legal(q, mask, rng)
    held = random_legal(mask, rng)
    # The floor of a Pareto draw: the hold lasts n steps or more with probability n ** (1 - exponent).
    duration = math.floor(min((1 - uniform(rng)) ** (1 / (1 - exponent)), longest))
    memory[0], memory[1] = held, duration - 1
    return held


class EzGreedy(Exploration):
    """This strategy is like ε-greedy, but it repeats each random action for a while."""

    class Config(Exploration.Config):
        epsilon: UnitSchedule = Field(_linear(1.0, 0.01, 0.2), description="The chance of starting a hold.")
        exponent: float = Field(2.0, gt=1, description="A hold of n steps has a chance of about n^-exponent.")
        max_duration: Count = Field(100, ge=1, description="The longest hold, in steps.")

    warm_options = {"epsilon": _linear(0.02, 0.01, 0.2)}
    kernel = _ez_greedy
    kernel_options = ("epsilon", "exponent", "max_duration")
    kernel_memory = 2
    search_space = {**EpsilonGreedy.search_space, "exponent": {"low": 1.5, "high": 4.0}}

    def logged_exploration(self, step: int, reward_unit: float) -> float:
        return self.config.epsilon(step)


@lean
def _softmax(
    q: ndarray, mask: ndarray, counts: ndarray, options: ndarray, memory: ndarray, rng: ndarray
) -> int:
    temperature, best = options[0], best_legal(q, mask, rng)
    if temperature == 0:
        return best
    top, total = q[best], 0.0
    for action in range(len(q)):
        if mask[action]:
            total += math.exp((q[action] - top) / temperature)
        q[action] = total
    draw = uniform(rng) * total
    for action in range(len(q)):
        if q[action] > draw:
            return action
    return best


class Softmax(Exploration):
    """This strategy takes each action with a probability that grows with its value."""

    class Config(Exploration.Config):
        temperature: Schedule | None = Field(None, description="In units of Q. Zero is greedy.")
        relative_temperature: Schedule = Field(
            _linear(1.0, 0.01, 0.5),
            description="Without a temperature: one in units of the largest reward so far.",
        )

        @property
        def chosen_temperature(self) -> Schedule:
            return self.temperature or self.relative_temperature

    warm_options = {"relative_temperature": _linear(0.05, 0.01, 0.5)}
    replaces = {"temperature": "relative_temperature"}
    kernel = _softmax
    kernel_options = ("chosen_temperature",)
    search_space = {"relative_temperature": [_linear(start, start / 100, 0.5) for start in (0.1, 1.0, 10.0)]}

    def __init__(self, task: Task, config: Config) -> None:
        super().__init__(task, config)
        self.sees_relative_q = config.temperature is None

    def probabilities(self, choice: Choice) -> ndarray:
        if (temperature := self.config.chosen_temperature(choice.step)) == 0:
            return _greedy_probabilities(choice)
        q = np.where(choice.mask, choice.q, -np.inf)
        return _normalised(np.exp((q - q.max()) / temperature))

    def logged_exploration(self, step: int, reward_unit: float) -> float:
        return self.config.chosen_temperature(step) * reward_unit


class Optimistic(EpsilonGreedy):
    """This strategy is greedy on values that start high."""

    class Config(EpsilonGreedy.Config):
        epsilon: UnitSchedule = Field(_linear(0, 0, 1), description="The chance of a random action.")
        initial_value: float | Literal["ahead"] | None = Field(
            None,
            description="Q of an untried action, or ahead to leave it to planning ahead. By default the highest value "
            "that the model's rewards allow. Without a model it is ahead, or without planning 1 / (1 - gamma).",
        )
        plan_ahead: bool = Field(True, description=_PLAN_AHEAD)
        weight: Schedule = Field(
            _linear(0.2, 0.0, 1.0), description="Of the bonuses ahead, in units of the largest reward so far."
        )

        when_not_stored = {"plan_ahead": False}

        @model_validator(mode="before")
        @classmethod
        def _null_is_left_out(cls, given: Any) -> Any:
            if isinstance(given, dict) and given.get("initial_value") is None:
                return {name: value for name, value in given.items() if name != "initial_value"}
            return given

        @model_validator(mode="after")
        def _ahead_needs_planning(self) -> Self:
            if self.initial_value == "ahead" and not self.plan_ahead:
                raise ValueError("initial_value: ahead needs plan_ahead")
            return self

    warm_options = {}
    search_space = {"epsilon": [0.0, 0.01, 0.1, _linear(0.3, 0.05, 1.0)]}

    def __init__(self, task: Task, config: Config) -> None:
        super().__init__(task, config)
        self.sees_relative_q = config.plan_ahead

    @classmethod
    def default_options(cls, task: Task, config: Config) -> dict[str, Any]:
        return {"initial_value": _initial_value(task, config)}

    def initial_q(self) -> float | None:
        value = _initial_value(self.task, self.config)
        return None if value == "ahead" else value

    def bonus_weight(self) -> Schedule | None:
        return self.config.weight if self.config.plan_ahead else None

    def logged_exploration(self, step: int, reward_unit: float) -> float:
        has_epsilon = self.config.epsilon.start or self.config.epsilon.end
        if has_epsilon or not self.config.plan_ahead:
            return self.config.epsilon(step)
        return self.config.weight(step) * reward_unit


def _initial_value(task: Task, config: Optimistic.Config) -> float | Literal["ahead"]:
    if config.initial_value is not None:
        return config.initial_value
    if task.value_bound is not None:
        return task.value_bound
    return "ahead" if config.plan_ahead else 1 / max(1 - task.gamma, 1e-3)


@lean
def _ucb(q: ndarray, mask: ndarray, counts: ndarray, options: ndarray, memory: ndarray, rng: ndarray) -> int:
    k, logarithmic = options[0], options[1]
    visits = 0.0
    for action in range(len(q)):
        visits += counts[action]
    if logarithmic:
        visits = math.log(max(visits, 1.0))
    for action in range(len(q)):
        q[action] = q[action] + k * math.sqrt(visits / counts[action]) if counts[action] else math.inf
    return best_legal(q, mask, rng)


class Ucb(Exploration):
    """This strategy takes the best action after adding a bonus for those that were seldom tried."""

    class Config(Exploration.Config):
        k: Schedule | None = Field(None, description="The weight of the bonus, in units of Q.")
        relative_k: Schedule = Field(
            _linear(0.04, 0.0, 1.0),
            description="Without k: the weight in units of the largest reward so far.",
        )
        bonus: Literal["plain", "log"] = Field(
            "plain", description="plain is sqrt(N[s] / N[s,a]), and log is sqrt(ln N[s] / N[s,a])."
        )
        plan_ahead: bool = Field(True, description=_PLAN_AHEAD)

        when_not_stored = {"plan_ahead": False}

        @property
        def chosen_k(self) -> Schedule:
            return self.k or self.relative_k

        @property
        def logarithmic(self) -> float:
            return float(self.bonus == "log")

    needs_counts = True
    replaces = {"k": "relative_k"}
    kernel = _ucb
    kernel_options = ("chosen_k", "logarithmic")
    search_space = {"relative_k": {"low": 0.003, "high": 1.0, "log": True}, "bonus": ["plain", "log"]}

    def __init__(self, task: Task, config: Config) -> None:
        super().__init__(task, config)
        self.sees_relative_q = config.k is None

    def bonus_weight(self) -> Schedule | None:
        if not self.config.plan_ahead:
            return None
        k = self.config.chosen_k
        return k.model_copy(
            update={"start": _AHEAD_OVER_PRESENT * k.start, "end": _AHEAD_OVER_PRESENT * k.end}
        )

    def logged_exploration(self, step: int, reward_unit: float) -> float:
        return self.config.chosen_k(step) * reward_unit
