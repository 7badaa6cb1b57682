"""Each strategy's options. The rules themselves are in `rules`."""

from typing import Any, Literal

import numpy as np
from pydantic import Field

from rlplug import Choice, Count, Exploration, Schedule, UnitSchedule
from rlplug_exploration import rules


def _ramp(start: float, end: float, fraction: float) -> Any:
    return {"start": start, "end": end, "fraction": fraction}


def _shared(flags: np.ndarray) -> np.ndarray:
    return flags / flags.sum()


def _best(choice: Choice) -> np.ndarray:
    return _shared(choice.mask & (choice.q == choice.q[choice.mask].max()))


class Greedy(Exploration):
    """Always the best action."""

    kernel = rules.greedy

    def probabilities(self, choice: Choice) -> np.ndarray:
        return _best(choice)


class EpsilonGreedy(Exploration):
    """A random action with probability ε, else the best."""

    class Config(Exploration.Config):
        epsilon: UnitSchedule = Field(_ramp(1.0, 0.1, 0.8), description="The chance of a random action.")

    kernel = rules.epsilon_greedy
    kernel_options = ("epsilon",)
    search_space = {"epsilon": [_ramp(1.0, end, share) for end in (0.01, 0.1) for share in (0.1, 0.4, 0.8)]}

    def probabilities(self, choice: Choice) -> np.ndarray:
        epsilon = self.config.epsilon(choice.step)
        return epsilon * _shared(choice.mask) + (1 - epsilon) * _best(choice)


class EzGreedy(Exploration):
    """Like ε-greedy, but a random action is held for a while."""

    class Config(Exploration.Config):
        epsilon: UnitSchedule = Field(_ramp(1.0, 0.01, 0.2), description="The chance of starting a hold.")
        exponent: float = Field(2.0, gt=1, description="A hold of n steps has a chance of about n^-exponent.")
        max_duration: Count = Field(100, ge=1, description="The longest hold, in steps.")

    kernel = rules.ez_greedy
    kernel_options = ("epsilon", "exponent", "max_duration")
    kernel_memory = 2
    search_space = {**EpsilonGreedy.search_space, "exponent": {"low": 1.5, "high": 4.0}}


class Softmax(Exploration):
    """Each action with a probability that grows with its value."""

    class Config(Exploration.Config):
        temperature: Schedule = Field(_ramp(1.0, 0.01, 0.5), description="In units of Q. Zero is greedy.")

    kernel = rules.softmax
    kernel_options = ("temperature",)
    search_space = {"temperature": [_ramp(start, start / 100, 0.5) for start in (0.1, 1.0, 10.0)]}

    def probabilities(self, choice: Choice) -> np.ndarray:
        if (temperature := self.config.temperature(choice.step)) == 0:
            return _best(choice)
        q = np.where(choice.mask, choice.q, -np.inf)
        return _shared(np.exp((q - q.max()) / temperature))


class Optimistic(EpsilonGreedy):
    """Greedy on values that start high."""

    class Config(EpsilonGreedy.Config):
        epsilon: UnitSchedule = Field(_ramp(0, 0, 1), description="The chance of a random action.")
        initial_value: float | None = Field(
            None,
            description="Q of an untried action. By default the highest value that the model's rewards allow, "
            "or without a model 1 / (1 - gamma), which suits rewards up to 1.",
        )

    search_space = {"epsilon": [0.0, 0.01, 0.1, _ramp(0.3, 0.05, 1.0)]}

    def initial_q(self) -> float:
        if self.config.initial_value is not None:
            return self.config.initial_value
        if self.task.value_bound is not None:
            return self.task.value_bound
        return 1 / max(1 - self.task.gamma, 1e-3)


class Ucb(Exploration):
    """The best action after a bonus for the seldom tried."""

    class Config(Exploration.Config):
        k: Schedule = Field(_ramp(1.0, 0.0, 1.0), description="The weight of the bonus, in units of Q.")
        bonus: Literal["plain", "log"] = Field(
            "plain", description="plain is sqrt(N[s] / N[s,a]), and log is sqrt(ln N[s] / N[s,a])."
        )

        @property
        def logarithmic(self) -> float:
            return float(self.bonus == "log")

    needs_counts = True
    kernel = rules.ucb
    kernel_options = ("k", "logarithmic")
    search_space = {"k": {"low": 0.01, "high": 10.0, "log": True}, "bonus": ["plain", "log"]}
