"""Defines the base class of exploration strategies."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from rlplug.config.options import Options
from rlplug.config.schedule import Schedule
from rlplug.contracts.task import Task
from rlplug.contracts.transition import Transition
from rlplug.errors import RlplugError

_DRAWS = 32


@dataclass(kw_only=True)
class Choice:
    """What a strategy sees when it picks an action. Each array has a value for each action."""

    obs: Any
    mask: np.ndarray
    """True for a legal action. Without masks it is all true."""
    step: int
    progress: float
    """The share of the budget that is spent, from 0 to 1."""
    rng: np.random.Generator
    compute_q: Callable[[], np.ndarray]
    counted: np.ndarray | None

    @property
    def counts(self) -> np.ndarray:
        """How often each action was taken here."""
        if self.counted is None:
            raise RlplugError("A strategy that reads choice.counts must set needs_counts = True.")
        return self.counted

    @cached_property
    def q(self) -> np.ndarray:
        """The agent's Q-values, computed when they are first read."""
        return self.compute_q()


def _counts_or_zeros(choice: Choice) -> np.ndarray:
    return np.zeros(len(choice.mask)) if choice.counted is None else choice.counted


def count_bonus(visits: float) -> float:
    """Return the usual bonus. Its second term makes sure that one noisy try does not write an action off."""
    return 1 / math.sqrt(visits) + 5 / visits


def as_schedule(value: Schedule | float) -> Schedule:
    return value if isinstance(value, Schedule) else Schedule.model_construct(start=value, end=value)


class KernelRule:
    """A strategy's kernel, with the arrays that it works on."""

    def __init__(self, kernel: Any, options: list[Schedule], memory: int, n_actions: int) -> None:
        from rlplug.compiling import keep_fresh
        from rlplug.kernels import FixedTypes

        keep_fresh(kernel)
        self.kernel = kernel
        self.schedules = np.array([option.terms for option in options]).reshape(-1, 4)
        self.options = self.schedules[:, 1].copy()
        self.memory = np.zeros(memory)
        self.rng = np.zeros(1, np.uint64)
        self._q = np.zeros(n_actions)
        self._typed = FixedTypes(kernel)
        self._ramps = [
            (place, option.function(), option.steps, option.end)
            for place, option in enumerate(options)
            if option.steps
        ]

    def select(self, q: Any, mask: np.ndarray, counts: np.ndarray, step: int) -> int:
        for place, value_at, steps, end in self._ramps:
            self.options[place] = value_at(step) if step < steps else end
        self._q[...] = q  # the kernel gets the dtype and length that it expects, and may overwrite them
        return self._typed.call(self._q, mask, counts, self.options, self.memory, self.rng)

    def frequencies(self, q: Any, mask: np.ndarray, counts: np.ndarray, step: int) -> np.ndarray:
        """Return an unbiased estimate of the kernel's probabilities, which leaves its state as it was."""
        memory, rng = self.memory.copy(), self.rng.copy()
        chosen = np.zeros(len(mask))
        for _ in range(_DRAWS):
            chosen[self.select(q, mask, counts, step)] += 1 / _DRAWS
            self.memory[:] = memory
        self.rng[:] = rng
        return chosen


class Exploration:
    """The base of strategies. A subclass defines `select`, or `probabilities`, or a numba `kernel`.

    Each parallel environment gets an instance of its own.
    """

    class Config(Options):
        pass

    needs_counts: ClassVar[bool] = False

    sees_relative_q: bool = False
    """True to see Q-values in units of the largest reward so far, so that its defaults suit any scale."""

    search_space: ClassVar[dict[str, Any]] = {}
    replaces: ClassVar[dict[str, str]] = {}
    """For an option that, once given, takes another's place: that other, which `tune` then leaves alone."""
    warm_options: ClassVar[dict[str, Any]] = {}
    """Gentler defaults, for a run that has an `init`."""

    kernel: ClassVar[Any] = None
    """A numba function of the signature `rlplug.kernels.STRATEGY`, which compiled loops can call too."""
    kernel_options: ClassVar[tuple[str, ...]] = ()
    """The config's numbers and schedules whose current values the kernel gets, in this order."""
    kernel_memory: ClassVar[int] = 0
    """How many numbers the kernel keeps between steps. They are zero at each episode's start."""

    def __init__(self, task: Task, config: Any) -> None:
        self.task = task
        self.config = config
        self.rule: KernelRule | None = None
        if (kernel := type(self).kernel) is not None:
            values = [getattr(config, name) for name in self.kernel_options]
            self.rule = KernelRule(kernel, [*map(as_schedule, values)], self.kernel_memory, task.n_actions)

    @classmethod
    def default_options(cls, task: Task, config: Any) -> dict[str, Any]:
        """Return defaults that depend on the task. Those of options that were left out go into the stored config."""
        return {}

    @classmethod
    def is_compiled(cls) -> bool:
        """Return whether the kernel is all there is to this strategy."""
        hooks = ("select", "reset", "observe", "step_bonus")
        return cls.kernel is not None and all(getattr(cls, h) is getattr(Exploration, h) for h in hooks)

    def select(self, choice: Choice) -> int:
        """Return the zero-based index of a legal action."""
        if self.rule:
            return self.rule.select(choice.q, choice.mask, _counts_or_zeros(choice), choice.step)
        chances = np.where(choice.mask, self.probabilities(choice), 0.0)
        totals = np.cumsum(chances)
        if not (0 < totals[-1] < np.inf and chances.min() >= 0):
            raise RlplugError(f"{type(self).__name__} gave the legal actions the probabilities {chances}.")
        return int(np.searchsorted(totals, choice.rng.random() * totals[-1], side="right"))

    def probabilities(self, choice: Choice) -> np.ndarray:
        """Return each action's probability. The core drops the illegal ones, rescales and samples."""
        if self.rule:
            return self.rule.frequencies(choice.q, choice.mask, _counts_or_zeros(choice), choice.step)
        raise RlplugError(f"{type(self).__name__} does not define probabilities(choice).")

    def initial_q(self) -> float | None:
        """Return the Q-value of an action that was never tried, if the strategy depends on it."""
        return None

    def bonus_weight(self) -> Schedule | float | None:
        """Return how much bonuses count if it plans ahead, in the units of the Q-values that it sees.

        The value of all future bonuses is then learned beside the agent's own values, and added to `choice.q`.
        """
        return None if type(self).step_bonus is Exploration.step_bonus else 1.0

    def step_bonus(self, transition: Transition, visits: int) -> float:
        """Return a step's bonus before its weight. `visits` counts its action in its cell, this time included."""
        return count_bonus(visits)

    def logged_exploration(self, step: int, reward_unit: float) -> float | None:
        """Return its epsilon, temperature or bonus, for the curve `exploration`. Q is seen in `reward_unit`s."""
        return None

    def log(self, **values: float) -> None:
        """Add to the run's curves, as an agent's `log` does."""
        self.task.log(values)

    def reset(self) -> None:
        """Prepare for the first choice of an episode."""

    def observe(self, transition: Transition) -> None:
        """Take note of a step."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
