"""Evaluates a policy exactly on a model, without playing an episode."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rlplug.contracts.agent import Agent
from rlplug.mdp.model import Model
from rlplug.mdp.outcomes import END, NoFiniteValue
from rlplug.spaces.masks import nearest_legal

_PROBES = 64


@dataclass(frozen=True, eq=False)
class PolicyEvaluation:
    """A policy on a model. `weights` has each action's probability in each state that it can reach."""

    model: Model
    weights: np.ndarray

    @classmethod
    def of(cls, agent: Agent, model: Model) -> "PolicyEvaluation | None":
        """Give None if the policy has memory or hidden randomness."""
        weights = policy_weights(agent, model)
        return None if weights is None else cls(model, weights)

    def value(self, gamma: float) -> float | None:
        """Give the expected discounted return, or None if that is not finite."""
        from rlplug.mdp.solver import policy_values, start_value

        try:
            return start_value(self.model, policy_values(self.model, self.weights, gamma))
        except NoFiniteValue:
            return None

    @cached_property
    def _possible(self) -> np.ndarray:
        """Say for each of the model's outcomes whether the policy can meet it."""
        taken = np.repeat(self.weights.ravel() > 0, np.diff(self.model.offsets))
        return taken & (self.model.probability > 0)

    def may_end(self) -> bool:
        return bool((self.model.next_state[self._possible] == END).any())

    def reward_range(self) -> tuple[float, float]:
        rewards = self.model.reward[self._possible]
        return float(rewards.min(initial=0.0)), float(rewards.max(initial=0.0))


def obs_and_mask(model: Model, state: int) -> tuple[Any, np.ndarray | None]:
    return model.observation(state), None if model.mask is None else model.mask[state]


def policy_weights(agent: Agent, model: Model) -> np.ndarray | None:
    """Give each action's probability in each state that the policy can reach. The other rows are zero.

    The result is None if the policy has memory or hidden randomness.
    """
    if agent.has_memory or agent.task.memory:
        return None
    reached = list(dict.fromkeys(model.start_state.tolist()))
    random = agent.action_probabilities(*obs_and_mask(model, reached[0])) is not None
    if not (random or agent.policy(np.random.default_rng(0)) == agent.act):
        return None

    def greedy(state: int) -> int:
        obs, mask = obs_and_mask(model, state)
        index = agent.task.actions.index(agent.act(obs, mask))
        return index if mask is None else nearest_legal(index, mask, agent.task.actions.sizes)

    weights = np.zeros((model.n_states, model.n_actions))
    seen = {END, *reached}
    for state in reached:  # the list grows while it is walked
        if random:
            weights[state] = agent.action_probabilities(*obs_and_mask(model, state))
            first, last = 0, model.n_actions - 1
        else:
            first = last = greedy(state)
            weights[state, first] = 1
        pair = state * model.n_actions
        for after in model.next_state[model.offsets[pair + first] : model.offsets[pair + last + 1]].tolist():
            if after not in seen:
                seen.add(after)
                reached.append(after)
    # A hand-written `act` may well be random, or keep a clock. Then asking again gives other answers.
    again = (reached[::-1] * _PROBES)[: max(_PROBES, len(reached) if not agent.learns else 0)]
    return weights if random or all(weights[state, greedy(state)] for state in again) else None
