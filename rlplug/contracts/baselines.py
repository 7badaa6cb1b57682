"""Makes a baseline, which does not learn, of a plain function or of an agent that is already trained."""

from typing import Any

import numpy as np

from rlplug.contracts.agent import Agent, Policy, StepAgent
from rlplug.contracts.guarding import unswapped
from rlplug.contracts.task import Task
from rlplug.contracts.transition import Transition


def baseline(given: Policy | Agent) -> type[StepAgent]:
    """Return an agent class that plays a function or a trained agent, and does not learn."""
    trained = given if isinstance(given, Agent) else None
    act = unswapped(given.act if isinstance(given, Agent) else given)

    class Baseline(StepAgent):
        """Plays `given` as it is."""

        learns = False
        default_steps = 1_000
        has_memory = bool(trained and (trained.has_memory or trained.task.memory))
        uses_masks = trained.uses_masks if trained else True
        takes_entry_masks = trained.takes_entry_masks if trained else False
        # A function is shown the mask, and need not heed it.
        _may_ignore_masks = trained._may_ignore_masks if trained else True
        _episode: Policy | None = None

        @classmethod
        def unfit(cls, task: Task, config: Any) -> str | None:
            return None  # where there are too many actions to list, a function gets the masks by dimension

        def policy(self, rng: np.random.Generator) -> Policy:
            own = trained.policy(rng) if trained else None
            return own if own and trained and own != trained.act else self.act

        def act(self, obs: Any, mask: Any = None) -> Any:
            return self.task.checked_action(act(obs, mask), mask)

        def sampling_policy(self, rng: np.random.Generator) -> Policy | None:
            return trained.sampling_policy(rng) if trained else self.policy(rng)

        def explore(self, obs: Any, mask: Any = None) -> Any:
            self._episode = self._episode or unswapped(self.policy(self.rng) if self.has_memory else self.act)
            return self._episode(obs, mask)

        def observe(self, transition: Transition) -> None:
            if transition.terminated or transition.truncated:
                self._episode = None

    return Baseline
