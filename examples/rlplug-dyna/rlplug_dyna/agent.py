from typing import Any

import numpy as np
from pydantic import Field

from rlplug import Count, QAgent, Task, Transition


class DynaQ(QAgent):
    class Config(QAgent.Config):
        learning_rate: float = Field(0.1, gt=0, le=1, description="The size of a step.")
        planning_steps: Count = Field(5, ge=0, description="Imagined steps after each real one.")

    default_steps = 30_000
    keeps_table = True

    def __init__(self, task: Task, config: Config) -> None:
        super().__init__(task, config)
        self.table: dict[Any, np.ndarray] = {}
        self.model: dict[Any, Any] = {}  # what each state and action led to most recently
        self.tried: list[Any] = []

    def row(self, key: Any) -> np.ndarray:
        return self.table.get(key, np.zeros(self.task.n_actions))

    def q_values(self, obs: Any) -> np.ndarray:
        return self.row(self.task.key(obs))

    def observe(self, transition: Transition) -> None:
        pair = self.task.key(transition.obs), transition.action_index
        if pair not in self.model:
            self.tried.append(pair)
        legal = (
            range(self.task.n_actions)
            if transition.next_mask is None
            else np.flatnonzero(transition.next_mask)
        )
        self.model[pair] = (
            transition.reward,
            self.task.key(transition.next_obs),
            [] if transition.terminated else [*legal],
        )
        imagined = self.rng.integers(len(self.tried), size=self.config.planning_steps)
        for key, action in [pair, *(self.tried[index] for index in imagined)]:
            reward, next_key, next_actions = self.model[key, action]
            target = reward + self.config.gamma * max(self.row(next_key)[next_actions], default=0.0)
            q = self.table[key] = self.row(key)
            q[action] += self.config.learning_rate * (target - q[action])

    def state_dict(self) -> dict[str, Any]:
        return {"keys": list(self.table), "q": np.array(list(self.table.values())), "resume": self.model}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.table, self.model = dict(zip(state["keys"], state["q"])), state.get("resume", {})
        self.tried = list(self.model)
