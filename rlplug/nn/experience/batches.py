"""This module gathers batches of transitions from linked slots."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from rlplug.errors import RlplugError
from rlplug.kernels import FixedTypes, lean
from rlplug.nn.experience.slots import NOTHING_YET, TERMINATED, Slots
from rlplug.nn.inputs import Inputs
from rlplug.spaces.sets import masks_of

_NO_NUMBERS, _NO_INDICES, _NO_COSTS = np.zeros((0, 0), np.float32), np.zeros(0, np.int64), np.zeros((0, 0))


@dataclass(slots=True, frozen=True)
class Batch:
    """A batch has one transition in each row. A TD target is `reward + discount * value(next_obs)`."""

    obs: Inputs
    mask: ndarray | None
    """These are booleans (rows, mask size), or None where the task has no masks."""
    action: ndarray
    """These are indices (rows,), or float32 (rows, *action_shape)."""
    reward: ndarray
    """This (rows,) is the discounted sum of the rewards up to `next_obs`."""
    discount: ndarray
    """This (rows,) is gamma to the power of the steps taken, or zero if the episode terminated."""
    next_obs: Inputs
    next_mask: ndarray | None
    """This is like `mask`. Each row allows something."""
    weight: ndarray
    """This (rows,) is each row's importance-sampling weight. Without priorities it is 1."""
    slot: ndarray
    """This (rows,) says where each transition is stored."""

    def __len__(self) -> int:
        return len(self.slot)


class Gatherer:
    """A gatherer owns a batch of `rows` rows, and fills it with the transitions that start at its `slot`s."""

    def __init__(self, store: Slots, rows: int) -> None:
        self._store, self.rows = store, rows
        coder, columns = store.observations.encoder.coder, store.columns
        obs, next_obs = store.observations.encoder.blank(rows), store.observations.encoder.blank(rows)
        masks = [np.empty((rows, store.mask_size), np.bool_) for _ in range(2)]
        mask, next_mask = masks if store.mask_size else (None, None)
        if store.implied_mask_size and not store.mask_size:
            mask, next_mask = np.empty((2, rows, store.implied_mask_size), np.bool_)
        action = np.empty((rows, *columns.action.shape[1:]), columns.action.dtype)
        reward, discount, slots = np.empty(rows), np.empty(rows), np.empty(rows, np.int64)
        self.batch = Batch(obs, mask, action, reward, discount, next_obs, next_mask, np.ones(rows), slots)
        self._ends = np.empty(rows, np.int64)
        self.one_step = np.zeros(rows, np.bool_)
        """These rows take one step, whatever `n_steps` is."""
        # The kernel copies float32 numbers and action indices. NumPy copies what is rarer.
        self._float32, self._indices = coder.number_dtype == np.float32, store.action_shape is None
        self._rare_observations = bool(coder.images or coder.set or (coder.n_numbers and not self._float32))
        numbers = (obs.numbers, next_obs.numbers) if self._float32 else (_NO_NUMBERS, _NO_NUMBERS)
        self._arguments = (
            slots, self.one_step, self._ends, reward, discount, action if self._indices else _NO_INDICES,
            *numbers, obs.codes, next_obs.codes, *masks,
        )  # fmt: skip

    def gather(self, reward_unit: float, gamma: float, n_steps: int) -> Batch:
        """Fill the batch and return it. Each of its slots must hold a transition."""
        if not reward_unit > 0:
            raise RlplugError(f"reward_unit = {reward_unit}, but it should be above 0.")
        batch, store = self.batch, self._store
        columns, observations = store.columns, store.observations
        _gather.call(
            columns.reward, columns.after, columns.cut, columns.action if self._indices else _NO_INDICES,
            observations.columns.numbers if self._float32 else _NO_NUMBERS, observations.columns.codes,
            columns.masks, columns.costs if store.has_costs else _NO_COSTS, store.multipliers,
            float(store.reward_offset), float(reward_unit), float(gamma), int(n_steps), *self._arguments,
        )  # fmt: skip
        if not self._indices:
            batch.action[...] = columns.action.take(batch.slot, 0)
        if self._rare_observations:
            observations.fill(batch.obs, batch.slot)
            observations.fill(batch.next_obs, self._ends)
        if size := self._store.implied_mask_size:
            for mask, obs in ((batch.mask, batch.obs), (batch.next_mask, batch.next_obs)):
                assert mask is not None
                # A user's own loop stores the environment's mask, which may allow what has no row.
                mask[...] = masks_of(obs.sets[0], size) & (mask if self._store.mask_size else True)
        return batch


def batch_at(store: Slots, slots: ndarray, reward_unit: float, gamma: float, n_steps: int) -> Batch:
    """Return a new batch of the transitions that start at `slots`."""
    gatherer = Gatherer(store, len(slots))
    gatherer.batch.slot[:] = slots
    return gatherer.gather(reward_unit, gamma, n_steps)


@FixedTypes
@lean
def _gather(
    all_rewards: ndarray, after: ndarray, cut: ndarray, all_actions: ndarray, all_numbers: ndarray,
    all_codes: ndarray, all_masks: ndarray, all_costs: ndarray, multipliers: ndarray,
    reward_offset: float, reward_unit: float, gamma: float, n_steps: int,
    slots: ndarray, one_step: ndarray, ends: ndarray, rewards: ndarray, discounts: ndarray, actions: ndarray,
    numbers: ndarray, next_numbers: ndarray, codes: ndarray, next_codes: ndarray,
    masks: ndarray, next_masks: ndarray,
) -> None:  # fmt: skip
    """Walk from each of `slots` for up to `n_steps` steps to its end, and copy what both of them hold.

    The arrays before `multipliers` have a row for each slot, and those after it one for each transition.
    Numbers, codes, masks and costs are matrices, and the rest are vectors. An empty column is skipped.
    """
    for row in range(len(slots)):
        ends[row], rewards[row], discounts[row] = slots[row], 0.0, 1.0
    # All rows walk step by step and without branches, so that their waits for memory overlap.
    for taken in range(n_steps):
        moved = False
        for row in range(len(slots)):
            here, discount = ends[row], discounts[row]
            following, reward = after[here], all_rewards[here] - reward_offset
            for i in range(len(multipliers)):
                reward -= multipliers[i] * all_costs[here, i]
            # A row stays, and bootstraps, after a truncation, at the present, or where returns are cut.
            steps = (following != NOTHING_YET) & ((taken == 0) | ((cut[here] | one_step[row]) == 0))
            moves = steps & (following != TERMINATED)
            rewards[row] += discount * reward if steps else 0.0
            discounts[row] = discount * gamma * moves if steps else discount
            ends[row] = following if moves else here
            moved |= moves
        if not moved:
            break

    for row in range(len(slots)):
        start, here = slots[row], ends[row]
        rewards[row] /= reward_unit
        if len(all_actions):
            actions[row] = all_actions[start]
        for i in range(all_numbers.shape[1]):
            numbers[row, i], next_numbers[row, i] = all_numbers[start, i], all_numbers[here, i]
        for i in range(all_codes.shape[1]):
            codes[row, i], next_codes[row, i] = all_codes[start, i], all_codes[here, i]
        legal = all_masks.shape[1] == 0
        for i in range(all_masks.shape[1]):
            masks[row, i], next_masks[row, i] = all_masks[start, i], all_masks[here, i]
            legal |= all_masks[here, i]
        if not legal:  # a time limit struck where no action was left, so there is no value to add
            discounts[row] = 0.0
            for i in range(all_masks.shape[1]):
                next_masks[row, i] = True
