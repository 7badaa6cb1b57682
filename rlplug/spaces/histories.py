"""Keeps the memories of a vector environment's episodes in arrays."""

from typing import Any

import numpy as np

from rlplug.spaces.batches import Batcher
from rlplug.spaces.memory import MEMORY, OBSERVATION, STEPS_LEFT, Memory


class Histories:
    """Does for `n` episodes at once what `History` does for one. Observations and actions are checked batches."""

    def __init__(self, memory: Memory, n: int) -> None:
        self._memory, self._n = memory, n
        self._observations, self._actions = Batcher(memory.env_space), Batcher(memory.actions.space)
        self.has_horizon = bool(memory.settings.horizon)
        self._steps_left = np.zeros(n, np.int64)
        self._rows = np.zeros((n, memory.n_rows, memory.width), np.float32)
        self._latest = np.zeros((n, 1, memory.width), np.float32)
        """The features of each latest observation, with zeros in the action's place."""

    def begin(self, rows: np.ndarray, obs: Any) -> Any:
        """Begin episodes in these rows of `obs`, and return what the agent sees in all rows."""
        self._look_at(obs)
        self._rows[rows], self._steps_left[rows] = self._latest[rows], self._memory.settings.horizon or 0
        return self._seen(obs)

    def after(self, played: Any, obs: Any) -> Any:
        """Return what the agent sees of `obs`, which followed the actions `played`."""
        memory = self._memory
        self._steps_left -= 1
        if memory.n_rows:
            steps = np.concatenate([self._latest, self._rows], axis=1)
            steps[:, 0, memory.n_features :] = self._action_features(played)
            self._rows = memory.mixing @ steps
        self._look_at(obs)
        return self._seen(obs)

    def _action_features(self, played: Any) -> Any:
        memory = self._memory
        if memory.actions.are_indices:
            return played[:, None] == np.arange(memory.n_action_features)
        return [*map(memory.action_features, self._actions.split(played))]

    def _look_at(self, obs: Any) -> None:
        memory = self._memory
        if memory.n_rows:
            features = obs if memory.is_flat else [*map(memory.features, self._observations.split(obs))]
            self._latest[:, 0, : memory.n_features] = features

    def _seen(self, obs: Any) -> Any:
        memory, horizon, added = self._memory, self._memory.settings.horizon, {}
        if memory.n_rows:
            added[MEMORY] = (self._rows - memory.relative * self._latest).reshape(self._n, -1)
        if horizon:
            left = self._steps_left.clip(0, horizon)[:, None]
            added[STEPS_LEFT] = left if memory.settings.for_table else (left / horizon).astype(np.float32)
        if memory.is_flat:
            return np.concatenate([obs, *added.values()], axis=1)
        added = {key: part.astype(memory.space[key].dtype, copy=False) for key, part in added.items()}
        return (obs if isinstance(obs, dict) else {OBSERVATION: obs}) | added

    def state_dict(self) -> dict[str, Any]:
        return {"steps_left": self._steps_left, "rows": self._rows, "latest": self._latest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._steps_left[:], self._rows[:], self._latest[:] = (
            state["steps_left"],
            state["rows"],
            state["latest"],
        )
