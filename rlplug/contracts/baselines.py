"""Makes a baseline, which does not learn, of a plain function or of an agent that is already trained."""

from typing import Any

import numpy as np

from rlplug.contracts.agent import Agent, Policy, StepAgent, unswapped
from rlplug.contracts.task import Task
from rlplug.contracts.transition import Transition


def baseline(given: Policy | Agent) -> type[StepAgent]:
    trained = given if isinstance(given, Agent) else None
    act = unswapped(given.act if isinstance(given, Agent) else given)

    class Baseline(StepAgent):
        learns = False
        default_steps = 1_000
        uses_masks = trained.uses_masks if trained else True
        takes_entry_masks = trained.takes_entry_masks if trained else False

        @classmethod
        def unfit(cls, task: Task, config: Any) -> str | None:
            return None  # where there are too many actions to list, a function gets the masks by entry

        def __init__(self, task: Task, config: Any) -> None:
            super().__init__(task, config)
            if not trained:  # a function is shown the mask, but may not heed it
                self.act = self.kept_legal(self.act)  # type: ignore[method-assign,assignment]

        def act(self, obs: Any, mask: Any = None) -> Any:
            return self.task.checked_action(act(obs, mask))

        def sampling_policy(self, rng: np.random.Generator) -> Policy | None:
            return trained.sampling_policy(rng) if trained else self.policy(rng)

        def observe(self, transition: Transition) -> None:
            pass

    if trained is None or type(trained).policy is Agent.policy:
        return Baseline

    own_policy = trained.policy

    class WithOwnPolicy(Baseline):
        def policy(self, rng: np.random.Generator) -> Policy:
            return own_policy(rng)

    return WithOwnPolicy
