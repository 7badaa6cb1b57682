"""The Q table, which has rows only for the states that were seen."""

from collections.abc import Callable
from typing import Any

import numpy as np


class QTable:
    """`q` is indexed by row, estimator and action: double Q-learning has two estimators."""

    def __init__(self, n_actions: int, estimators: int, initial: Callable[[Any], Any]) -> None:
        self.rows: dict[Any, int] = {}
        self.q = np.zeros((0, estimators, n_actions))
        self.visits = np.zeros((0, n_actions))
        self._initial = initial

    def row(self, key: Any) -> int:
        """The row of `key`, which is made if need be."""
        row = self.rows.get(key)
        if row is None:
            row = self.rows[key] = len(self.rows)
            if row == len(self.q):
                more = max(64, row // 2)
                self.q = np.concatenate([self.q, np.zeros((more, *self.q.shape[1:]))])
                self.visits = np.concatenate([self.visits, np.zeros((more, self.visits.shape[1]))])
            self.q[row] = self._initial(key)
        return row

    def values(self, key: Any) -> np.ndarray:
        """A fresh array of Q-values. The table stays as it is."""
        row = self.rows.get(key)
        if row is None:
            return np.zeros(self.q.shape[2]) + self._initial(key)
        return (self.q[row, 0] + self.q[row, -1]) / 2

    def visited(self) -> tuple[list[Any], list[int]]:
        """The keys that were updated, in order, and their rows."""
        visits = self.visits.sum(axis=1).tolist()
        keys = sorted(key for key, row in self.rows.items() if visits[row])
        return keys, [self.rows[key] for key in keys]

    def load_state_dict(self, state: dict[str, Any], keys: list[Any]) -> None:
        self.rows = {key: row for row, key in enumerate(keys)}
        # Kernels do not check their indices, so the shapes are forced here.
        self.q = np.array(state["q"], np.float64).reshape(len(state["keys"]), *self.q.shape[1:])
        self.visits = np.array(state["visits"], np.float64).reshape(len(self.q), self.visits.shape[1])
