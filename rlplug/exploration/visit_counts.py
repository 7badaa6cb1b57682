"""Keeps what the explorer knows of each action in each cell, which is a group of similar observations."""

from typing import Any

import numpy as np
from numpy import ndarray

from rlplug.contracts.task import Task
from rlplug.spaces.migrations import FixedAggregation
from rlplug.spaces.observations import Key, keys_from_array, keys_to_array


class VisitCounts:
    """The visit counts. `array` is (rows, layers, actions), and its first layer counts visits.

    A finite observation is its own cell, as is a state of a model. Any other belongs to one of the `StateAggregation`.
    """

    def __init__(self, task: Task, layers: int) -> None:
        self._coder = task.observations
        self._rows: dict[Key, int] = {}
        self.array = np.zeros((0, layers, task.n_actions))
        self._aggregation = None
        self._fixed_cells: FixedAggregation | None = None
        if not (self._coder.is_finite or task.has_model):
            from rlplug.exploration.aggregation import StateAggregation

            self._aggregation = StateAggregation(self._coder, task.steps // task.n_actions)

    def _key(self, obs: Any) -> Key:
        if self._fixed_cells:
            return self._fixed_cells.of(obs)
        if self._coder.is_finite:
            return self._coder.key(obs)
        return tuple(self._coder.features(obs).view(np.int32).tolist())

    def find(self, obs: Any) -> int | None:
        """Return the row of `obs`, if it has one. Nothing changes."""
        if not self._rows:
            return None
        return self._aggregation.find(obs) if self._aggregation else self._rows.get(self._key(obs))

    def row(self, obs: Any) -> int:
        """Return the row of `obs`, which is made if need be. Call `make_room` first."""
        key = self._aggregation.visit(obs) if self._aggregation else self._key(obs)
        row = self._rows.setdefault(key, len(self._rows))
        if row == len(self.array):
            more = np.zeros((row // 4 + 1, *self.array.shape[1:]))
            self.array = np.concatenate([self.array, more])
        return row

    def make_room(self) -> ndarray | None:
        """Merge rows if there are as many cells as there may be. Then return each old row's new number."""
        if not (self._aggregation and self._aggregation.is_full):
            return None
        moved = self._aggregation.thin_out()
        old, self.array = self.array[: len(moved)], np.zeros_like(self.array)
        np.add.at(self.array[:, 0], moved, old[:, 0])
        # The other layers are averaged over the visits.
        shares = (old[:, 0] / np.maximum(self.array[moved, 0], 1))[:, None]
        np.add.at(self.array[:, 1:], moved, np.where(shares > 0, old[:, 1:], 0) * shares)
        self._rows = {row: row for row in range(moved.max() + 1)}
        return moved

    def state_dict(self) -> dict[str, Any]:
        array = self.array[: len(self._rows)]
        state = {
            "cells": keys_to_array(self._rows),
            "counts": array[:, 0].copy(),
            "layers": array[:, 1:].copy(),
        }
        if self._fixed_cells:
            return state | {"origin": self._fixed_cells.origin}
        return state | {"places": self._aggregation and self._aggregation.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._rows = {key: row for row, key in enumerate(keys_from_array(state["cells"]))}
        self.array = np.zeros((len(self._rows), *self.array.shape[1:]))
        self.array[:, 0] = np.reshape(state["counts"], self.array[:, 0].shape)
        self.array[:, 1:] = state["layers"]
        if "origin" in state:  # a stored run that counted on a fixed grid or hash goes on doing so
            self._aggregation, self._fixed_cells = None, FixedAggregation(self._coder)
            self._fixed_cells.origin = state["origin"]
        elif self._aggregation:
            self._aggregation.load_state_dict(state["places"])
            # Kernels do not check their indices.
            if len(self._rows) != state["places"]["points"].shape[1]:
                raise ValueError("the stored cells do not match their counts")
