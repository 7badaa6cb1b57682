from typing import Any

import numpy as np
from pydantic import Field

from rlplug import QAgent, Task, Transition


class ExpectedSarsa(QAgent):
    class Config(QAgent.Config):
        learning_rate: float = Field(0.1, gt=0, le=1, description="The size of a step.")

    keeps_table = True

    def __init__(self, task: Task, config: Config) -> None:
        super().__init__(task, config)
        self.table: dict[Any, np.ndarray] = {}

    def q_values(self, obs: Any) -> np.ndarray:
        return self.table.get(self.task.key(obs), np.zeros(self.task.n_actions))

    def update(self, step: Transition, next_value: float) -> None:
        q = self.table[self.task.key(step.obs)] = self.q_values(step.obs)
        target = step.reward + self.config.gamma * next_value
        q[step.action_index] += self.config.learning_rate * (target - q[step.action_index])

    def observe(self, transition: Transition) -> None:
        if transition.terminated:
            self.update(transition, 0.0)
            return
        chances = self.explorer.probabilities(transition.next_obs, transition.next_mask, self.q_values)
        self.update(transition, chances @ self.q_values(transition.next_obs))

    def state_dict(self) -> dict[str, Any]:
        return {"keys": list(self.table), "q": np.array(list(self.table.values()))}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.table = dict(zip(state["keys"], state["q"]))


class Sarsa(ExpectedSarsa):
    waiting: Transition | None = None

    def observe(self, transition: Transition) -> None:
        if self.waiting:
            self.update(self.waiting, self.q_values(transition.obs)[transition.action_index])
        self.waiting = transition
        if transition.terminated or transition.truncated:  # no next action will be taken
            self.waiting = None
            super().observe(transition)
