"""Transitions as linked slots: the storage that a replay and a rollout share."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from rlplug.contracts.task import Task
from rlplug.contracts.transition import Transition
from rlplug.errors import RlplugError
from rlplug.kernels import lean
from rlplug.nn.experience.columns import Columns
from rlplug.nn.experience.observations import ObservationStore
from rlplug.nn.inputs import Inputs, as_rows

# What a slot's `after` holds when it is not the slot of the next observation.
NOTHING_YET, TERMINATED = -1, -2
_UNSEEN = object()  # stands for an observation that only its slot remembers
_CLOSED = _UNSEEN, None


@dataclass(slots=True)
class Batch:
    """Transitions, one in each row, in new arrays. A target is `reward + discount * value(next_obs)`."""

    obs: Inputs
    mask: ndarray | None
    """(rows, mask size) booleans, or None where the task has no masks."""
    action: ndarray
    """(rows,) indices, or (rows, *action_shape) float32."""
    reward: ndarray
    """(rows,) the discounted sum of the rewards up to `next_obs`."""
    discount: ndarray
    """(rows,) gamma to the power of the steps taken, or zero if the episode terminated."""
    next_obs: Inputs
    next_mask: ndarray | None
    """Like `mask`. Each row allows something."""
    weight: ndarray
    """(rows,) how much each row's loss should count. Without priorities it is 1."""
    slot: ndarray
    """(rows,) where each transition is stored."""

    def __len__(self) -> int:
        return len(self.slot)


