"""Computes the values that a strategy sees: the agent's Q-values, with the bonuses that the strategy asks for."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

from rlplug.contracts.exploration import Exploration, as_schedule
from rlplug.contracts.task import Task
from rlplug.contracts.transition import Transition
from rlplug.errors import RlplugError
from rlplug.exploration.visit_counts import VisitCounts

if TYPE_CHECKING:
    from rlplug.exploration.lookahead import Lookahead

QValues = Callable[[Any], Any]
"""A function from an observation to a value for each action."""


class QWithBonuses:
    """The Q-values that a strategy sees.

    This counts visits, blends in the initial value, divides by the largest reward and adds the bonuses ahead.
    It does only those that the strategy asks for, and serves all parallel environments.
    """

    def __init__(self, task: Task, strategy: Exploration) -> None:
        self._needs_counts, self._prior = strategy.needs_counts, strategy.initial_q()
        self._no_counts = np.zeros(task.n_actions)
        self._counts_of: Callable[[Any], ndarray] | None = None
        self._own_bonus = type(strategy).step_bonus is not Exploration.step_bonus
        self._row = 0
        self.is_relative = bool(strategy.sees_relative_q)
        self.largest_reward = 0.0
        weight = strategy.bonus_weight()
        self.weight = as_schedule(weight or 0.0)
        self._weight_at = self.weight.function()
        self.lookahead: Lookahead | None = None
        self._visits: VisitCounts | None = None
        if weight is not None:
            from rlplug.exploration import lookahead

            self.lookahead = lookahead.Lookahead(task, seeks_novelty=not self._own_bonus)
            self._visits = self.lookahead.counts
        elif self._needs_counts or self._prior is not None:
            self._visits = VisitCounts(task, layers=1)

    def defer_to_table(self, counts_of: Callable[[Any], ndarray]) -> bool:
        self._counts_of = counts_of if self._needs_counts else None
        table_plans = self._prior is not None and self.lookahead is not None
        if self._prior is not None:  # a table that starts high plans ahead by itself
            self._prior = self.lookahead = None
        if not self.lookahead:
            self._visits = None
        return table_plans

    @property
    def is_needed(self) -> bool:
        """Say whether the strategy is shown anything but the agent's Q-values."""
        return bool(self._visits or self._counts_of or self.is_relative)

    @property
    def watches(self) -> bool:
        return self.is_relative or self.lookahead is not None

    @property
    def adds_to_q(self) -> bool:
        return self._prior is not None or self.lookahead is not None

    @property
    def reward_unit(self) -> float:
        return self.largest_reward or 1.0

    def peek(self, obs: Any, q_values: QValues, step: int) -> tuple[ndarray, QValues]:
        """Return the visit counts at `obs`, and the Q-values to show. Nothing changes."""
        row = self._visits.find(obs) if self._visits else None
        counts = self._counts(obs, row)
        ahead = self._weight_at(step) * self.lookahead.values(row) if self.lookahead else 0.0
        return counts, lambda obs: self._rescaled(q_values(obs), counts) + ahead

    def arrive(
        self, obs: Any, mask: ndarray, q_values: QValues, step: int, env_index: int
    ) -> tuple[ndarray, QValues]:
        """Do as `peek` does, for a choice in training. `depart` must follow."""
        row, lookahead = None, self.lookahead
        if self._visits:
            if (moved := self._visits.make_room()) is not None and lookahead:
                lookahead.renumber(moved)
            row = self._row = self._visits.row(obs)
        counts = self._counts(obs, row)
        if not lookahead:
            return counts, lambda obs: self._rescaled(q_values(obs), counts)
        q = self._rescaled(q_values(obs), counts)
        legal = np.ascontiguousarray(mask, np.bool_).reshape(len(q))
        lookahead.arrive(env_index, self._row, q, legal, float(self._weight_at(step)))
        return counts, lambda obs: q

    def depart(self, index: int, env_index: int) -> None:
        if self.lookahead:
            self.lookahead.depart(env_index, self._row, int(index))
        elif self._visits:
            self._visits.array[self._row, 0, index] += 1

    def _counts(self, obs: Any, row: int | None) -> ndarray:
        if self._counts_of:
            return self._counts_of(obs)
        return self._no_counts if row is None or not self._visits else self._visits.array[row, 0]

    def _rescaled(self, given: Any, counts: ndarray) -> ndarray:
        q = np.empty(len(counts))
        q[...] = given
        if self._prior is not None:
            # A network forgets high initial values everywhere after a few updates anywhere. So the initial
            # value counts as one visit to each cell, and fades only where the agent has really been.
            q = (q * counts + self._prior) / (counts + 1)
        if self.largest_reward:
            q *= 1 / self.largest_reward
        return q

    def observe(self, transition: Transition, strategy: Exploration, step: int) -> None:
        if self.is_relative and abs(transition.reward) > self.largest_reward:
            self.largest_reward = abs(float(transition.reward))
        if not (lookahead := self.lookahead):
            return
        env_index = transition.env_index
        if lookahead.confirm(env_index) and self._own_bonus:
            visits = lookahead.latest_visits(env_index)
            lookahead.pay(env_index, _checked_bonus(strategy, strategy.step_bonus(transition, visits)))
        if transition.terminated or transition.truncated:
            weight = float(self._weight_at(step))
            lookahead.finish(env_index, transition.terminated, transition.next_obs, weight)

    def state_dict(self) -> dict[str, Any]:
        state = self._visits.state_dict() if self._visits else {}
        if self.is_relative:
            state["largest_reward"] = self.largest_reward
        return state | ({"lookahead": self.lookahead.state_dict()} if self.lookahead else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # The state may be that of another strategy, or of one that did not yet plan ahead.
        self.largest_reward = state.get("largest_reward", 0.0) if self.is_relative else 0.0
        if self._visits and "cells" in state:
            self._visits.load_state_dict(state)
        if self.lookahead:
            self.lookahead.load_state_dict(state.get("lookahead", {}))


def _checked_bonus(strategy: Exploration, bonus: Any) -> float:
    try:
        if math.isfinite(bonus):
            return float(bonus)
    except TypeError:
        pass
    raise RlplugError(
        f"{type(strategy).__name__}.step_bonus should give a finite number, and gave {bonus!r:.60}."
    )
