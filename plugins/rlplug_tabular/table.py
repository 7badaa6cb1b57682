"""The Q table, which has rows only for the states that were seen."""

from collections.abc import Callable
from typing import Any

import numpy as np

_LEAST_GROWTH = 256  # cells
_WIDE = 256  # with more actions than this, most of a row is never tried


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
                self._grow(row + max(row // 8, _LEAST_GROWTH // self.q.shape[2], 1))
            self.q[row] = self._initial(key)
        return row

    def _grow(self, rows: int) -> None:
        for name in ("q", "visits"):
            shape = (rows, *getattr(self, name).shape[1:])
            try:
                getattr(self, name).resize(shape)  # in place, so that a large table is never held twice
            except ValueError:  # something still has a view of it
                larger = np.zeros(shape)
                larger[: len(getattr(self, name))] = getattr(self, name)
                setattr(self, name, larger)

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

    def rename(self, new_key: Callable[[Any], Any]) -> np.ndarray:
        """Give each row another key. Rows that then share one are averaged over their visits.

        It gives each old row's new number.
        """
        keys, rows = self.visited()
        old_q, old_visits, moved = self.q, self.visits, np.zeros(len(self.rows), np.int64)
        self.rows, self.q, self.visits = {}, old_q[:0].copy(), old_visits[:0].copy()
        for key, old in zip(keys, rows):
            row = moved[old] = self.row(new_key(key))
            self.visits[row] += old_visits[old]
            self.q[row] += (old_q[old] - self.q[row]) * (old_visits[old] / np.maximum(self.visits[row], 1))
        return moved

    def state_dict(self) -> dict[str, Any]:
        """The visited rows. Of a wide table, only the cells that are no longer as they began."""
        keys, rows = self.visited()
        state = {"keys": np.array(keys, np.int64)}
        if self.q.shape[2] <= _WIDE:
            return state | {"q": self.q[rows], "visits": self.visits[rows]}
        changed = [
            np.flatnonzero((self.visits[row] > 0) | (self.q[row] != self._initial(key)).any(axis=0))
            for key, row in zip(keys, rows)
        ]
        places = np.repeat(np.arange(len(rows)), [len(actions) for actions in changed])
        actions = np.concatenate([np.zeros(0, np.int64), *changed])
        live = np.array(rows, np.int64)[places]
        cells = {"row": places, "action": actions}
        return state | {"cells": cells, "q": self.q[live, :, actions], "visits": self.visits[live, actions]}

    def load_state_dict(self, state: dict[str, Any], keys: list[Any]) -> None:
        self.rows = {key: row for row, key in enumerate(keys)}
        # Kernels do not check their indices, so the shapes are forced here.
        self.q = np.zeros((len(keys), *self.q.shape[1:]))
        self.visits = np.zeros((len(keys), self.visits.shape[1]))
        if "cells" not in state:
            self.q[:] = np.reshape(state["q"], self.q.shape)
            self.visits[:] = np.reshape(state["visits"], self.visits.shape)
            return
        for row, key in enumerate(keys):
            self.q[row] = self._initial(key)
        rows, actions = state["cells"]["row"], state["cells"]["action"]
        self.q[rows, :, actions], self.visits[rows, actions] = state["q"], state["visits"]
