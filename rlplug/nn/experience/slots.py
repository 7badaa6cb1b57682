"""This module stores transitions as linked slots, for a replay and a rollout alike."""

import math
from operator import mul
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

from rlplug.contracts.task import Task
from rlplug.contracts.transition import Transition, Transitions
from rlplug.contracts.unbatching import Rows
from rlplug.errors import RlplugError
from rlplug.kernels import FixedTypes, lean
from rlplug.nn.experience.columns import Columns
from rlplug.nn.experience.observations import ObservationStore
from rlplug.nn.experience.priorities import Priorities, assign
from rlplug.nn.inputs import as_rows

if TYPE_CHECKING:
    from rlplug.nn.experience.hindsight import Hindsight

# What a slot's `after` holds when it is not the slot of the next observation.
NOTHING_YET, TERMINATED = -1, -2
MAX_ENVS = 2**20
_CLOSED = -1
_NO_TREE, _NO_MULTIPLIERS, _NO_MASKS = np.zeros(0), np.zeros(0), np.zeros((0, 0), np.bool_)
_UNSEEN = object()


class Slots:
    """This is a ring buffer of slots. Each holds one observation, what was done there, and the slot that came after.

    So an observation is stored once, and an n-step return follows links that never leave its episode or
    its environment. Links point to newer slots only, which outlive the slots that name them.
    """

    def __init__(
        self, task: Task, capacity: int, action_shape: tuple[int, ...] | None, mask_size: int | None
    ) -> None:
        if action_shape is None and task.actions.count is None:
            raise RlplugError(
                f"Give the buffer an action_shape: the actions of {task.action_space} have no indices."
            )
        self.capacity, self.written = capacity, 0
        self.observations = ObservationStore(task)
        self._actions, self.action_shape = task.actions, action_shape
        self._n_actions = task.n_actions if action_shape is None else 0
        self.multipliers = _NO_MULTIPLIERS if task.multipliers is None else task.multipliers
        """Rewards are stored without their penalties, and get those of the moment when they are read."""
        self.reward_offset = 0.0
        """This is taken off each step's reward when it is read."""
        costs = {"costs": (self.multipliers.shape, np.float64)} if len(self.multipliers) else {}
        self.mask_size = (task.n_actions if task.mask_source else 0) if mask_size is None else mask_size
        self.implied_mask_size = task.n_actions if mask_size is None and task.picked_rows else 0
        """Masks that follow from a set's rows alone are not stored. A batch gets them in this size."""
        self.columns: Any = Columns(
            action=((), np.int64) if action_shape is None else (action_shape, np.float32),
            reward=((), np.float64),
            after=((), np.int64),
            cut=((), np.bool_),
            masks=((self.mask_size,), np.bool_),
            **costs,
        )
        self.has_costs = bool(costs)
        self.priorities: Priorities | None = None
        self.hindsight: Hindsight | None = None
        self._allocated = 0
        # The commonest observation needs no coding, and goes straight into its column.
        self._vectors = self.observations.columns if task.observations.is_vector else None
        coder = task.observations
        self._rows = Rows(task)
        # Images and sets are kept as objects, and so are stored row by row.
        self._is_flat = len(coder.numeric_leaves) + len(coder.categorical_leaves) == len(coder.leaves)
        # For each environment, how many slots had been written before that of its latest observation.
        self._open = np.full(1, _CLOSED)
        # The very objects that `add` last stored there, which spare it a comparison.
        self._latest: dict[int, Any] = {}

    @property
    def filled(self) -> int:
        return min(self.written, self.capacity)

    def bytes_per_slot(self, frames_shared: bool) -> int:
        action = 8 if self.action_shape is None else 4 * math.prod(self.action_shape)
        costs = 8 * len(self.multipliers)
        goals = self.hindsight.bytes_per_slot if self.hindsight else 0
        return 24 + action + costs + goals + self.mask_size + self.observations.bytes_per_slot(frames_shared)

    def add(self, transition: Transition, action: Any = None, cut: bool = False) -> int:
        """Store a transition, with `action` in place of its own if given, and give its slot.

        With `cut`, the n-step returns of earlier steps stop before this one.
        """
        if self.action_shape is not None:
            given = transition.action if action is None else action
            action = as_rows(given, self.action_shape or (1,), "The action").reshape(self.action_shape)
        else:
            action = transition.action_index if action is None else action
            if not 0 <= action < self._n_actions:  # tested here first, to spare a call
                self._actions.check_index(action)
        reward = transition.reward
        if self.has_costs:
            costs, multipliers = transition.costs, self.multipliers.tolist()
            if type(costs) is not ndarray or costs.shape != self.multipliers.shape:
                costs = self._costs(costs, ())
            if any(multipliers):  # for so few numbers, NumPy is slower
                reward = reward + sum(map(mul, multipliers, costs.tolist()))
        env_index, columns, written = transition.env_index, self.columns, self.written
        if not 0 <= env_index < len(self._open):
            self._admit(env_index)
        if written + 2 > self._allocated < self.capacity:
            self._grow(written + 2)
        number = self._open.item(env_index)
        slot = number % self.capacity
        if not (
            _is_kept(number, written, self.capacity)
            and (self._latest.get(env_index, _UNSEEN) is transition.obs or self._holds(slot, transition))
        ):
            slot = written % self.capacity
            self._put(slot, transition.obs, transition.mask, None)
            columns.after[slot] = NOTHING_YET  # so it stays if the next observation is refused
            self.written = written = written + 1
        if not transition.terminated:
            self._put(written % self.capacity, transition.next_obs, transition.next_mask, slot)
        priorities = self.priorities
        self.written = _link_one.call(
            columns.reward, columns.after, columns.cut, self._open,
            priorities.tree if priorities else _NO_TREE, priorities.highest if priorities else 0.0,
            self.capacity, written, slot, int(env_index), float(reward),
            bool(transition.terminated), bool(transition.truncated), bool(cut),
        )  # fmt: skip
        columns.action[slot] = action
        if self.has_costs:
            columns.costs[slot] = costs
        self._latest[env_index] = transition.next_obs
        if self.hindsight:
            self.hindsight.note(self, slot, transition)
        return slot

    def add_arrays(self, transitions: Transitions, actions: Any = None, cut: Any = None) -> ndarray:
        """Store a step of several environments as `add` would row by row, and give the slots (rows,).

        `actions` stand in place of their own if given, and `cut` has a flag for each row.
        """
        rows = len(transitions)
        if not rows:
            return np.zeros(0, np.int64)
        shape, encoder = (rows,), self.observations.encoder
        reward = _array(transitions.reward, np.float64, shape, "reward")
        terminated = _array(transitions.terminated, np.bool_, shape, "terminated")
        truncated = _array(transitions.truncated, np.bool_, shape, "truncated")
        cut = np.zeros(rows, np.bool_) if cut is None else _array(cut, np.bool_, shape, "cut")
        mask, next_mask = self._masks(transitions.mask, rows), self._masks(transitions.next_mask, rows)
        actions = self._checked_actions(transitions, actions)
        if self.has_costs:
            costs = self._costs(transitions.costs, shape)
            reward = reward + costs @ self.multipliers
        env_index = _array(transitions.env_index, np.int64, shape, "env_index")
        while (outside := _first_outside.call(env_index, len(self._open))) >= 0:
            self._admit(env_index[outside])
        obs, next_obs = encoder.encode_arrays(transitions.obs), encoder.encode_arrays(transitions.next_obs)
        if not len(obs) == len(next_obs) == rows:
            raise RlplugError(f"There are {rows} rewards, {len(obs)} obs and {len(next_obs)} next_obs.")
        if self.hindsight or not self._is_flat:
            return np.array([*map(self.add, self._rows.transitions(transitions), actions, cut)], np.int64)

        if self.written + 2 * rows > self._allocated < self.capacity:
            self._grow(self.written + 2 * rows)
        columns, stored, priorities = self.columns, self.observations.columns, self.priorities
        slots, dtype = np.empty(rows, np.int64), stored.numbers.dtype
        self.written = _add_rows.call(
            columns.reward, columns.after, columns.cut, self._open,
            priorities.tree if priorities else _NO_TREE, priorities.highest if priorities else 0.0,
            self.capacity, self.written, slots, env_index, reward, terminated, truncated, cut,
            stored.numbers.view(np.uint8), _bytes(obs.numbers, dtype), _bytes(next_obs.numbers, dtype),
            stored.codes, obs.codes, next_obs.codes, columns.masks, mask, next_mask,
        )  # fmt: skip
        columns.action[slots] = actions
        if self.has_costs:
            columns.costs[slots] = costs
        self._latest.clear()
        return slots

    def _checked_actions(self, transitions: Transitions, actions: Any) -> ndarray:
        shape = (len(transitions), *(self.action_shape or ()))
        if self.action_shape is not None:
            return _array(transitions.action if actions is None else actions, np.float32, shape, "action")
        given = transitions.action_index if actions is None else actions
        indices = _array(given, np.int64, shape, "action_index")
        if (outside := _first_outside.call(indices, self._n_actions)) >= 0:
            self._actions.check_index(indices[outside])
        return indices

    def _costs(self, given: Any, rows: tuple[int, ...]) -> ndarray:
        """Return the costs of one step or of `rows`. A step without any, as a teacher's is, was not penalised."""
        shape = (*rows, len(self.multipliers))
        return np.zeros(shape) if given is None else _array(given, np.float64, shape, "costs")

    def rewards(self, slots: Any) -> ndarray:
        """Return the rewards in `slots`, less the offset and the present penalties."""
        rewards = self.columns.reward[slots] - self.reward_offset
        return rewards - self.columns.costs[slots] @ self.multipliers if self.has_costs else rewards

    def _masks(self, given: Any, rows: int) -> ndarray:
        if not self.mask_size:
            return _NO_MASKS
        shape = rows, self.mask_size
        return np.ones(shape, np.bool_) if given is None else _array(given, np.bool_, shape, "mask")

    def _admit(self, env_index: int) -> None:
        if not 0 <= env_index < MAX_ENVS:
            raise RlplugError(f"env_index = {env_index}, but it should be from 0 to {MAX_ENVS - 1:,}.")
        self._open = np.concatenate([self._open, np.full(env_index + 1, _CLOSED)])

    @property
    def open_episodes(self) -> int:
        return int(np.count_nonzero(self._open != _CLOSED))

    def _holds(self, slot: int, transition: Transition) -> bool:
        mask = True if transition.mask is None else transition.mask
        try:
            same_mask = not self.mask_size or (self.columns.masks[slot] == np.asarray(mask, np.bool_)).all()
        except ValueError:  # storing it says what is wrong
            return False
        return same_mask and self.observations.holds(slot, transition.obs)

    def _put(self, slot: int, obs: Any, mask: Any, previous: int | None) -> None:
        try:
            if self._vectors:
                self._vectors.numbers[slot] = obs
            else:
                self.observations.put(slot, obs, previous)
            if self.mask_size:
                self.columns.masks[slot] = True if mask is None else mask
        except (TypeError, ValueError, LookupError) as error:
            raise RlplugError(f"A transition's observation or mask does not fit the task: {error}") from None

    def _grow(self, needed: int) -> None:
        self._allocated = min(self.capacity, max(needed, self._allocated + max(256, self._allocated // 8)))
        self.columns.grow(self._allocated)
        self.observations.grow(self._allocated)
        if self.priorities:
            self.priorities.grow(self._allocated)
        if self.hindsight:
            self.hindsight.columns.grow(self._allocated)

    def forget(self) -> None:
        self.written, self._open[:] = 0, _CLOSED

    def checked(self, slots: Any) -> ndarray:
        """Return `slots` as an array, and refuse them unless each holds a transition."""
        array = np.array(slots)
        if array.ndim == 1 and array.size and array.dtype.kind in "iu":
            array = array.astype(np.int64, copy=False)
            if _hold_transitions(self.columns.after, self.filled, array):
                return array
        raise RlplugError(f"{slots!r:.200} is no list of slots that hold transitions.")

    def state_dict(self) -> dict[str, Any]:
        return {
            "written": self.written,
            "open": [[env, number] for env, number in enumerate(self._open.tolist()) if number != _CLOSED],
            "observations": self.observations.state_dict(self.filled),
            **self.columns.state_dict(self.filled),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.written = state["written"]
        self._allocated = filled = self.filled
        self._open[:], self._latest = _CLOSED, {}
        for env_index, number in state["open"]:
            if not 0 <= env_index < len(self._open):
                self._admit(env_index)
            self._open[env_index] = number
        self.observations.load_state_dict(state["observations"], filled)
        self.columns.load_state_dict(state, filled)
        # Kernels do not check their indices.
        after, action = self.columns.after[:filled], self.columns.action[:filled]
        if not (
            ((after >= TERMINATED) & (after < filled)).all()
            and (self.action_shape is not None or ((action >= 0) & (action < self._n_actions)).all())
            and all(0 <= number < self.written for _, number in state["open"])
            and (filled == 0 or (after != NOTHING_YET).any())
        ):
            raise ValueError("the stored transitions hold an index outside its range")


def _array(given: Any, dtype: Any, shape: tuple[int, ...], name: str) -> ndarray:
    """Return a field of `Transitions` in the type and layout that kernels rely on."""
    try:
        array = np.ascontiguousarray(given, dtype)
        if array.shape == shape:
            return array
    except TypeError, ValueError:
        pass
    raise RlplugError(f"The transitions' {name} should be numbers of shape {shape}, and is {given!r:.200}.")


def _bytes(numbers: ndarray, dtype: Any) -> ndarray:
    """Return the rows as they are stored, byte by byte, so that one kernel serves every dtype."""
    return numbers.astype(dtype, copy=False).view(np.uint8)


def _is_kept(number: int, written: int, capacity: int) -> bool:
    """Say whether the slot that was written after `number` others can still be linked to a new one."""
    return number >= 0 and written - number < capacity


_compiled_is_kept = lean(_is_kept)


@lean
def _link(
    rewards: ndarray, after: ndarray, cuts: ndarray, open_slots: ndarray, tree: ndarray, priority: float,
    capacity: int, written: int, slot: int, env_index: int, reward: float,
    terminated: bool, truncated: bool, cut: bool,
) -> int:  # fmt: skip
    """Make a transition of the observation in `slot`, and return how many slots are then written.

    Unless it terminated, it leads to the next slot to be written. The first three arrays are (slots,),
    `open_slots` is (environments,), and `tree` is empty without priorities.
    """
    following = TERMINATED if terminated else written % capacity
    rewards[slot], after[slot], cuts[slot] = reward, following, cut
    open_slots[env_index] = _CLOSED if terminated or truncated else written
    if len(tree):
        assign(tree, slot, priority)
    if terminated:
        return written
    # If the episode does not go on from there, that slot stays so, as if it was truncated.
    after[following] = NOTHING_YET
    if len(tree):
        assign(tree, following, 0.0)
    return written + 1


_link_one = FixedTypes(_link)


@FixedTypes
@lean
def _add_rows(
    rewards: ndarray, after: ndarray, cuts: ndarray, open_slots: ndarray, tree: ndarray, priority: float,
    capacity: int, written: int, slots: ndarray, env_index: ndarray, reward: ndarray,
    terminated: ndarray, truncated: ndarray, cut: ndarray,
    all_numbers: ndarray, numbers: ndarray, next_numbers: ndarray,
    all_codes: ndarray, codes: ndarray, next_codes: ndarray,
    all_masks: ndarray, masks: ndarray, next_masks: ndarray,
) -> int:  # fmt: skip
    """Store and link each row, fill `slots`, and return how many slots are then written.

    The arguments are those of `_link` with an element for each row, and then matrices of observations.
    """
    for row in range(len(slots)):
        number = open_slots[env_index[row]]
        slot = number % capacity
        if not (
            _compiled_is_kept(number, written, capacity)
            and _same_row(all_numbers, slot, numbers, row)
            and _same_row(all_codes, slot, codes, row)
            and _same_row(all_masks, slot, masks, row)
        ):
            slot, written = written % capacity, written + 1
            _copy_row(all_numbers, slot, numbers, row)
            _copy_row(all_codes, slot, codes, row)
            _copy_row(all_masks, slot, masks, row)
        slots[row] = slot
        written = _link(
            rewards, after, cuts, open_slots, tree, priority, capacity, written, slot, env_index[row],
            reward[row], terminated[row], truncated[row], cut[row],
        )  # fmt: skip
        if not terminated[row]:
            _copy_row(all_numbers, after[slot], next_numbers, row)
            _copy_row(all_codes, after[slot], next_codes, row)
            _copy_row(all_masks, after[slot], next_masks, row)
    return written


@lean
def _same_row(column: ndarray, slot: int, given: ndarray, row: int) -> bool:
    same = True
    for i in range(column.shape[1]):
        same &= column[slot, i] == given[row, i]
    return same


@lean
def _copy_row(column: ndarray, slot: int, given: ndarray, row: int) -> None:
    for i in range(column.shape[1]):
        column[slot, i] = given[row, i]


@FixedTypes
@lean
def _first_outside(indices: ndarray, count: int) -> int:
    """Return the first row of `indices` (rows,) that is not from 0 to below `count`, or -1."""
    for row in range(len(indices)):
        if not 0 <= indices[row] < count:
            return row
    return -1


@lean
def _hold_transitions(after: ndarray, filled: int, slots: ndarray) -> bool:
    """Say whether each of `slots` (rows,) is below `filled`, with something in `after` (slots,)."""
    for slot in slots:  # noqa: SIM110  numba compiles no generator here
        if not 0 <= slot < filled or after[slot] == NOTHING_YET:
            return False
    return True
