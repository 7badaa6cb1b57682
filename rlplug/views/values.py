"""Reads an agent's Q-values, visits and greedy actions state by state, without their rounding noise."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rlplug.contracts.abilities import Tabular
from rlplug.evaluation.policy_evaluation import obs_and_mask
from rlplug.mdp.model import Model
from rlplug.mdp.outcomes import END


@dataclass(frozen=True)
class QValues:
    """A table of Q-values (states, actions), in which an illegal action has minus infinity."""

    q: np.ndarray

    @cached_property
    def _noise(self) -> float:
        """Return the solver's tolerance. Values that are closer than this count as equal."""
        from rlplug.mdp.solver import TOLERANCE  # it imports numba

        values = self.q.max(axis=1)
        return TOLERANCE * float(np.abs(values[np.isfinite(values)]).max(initial=0))

    def row(self, state: int) -> list[float | None]:
        """Return a state's Q-values, with 0 for noise and None for an illegal action."""
        return [
            None if value == -np.inf else 0.0 if abs(value) <= self._noise else value
            for value in self.q[state].tolist()
        ]

    def best(self, state: int) -> list[int]:
        """Return all the actions that tie for the highest value."""
        q = self.q[state].tolist()
        least = max(q) - self._noise
        return [action for action, value in enumerate(q) if value >= least and value != -np.inf]


def met_states(model: Model) -> list[int]:
    """Return the numbers of the states in which an episode starts, or to which a step leads without ending it."""
    return np.setdiff1d(np.concatenate([model.start_state, model.next_state]), [END]).tolist()


def legal_only(q: Any, mask: Any) -> np.ndarray:
    return np.where(True if mask is None else mask, np.asarray(q, np.float64), -np.inf)


@dataclass(frozen=True)
class AgentOnModel:
    """What an agent has learned about some `states` of a model. Each result has an entry for each of them."""

    agent: Any
    model: Model
    states: list[int]

    @cached_property
    def _inputs(self) -> list[tuple[Any, Any]]:
        return [obs_and_mask(self.model, state) for state in self.states]

    @cached_property
    def q(self) -> QValues | None:
        if not hasattr(self.agent, "q_values"):
            return None
        return QValues(np.array([legal_only(self.agent.q_values(obs), mask) for obs, mask in self._inputs]))

    @cached_property
    def visits(self) -> list[list[int]] | None:
        if not isinstance(self.agent, Tabular):
            return None
        visited = {key: [*map(int, visits)] for key, (_, visits) in self.agent.rows().items()}
        return [visited.get(self.agent.key(obs), [0] * self.model.n_actions) for obs, _ in self._inputs]

    @cached_property
    def greedy(self) -> list[list[int]]:
        """Give the action that the agent takes, with those whose Q-values tie with it for the highest."""
        taken = [self.agent.task.actions.index(self.agent.act(obs, mask)) for obs, mask in self._inputs]
        tied = [self.q.best(number) if self.q else [] for number in range(len(taken))]
        return [best if action in best else [action] for action, best in zip(taken, tied)]
