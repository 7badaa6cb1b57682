"""Makes a baseline, which does not learn, of a plain function or of an agent that is already trained."""

from typing import Any

import numpy as np

from rlplug.contracts.agent import Agent, Policy, StepAgent
from rlplug.contracts.transition import Transition


def baseline(given: Policy | Agent) -> type[StepAgent]:
    act = given.act if isinstance(given, Agent) else given

    class Baseline(StepAgent):
        learns = False
        default_steps = 1_000
        uses_masks = isinstance(given, Agent) and given.uses_masks

        def act(self, obs: Any, mask: Any = None) -> Any:
            return act(obs, mask)

        def observe(self, transition: Transition) -> None:
            pass

    if not isinstance(given, Agent) or type(given).policy is Agent.policy:
        return Baseline

    own_policy = given.policy

    class WithOwnPolicy(Baseline):
        def policy(self, rng: np.random.Generator) -> Policy:
            return own_policy(rng)

    return WithOwnPolicy
