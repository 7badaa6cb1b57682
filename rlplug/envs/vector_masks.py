"""Reads the action masks of a vector environment, and replaces the actions that they rule out."""

from typing import Any

import numpy as np

from rlplug.contracts.task import Task
from rlplug.envs.vector_api import Info, info_rows, masks_method
from rlplug.spaces.batches import Batcher
from rlplug.spaces.guards import BadValue
from rlplug.spaces.masks import (
    FROM_METHOD,
    KEY,
    as_mask,
    legal_swap,
    mask_key,
    mask_place,
    mask_reader,
    prefers_per_dimension,
)


class VectorMasks:
    """Gives masks as (environments, mask size) booleans, in the form that a single environment's monitor has."""

    def __init__(self, vector: Any, task: Task) -> None:
        source, actions = task.mask_source or "", task.actions
        self._actions, self._action_batches, self._n = actions, Batcher(task.action_space), vector.num_envs
        self._has_source, self._key = bool(source), mask_key(source)
        space = vector.single_observation_space
        self._observations, self._observed = (
            Batcher(space),
            None if self._key is None else Batcher(space[self._key]),
        )
        self._method = masks_method(vector) if mask_place(source) == FROM_METHOD else None
        self._of_set = task.picked_rows and mask_reader(vector, None, actions, False, task.picked_rows)
        self._form = {
            "prefer_per_dimension": prefers_per_dimension(source),
            "keep_per_dimension": task.keeps_entry_masks,
        }
        stays_by_entry = (task.masked_by_entry and task.keeps_entry_masks) or actions.why_not_enumerable()
        self._size = actions.offsets[-1] if stays_by_entry else actions.count or 0

    def read(self, obs: Any, info: Info, rows: np.ndarray) -> np.ndarray:
        """Return the masks of the environments that `rows` flags. The others get one that allows all."""
        masks = self._given(obs, info, rows) if self._has_source else self._all_legal()
        return self._within_sets(masks, obs, rows)

    def _all_legal(self) -> np.ndarray:
        return np.ones((self._n, self._size), np.bool_)

    def _within_sets(self, masks: np.ndarray, obs: Any, rows: np.ndarray) -> np.ndarray:
        """Where each action picks a row of a set, rule out those that are absent."""
        if self._of_set:
            for row in rows.nonzero()[0].tolist():
                try:
                    masks[row] &= self._of_set(self._observations.member(obs, row), {})
                except BadValue as fault:
                    raise fault.in_row(row) from None
        return masks

    def _given(self, obs: Any, info: Info, rows: np.ndarray) -> np.ndarray:
        given: Any
        if self._observed:
            given = obs[self._key]
        elif self._method:
            given = self._method()
        else:
            given = info.get(KEY) if isinstance(info, dict) else None
        if (
            not self._actions.is_factored
            and type(given) is np.ndarray
            and given.shape == (self._n, self._size)
        ):
            flags = given.astype(np.bool_)
            if given.dtype.kind == "b" or (flags == given).all():
                return flags | ~rows[:, None]
        if self._observed:
            given = self._observed.split(given)
        elif not self._method:
            given = [row.get(KEY) for row in info_rows(info, self._n)]
        elif len(given) != self._n:
            raise BadValue(
                "action_masks()", given, f"which does not have a row for each of {self._n} environments"
            )
        masks = self._all_legal()
        for row in rows.nonzero()[0].tolist():
            try:
                masks[row] = as_mask(given[row], self._actions, **self._form)
            except BadValue as fault:
                raise fault.in_row(row) from None
        return masks

    def read_final(self, obs: Any, info: Info, truncated: np.ndarray) -> np.ndarray:
        """Do as `read` does for final observations, under same-step autoreset. `action_masks()` has moved on."""
        if self._method:
            return self._within_sets(self._all_legal(), obs, truncated)
        return self.read(obs, info, truncated)

    def require_a_choice(self, masks: np.ndarray) -> None:
        actions = self._actions
        if actions.is_by_entry(masks[0]):
            has_choice = np.logical_or.reduceat(masks, actions.starts, axis=1).all(axis=1)
        else:
            has_choice = masks.any(axis=1)
        if (row := has_choice.tobytes().find(0)) >= 0:
            complaint = "which allows nothing, yet the episode goes on"
            raise BadValue("the action mask", masks[row].tolist(), complaint).in_row(row)

    def legal(self, chosen: Any, masks: np.ndarray) -> tuple[Any, np.ndarray]:
        """Return the batch of actions with its illegal ones swapped, and the rows of those."""
        actions, batches, every = self._actions, self._action_batches, np.arange(self._n)
        if actions.is_by_entry(masks[0]):
            columns = actions.batch_categories(chosen, self._n) + actions.starts
            is_legal = masks[every[:, None], columns].all(axis=1)
        else:
            is_legal = masks[every, actions.indices(chosen, self._n)]
        rows = (~is_legal).nonzero()[0]
        if not len(rows):
            return chosen, rows
        illegal = batches.split(batches.take(chosen, rows))
        swaps = [legal_swap(actions, action, mask) for action, mask in zip(illegal, masks[rows])]
        return batches.replaced(chosen, rows, batches.stack(swaps)), rows
