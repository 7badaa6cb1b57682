"""An agent that plans with the exact model instead of learning."""

from typing import Any

import numpy as np

from rlplug import Agent, RlplugError, Task, Training
from rlplug_tabular.traced import traced_best


class ValueIteration(Agent):
    """This agent solves the model, and acts by its optimal policy."""

    uses_masks = True
    learns = False
    default_steps = 1

    def __init__(self, task: Task, config: Agent.Config) -> None:
        super().__init__(task, config)
        self._rows: dict[Any, int] = {}
        self._q, self._policy = np.zeros((0, task.n_actions)), np.zeros(0, np.int64)

    @classmethod
    def unfit(cls, task: Task, config: Agent.Config) -> str | None:
        if task.observations.images:
            return "a table has no row for each image"
        if not task.has_model:
            return "it needs an exact model, and there is none for this environment with these wrappers"
        return task.actions.why_not_enumerable() or task.observations.why_not_encodable()

    def learn(self, training: Training) -> None:
        model = training.model
        assert model is not None
        self._rows = {self.task.key(model.observation(state)): state for state in range(model.n_states)}
        if len(self._rows) < model.n_states:
            raise RlplugError("value-iteration cannot act here: different states give the same observation.")
        solution = model.solve(self.config.gamma)
        self._q, self._policy = solution.q, solution.policy

    def _row(self, obs: Any) -> int:
        if (row := self._rows.get(self.task.key(obs))) is None:
            raise RlplugError(f"The observation {obs!r} is not a state of the model that was solved.")
        return row

    def q_values(self, obs: Any) -> np.ndarray:
        return self._q[self._row(obs)].copy()

    def act(self, obs: Any, mask: Any = None) -> Any:
        index = int(self._policy[self._row(obs)])
        if mask is not None and not (legal := np.asarray(self.task.mask_for(obs, mask)))[index]:
            index = int(np.where(legal, self.q_values(obs), -np.inf).argmax())
        return self.task.actions.action(index)

    def traced_act(self, obs: Any, mask: Any, graph: Any) -> Any:
        """Look up the optimal action, or the first legal one for an observation that is no state."""
        rows = list(self._rows.values())
        q, policy = (
            np.vstack([self._q[rows], np.zeros(self.task.n_actions)]),
            np.append(self._policy[rows], 0),
        )
        return self.task.actions.action(
            traced_best(q, policy, graph.row(list(self._rows), graph.key(obs)), mask)
        )

    def state_dict(self) -> dict[str, Any]:
        return {"keys": np.array(list(self._rows), np.int64), "q": self._q, "policy": self._policy}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._rows = {
            key: row for row, key in enumerate(self.task.observations.keys_from_array(state["keys"]))
        }
        self._q, self._policy = state["q"], state["policy"]
