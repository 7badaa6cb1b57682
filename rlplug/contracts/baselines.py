"""Makes a baseline, which does not learn, of a plain function or of an agent that is already trained."""

from typing import Any

import numpy as np

from rlplug.contracts.agent import Agent, Policy, StepAgent
from rlplug.contracts.task import Task
from rlplug.contracts.transition import Transition


def baseline(given: Policy | Agent) -> type[StepAgent]:
    act = given.act if isinstance(given, Agent) else given

    class Baseline(StepAgent):
        learns = False
        default_steps = 1_000
        uses_masks = given.uses_masks if isinstance(given, Agent) else True

        def __init__(self, task: Task, config: Any) -> None:
            super().__init__(task, config)
            if not isinstance(given, Agent):  # a function is shown the mask, but may not heed it
                self.act = self.kept_legal(self.act)  # type: ignore[method-assign,assignment]

        def act(self, obs: Any, mask: Any = None) -> Any:
            return self.task.checked_action(act(obs, mask))

        def observe(self, transition: Transition) -> None:
            pass

    if not isinstance(given, Agent) or type(given).policy is Agent.policy:
        return Baseline

    own_policy = given.policy

    class WithOwnPolicy(Baseline):
        def policy(self, rng: np.random.Generator) -> Policy:
            return own_policy(rng)

    return WithOwnPolicy
