"""This module stores transitions as linked slots, for a replay and a rollout alike."""

import math
from typing import Any

import numpy as np
from numpy import ndarray

from rlplug.contracts.task import Task
from rlplug.contracts.transition import Transition
from rlplug.errors import RlplugError
from rlplug.kernels import lean
from rlplug.nn.experience.columns import Columns
from rlplug.nn.experience.observations import ObservationStore
from rlplug.nn.experience.priorities import Priorities
from rlplug.nn.inputs import as_rows

# What a slot's `after` holds when it is not the slot of the next observation.
NOTHING_YET, TERMINATED = -1, -2
_UNSEEN = object()  # stands for an observation that only its slot remembers
_CLOSED = _UNSEEN, -1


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
        self.mask_size = (task.n_actions if task.masked else 0) if mask_size is None else mask_size
        self.columns: Any = Columns(
            action=((), np.int64) if action_shape is None else (action_shape, np.float32),
            reward=((), np.float64),
            after=((), np.int64),
            cut=((), np.bool_),
            masks=((self.mask_size,), np.bool_),
        )
        self.priorities: Priorities | None = None
        self._allocated = 0
        # The commonest observation needs no coding, and goes straight into its column.
        self._vectors = self.observations.columns if task.observations.is_vector else None
        # Each environment's latest observation, and how many slots had been written before its own.
        self._open: dict[int, tuple[Any, int]] = {}

    @property
    def filled(self) -> int:
        return min(self.written, self.capacity)

    def bytes_per_slot(self, frames_shared: bool) -> int:
        action = 8 if self.action_shape is None else 4 * math.prod(self.action_shape)
        return 24 + action + self.mask_size + self.observations.bytes_per_slot(frames_shared)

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
        env_index, columns = transition.env_index, self.columns
        latest, number = self._open.get(env_index, _CLOSED)
        slot = number % self.capacity
        if not (
            number >= 0
            and self.written - number < self.capacity
            and (latest is transition.obs or self._holds(slot, transition))
        ):
            # An episode that was left open keeps a last slot with nothing after it, as if truncated.
            slot = self._new_slot(transition.obs, transition.mask, None)
        if transition.terminated:
            after, self._open[env_index] = TERMINATED, _CLOSED
        else:
            after = self._new_slot(transition.next_obs, transition.next_mask, slot)
            self._open[env_index] = (
                _CLOSED if transition.truncated else (transition.next_obs, self.written - 1)
            )
        columns.action[slot] = action
        columns.reward[slot] = transition.reward
        columns.after[slot] = after
        columns.cut[slot] = cut
        if self.priorities:
            self.priorities.add(slot, after)
        return slot

    @property
    def open_episodes(self) -> int:
        return sum(number >= 0 for _, number in self._open.values())

    def _holds(self, slot: int, transition: Transition) -> bool:
        mask = transition.mask if self.mask_size else None
        same_mask = mask is None or np.array_equal(self.columns.masks[slot], mask)
        return same_mask and self.observations.holds(slot, transition.obs)

    def _new_slot(self, obs: Any, mask: Any, previous: int | None) -> int:
        slot = self.written % self.capacity
        if slot == self._allocated:
            self._grow()
        try:
            if self._vectors:
                self._vectors.numbers[slot] = obs
            else:
                self.observations.put(slot, obs, previous)
            if self.mask_size:
                self.columns.masks[slot] = True if mask is None else mask
        except (TypeError, ValueError, LookupError) as error:
            raise RlplugError(f"A transition's observation or mask does not fit the task: {error}") from None
        self.columns.after[slot] = NOTHING_YET
        self.written += 1
        return slot

    def _grow(self) -> None:
        self._allocated = min(self.capacity, self._allocated + max(256, self._allocated // 8))
        self.columns.grow(self._allocated)
        self.observations.grow(self._allocated)
        if self.priorities:
            self.priorities.grow(self._allocated)

    def forget(self) -> None:
        self.written, self._open = 0, {}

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
            "open": sorted(
                [env_index, number] for env_index, (_, number) in self._open.items() if number >= 0
            ),
            "observations": self.observations.state_dict(self.filled),
            **self.columns.state_dict(self.filled),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.written = state["written"]
        self._allocated = filled = self.filled
        self._open = {env_index: (_UNSEEN, number) for env_index, number in state["open"]}
        self.observations.load_state_dict(state["observations"], filled)
        self.columns.load_state_dict(state, filled)
        # Kernels do not check their indices.
        after, action = self.columns.after[:filled], self.columns.action[:filled]
        if not (
            ((after >= TERMINATED) & (after < filled)).all()
            and (self.action_shape is not None or ((action >= 0) & (action < self._n_actions)).all())
            and all(0 <= number < self.written for _, number in self._open.values())
            and (filled == 0 or (after != NOTHING_YET).any())
        ):
            raise ValueError("the stored transitions hold an index outside its range")


@lean
def _hold_transitions(after: ndarray, filled: int, slots: ndarray) -> bool:
    """Say whether each of `slots` (rows,) is below `filled`, with something in `after` (slots,)."""
    for slot in slots:  # noqa: SIM110  numba compiles no generator here
        if not 0 <= slot < filled or after[slot] == NOTHING_YET:
            return False
    return True
