"""What a model says of a policy, without an episode being played."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rlplug.contracts.agent import Agent
from rlplug.evaluation.exact import policy_weights
from rlplug.mdp.model import Model
from rlplug.mdp.outcomes import END, NoFiniteValue


@dataclass(frozen=True, eq=False)
class PolicyEvaluation:
    """A policy on a model. `weights` has each action's probability in each state that it can reach."""

    model: Model
    weights: np.ndarray

    @classmethod
    def of(cls, agent: Agent, model: Model) -> "PolicyEvaluation | None":
        """None if the policy has memory or hidden randomness."""
        weights = policy_weights(agent, model)
        return None if weights is None else cls(model, weights)

    def value(self, gamma: float) -> float | None:
        """None if it is not finite."""
        from rlplug.mdp.solver import policy_values, start_value

        try:
            return start_value(self.model, policy_values(self.model, self.weights, gamma))
        except NoFiniteValue:
            return None

    @cached_property
    def _possible(self) -> np.ndarray:
        """For each of the model's outcomes, whether the policy can meet it."""
        taken = np.repeat(self.weights.ravel() > 0, np.diff(self.model.offsets))
        return taken & (self.model.probability > 0)

    def may_end(self) -> bool:
        return bool((self.model.next_state[self._possible] == END).any())

    def reward_range(self) -> tuple[float, float]:
        rewards = self.model.reward[self._possible]
        return float(rewards.min(initial=0.0)), float(rewards.max(initial=0.0))
