"""The baseline that every agent should beat."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from rlplug import StepAgent, Task, Transition


class RandomAgent(StepAgent):
    uses_masks = True
    learns = False
    default_steps = 1_000

    def __init__(self, task: Task, config: Any) -> None:
        super().__init__(task, config)
        self._enumerable = not task.actions.why_not_enumerable()
        self._training, self._acting = self.policy(self.rng), self.policy(self.rng.spawn(1)[0])

    def policy(self, rng: np.random.Generator) -> Callable[[Any, Any], Any]:
        if not self._enumerable:
            space = copy.deepcopy(self.task.action_space)
            space.seed(int(rng.integers(2**32)))
            return lambda obs, mask: space.sample()

        def choose(obs: Any, mask: Any) -> Any:
            legal = self.task.mask_for(obs, mask)
            indices: Any = range(self.task.n_actions) if legal is None else np.flatnonzero(legal)
            return self.task.actions.action(int(indices[int(rng.random() * len(indices))]))

        return choose

    def act(self, obs: Any, mask: Any = None) -> Any:
        return self._acting(obs, mask)

    def explore(self, obs: Any, mask: Any = None) -> Any:
        return self._training(obs, mask)

    def action_probabilities(self, obs: Any, mask: Any = None) -> np.ndarray:
        legal = np.ones(self.task.n_actions) if mask is None else np.asarray(mask, np.float64)
        return legal / legal.sum()

    def observe(self, transition: Transition) -> None:
        pass