class Slots:
    """A ring of slots. Each holds one observation, what was done there, and the slot that came after.

    So an observation is stored once, and an n-step return follows links that never leave its episode or
    its copy of the environment. Links point to newer slots only, which outlive the slots that name them.
    """

    def __init__(
        self, task: Task, capacity: int, action_shape: tuple[int, ...] | None, mask_size: int | None
    ) -> None:
        self.capacity, self.written = capacity, 0
        self.observations = ObservationStore(task)
        self._actions, self._action_shape = task.actions, action_shape
        self._n_actions = task.n_actions if action_shape is None else 0
        self._mask_size = (task.n_actions if task.masked else 0) if mask_size is None else mask_size
        self.columns: Any = Columns(
            action=((), np.int64) if action_shape is None else (action_shape, np.float32),
            reward=((), np.float64),
            after=((), np.int64),
            cut=((), np.bool_),
            masks=((self._mask_size,), np.bool_),
        )
        self._room = 0
        # Each copy's latest observation, and how many slots had been written before its own.
        self._open: dict[int, tuple[Any, int]] = {}

    @property
    def filled(self) -> int:
        return min(self.written, self.capacity)

    def bytes_per_slot(self, frames_shared: bool) -> int:
        action = 8 if self._action_shape is None else 4 * math.prod(self._action_shape)
        return 24 + action + self._mask_size + self.observations.bytes_per_slot(frames_shared)

    def add(self, transition: Transition, action: Any, cut: bool) -> int:
        """Store a transition, and give its slot."""
        if self._action_shape is not None:
            given = transition.action if action is None else action
            action = as_rows(given, self._action_shape or (1,), "The action").reshape(self._action_shape)
        else:
            action = transition.action_index if action is None else action
            if not 0 <= action < self._n_actions:  # tested here first, to spare a call
                self._actions.check_index(action)
        env_index, columns = transition.env_index, self.columns
        latest, number = self._open.get(env_index, _CLOSED)
        if (
            number is not None
            and self.written - number < self.capacity
            and (latest is transition.obs or self._holds(number % self.capacity, transition))
        ):
            slot = number % self.capacity
        else:  # an episode that was left open keeps a last slot with nothing after it, as if truncated
            slot = self._new_slot(transition.obs, transition.mask, None)
        if transition.terminated:
            columns.after[slot] = TERMINATED
        else:
            after = self._new_slot(transition.next_obs, transition.next_mask, slot)
            columns.after[slot] = after
        columns.action[slot], columns.reward[slot], columns.cut[slot] = action, transition.reward, cut
        if transition.terminated or transition.truncated:
            self._open.pop(env_index, None)
        else:
            self._open[env_index] = transition.next_obs, self.written - 1
        return slot

    def _holds(self, slot: int, transition: Transition) -> bool:
        mask = transition.mask if self._mask_size else None
        same_mask = mask is None or np.array_equal(self.columns.masks[slot], mask)
        return same_mask and self.observations.holds(slot, transition.obs)

    def _new_slot(self, obs: Any, mask: Any, previous: int | None) -> int:
        slot = self.written % self.capacity
        if slot == self._room:
            self._grow()
        try:
            self.observations.put(slot, obs, previous)
            if self._mask_size:
                self.columns.masks[slot] = True if mask is None else mask
        except (TypeError, ValueError, LookupError) as error:
            raise RlplugError(f"A transition's observation or mask does not fit the task: {error}") from None
        self.columns.after[slot] = NOTHING_YET
        self.written += 1
        return slot

    def _grow(self) -> None:
        self._room = min(self.capacity, self._room + max(256, self._room // 8))
        self.columns.grow(self._room)
        self.observations.grow(self._room)

    def clear(self) -> None:
        self.written, self._open = 0, {}

    def batch(self, slots: ndarray, n_steps: int, gamma: float, weight: ndarray) -> Batch:
        """The transitions of up to `n_steps` steps that start at `slots`, each of which must hold one."""
        columns, inputs, rows = self.columns, self.observations.inputs, len(slots)
        reward, discount, ends = np.empty(rows), np.empty(rows), np.empty(rows, np.int64)
        _follow_links(columns.reward, columns.after, columns.cut, n_steps, gamma, slots, reward, discount, ends)
        mask = next_mask = None
        if self._mask_size:
            mask, next_mask = columns.masks.take(slots, 0), columns.masks.take(ends, 0)
            _end_where_nothing_is_legal(next_mask, discount)
        action = columns.action.take(slots, 0)
        return Batch(inputs(slots), mask, action, reward, discount, inputs(ends), next_mask, weight, slots)

    def checked(self, slots: Any) -> ndarray:
        """`slots` as an array, if each holds a transition."""
        array = np.array(slots)
        if array.ndim == 1 and array.size and array.dtype.kind in "iu":
            array = array.astype(np.int64, copy=False)
            if _hold_transitions(self.columns.after, self.filled, array):
                return array
        raise RlplugError(f"{slots!r:.200} is no list of slots that hold transitions.")

    def state_dict(self) -> dict[str, Any]:
        return {
            "written": self.written,
            "open": sorted([env_index, number] for env_index, (_, number) in self._open.items()),
            "observations": self.observations.state_dict(self.filled),
            **self.columns.state_dict(self.filled),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.written = state["written"]
        self._room = filled = self.filled
        self._open = {env_index: (_UNSEEN, number) for env_index, number in state["open"]}
        self.observations.load_state_dict(state["observations"], filled)
        self.columns.load_state_dict(state, filled)
        # Kernels do not check their indices.
        after, action = self.columns.after[:filled], self.columns.action[:filled]
        if not (
            ((after >= TERMINATED) & (after < filled)).all()
            and (self._action_shape is not None or ((action >= 0) & (action < self._n_actions)).all())
            and all(0 <= number < self.written for _, number in self._open.values())
            and (filled == 0 or (after != NOTHING_YET).any())
        ):
            raise ValueError("the stored transitions hold an index outside its range")


@lean
def _follow_links(
    rewards: ndarray, after: ndarray, cut: ndarray, n_steps: int, gamma: float,
    slots: ndarray, returns: ndarray, discounts: ndarray, ends: ndarray,
) -> None:  # fmt: skip
    """Walk from each of `slots` for up to `n_steps` steps. The first arrays are (slots,), the last (rows,)."""
    for row in range(len(slots)):
        here, total, discount = slots[row], 0.0, 1.0
        for taken in range(n_steps):
            # Bootstrap from here after a truncation, at the present, or where returns are cut.
            if after[here] == NOTHING_YET or (taken and cut[here]):
                break
            total += discount * rewards[here]
            if after[here] == TERMINATED:
                discount = 0.0
                break
            here, discount = after[here], discount * gamma
        returns[row], discounts[row], ends[row] = total, discount, here


@lean
def _end_where_nothing_is_legal(masks: ndarray, discounts: ndarray) -> None:
    """A time limit may strike where no action is left. `masks` is (rows, size), and `discounts` (rows,)."""
    for row in range(len(masks)):
        legal = False
        for entry in range(masks.shape[1]):
            legal |= masks[row, entry]
        if not legal:
            discounts[row] = 0.0
            for entry in range(masks.shape[1]):
                masks[row, entry] = True


@lean
def _hold_transitions(after: ndarray, filled: int, slots: ndarray) -> bool:
    """Whether each of `slots` (rows,) is below `filled`, with something in `after` (slots,)."""
    for slot in slots:  # noqa: SIM110  numba compiles no generator here
        if not 0 <= slot < filled or after[slot] == NOTHING_YET:
            return False
    return True
