"""The baseline that every agent should beat."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rlplug import StepAgent, Task, Transition


class RandomAgent(StepAgent):
    """This agent takes a random legal action."""

    uses_masks = takes_entry_masks = True
    learns = False
    default_steps = 1_000

    def __init__(self, task: Task, config: StepAgent.Config) -> None:
        super().__init__(task, config)
        self._training, self._acting = self.policy(self.rng), self.policy(self.rng.spawn(1)[0])

    @classmethod
    def suitability(cls, task: Task) -> float:
        return 1.0

    def policy(self, rng: np.random.Generator) -> Callable[[Any, Any], Any]:
        draw = self.task.actions.sampler(rng)

        def choose(obs: Any, mask: Any = None) -> Any:
            return draw(self.task.mask_for(obs, mask))

        return choose

    def act(self, obs: Any, mask: Any = None) -> Any:
        return self._acting(obs, mask)

    def explore(self, obs: Any, mask: Any = None) -> Any:
        return self._training(obs, mask)

    def action_probabilities(self, obs: Any, mask: Any = None) -> np.ndarray:
        actions = self.task.actions
        if mask is None:
            return np.full(self.task.n_actions, 1 / self.task.n_actions)
        legal = np.asarray(actions.action_flags(mask) if actions.is_by_entry(mask) else mask, np.float64)
        return legal / legal.sum()

    def observe(self, transition: Transition) -> None:
        pass
