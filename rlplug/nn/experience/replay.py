"""The replay buffer."""

from typing import Any

import numpy as np
from numpy import ndarray

from rlplug.contracts.normalizer import Normalizer
from rlplug.contracts.task import Task
from rlplug.contracts.transition import Transition
from rlplug.errors import RlplugError
from rlplug.kernels import lean, new_rng, uniform
from rlplug.nn.experience.priorities import Priorities
from rlplug.nn.experience.slots import NOTHING_YET, Batch, Slots
from rlplug.nn.inputs import as_rows

_NORMALIZER_PERIOD = 256  # observations


class Replay:
    """The latest `capacity` steps of `n_envs` copies, sampled as transitions of up to `n_steps` steps.

    It stores action indices, or with `action_shape` float32 actions. With a `priority_exponent`, large
    errors are replayed more often. A `normalizer` is kept up to date with the stored observations.
    """

    def __init__(
        self,
        task: Task,
        capacity: int,
        rng: np.random.Generator,
        *,
        gamma: float,
        n_steps: int = 1,
        n_envs: int = 1,
        action_shape: tuple[int, ...] | None = None,
        mask_size: int | None = None,
        priority_exponent: float | None = None,
        normalizer: Normalizer | None = None,
    ) -> None:
        if not (min(capacity, n_steps, n_envs) >= 1 and 0 <= gamma <= 1 and 0 <= (priority_exponent or 0) <= 1):
            raise RlplugError(
                "A replay needs capacity, n_steps and n_envs from 1 up, and gamma and priority_exponent from "
                f"0 to 1. They are {capacity}, {n_steps}, {n_envs}, {gamma} and {priority_exponent}."
            )
        self._task, self._n_steps, self._gamma = task, int(n_steps), float(gamma)
        # Each copy's latest observation takes a slot too, and a step writes up to two.
        self._slots = Slots(task, int(capacity) + 2 * n_envs, action_shape, mask_size)
        self._rng = new_rng(rng)
        self._priorities = None if priority_exponent is None else Priorities(float(priority_exponent))
        self._normalizer = normalizer if task.observations.n_numbers else None
        self._normalized = 0

    def add(self, transition: Transition, action: Any = None, cut: bool = False) -> int:
        """Store a transition, with `action` in place of its own if given, and give its slot.

        With `cut`, the n-step returns of earlier steps stop before this one.
        """
        slot = self._slots.add(transition, action, cut)
        if self._priorities:
            self._priorities.add(slot, self._slots.columns.after.item(slot))
        return slot

    def sample(self, size: int, correction: float = 1.0) -> Batch:
        """`size` random transitions. `correction` says how fully their weights undo the priorities' bias."""
        store = self._slots
        if size < 1 or not store.written:
            raise RlplugError(f"Cannot sample {size} transitions from a replay of {store.filled} observations.")
        slots, weights = np.empty(size, np.int64), np.empty(size)
        if self._priorities:
            self._priorities.draw(self._rng, float(correction), slots, weights)
        else:
            _draw_evenly(store.columns.after, store.filled, self._rng, slots, weights)
        return self._batch(slots, weights)

    def take(self, slots: Any) -> Batch:
        """The transitions that start at `slots`, which `add` gave."""
        slots = self._slots.checked(slots)
        return self._batch(slots, np.ones(len(slots)))

    def _batch(self, slots: ndarray, weights: ndarray) -> Batch:
        store = self._slots
        # Statistics are refreshed each time the observations double at first, and then at a steady pace.
        due = min(_NORMALIZER_PERIOD, store.capacity, self._normalized + 1)
        if self._normalizer and store.written - self._normalized >= due:
            for first in range(max(self._normalized, store.written - store.capacity), store.written, 512):
                fresh = np.arange(first, min(first + 512, store.written)) % store.capacity
                self._normalizer.update(store.observations.numbers(fresh))
            self._normalized = store.written
        return store.batch(slots, self._n_steps, self._gamma, weights)

    def reprioritize(self, batch: Batch, errors: Any) -> None:
        """Give the batch's transitions priorities by their `errors` (rows,), in units of a typical reward."""
        if not self._priorities:
            raise RlplugError("This replay has no priorities. Build it with a priority_exponent.")
        slots = self._slots.checked(batch.slot)
        self._priorities.update(slots, as_rows(errors, slots.shape, "errors"))

    def require_memory(self, frames_shared: bool = False) -> None:
        """Refuse a replay that could not fit in this machine's memory by the end of the budget."""
        steps = min(self._slots.capacity, self._task.steps)
        self._task.require_replay_memory(steps, self._slots.bytes_per_slot(frames_shared))

    def state_dict(self) -> dict[str, Any]:
        priorities = self._priorities and self._priorities.state_dict(self._slots.filled)
        own = {"rng": self._rng.copy(), "normalized": self._normalized, "priorities": priorities}
        return {"resume": self._slots.state_dict() | own}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if not (resume := state.get("resume")):
            return
        store = self._slots
        store.load_state_dict(resume)
        self._rng[:], self._normalized = resume["rng"], resume["normalized"]
        if self._priorities:
            holds_transition = store.columns.after[: store.filled] != NOTHING_YET
            self._priorities.load_state_dict(resume["priorities"], holds_transition)


@lean
def _draw_evenly(after: ndarray, filled: int, rng: ndarray, slots: ndarray, weights: ndarray) -> None:
    """Draw `slots` (rows,) among the first `filled` that have something `after` (slots,), all of weight 1."""
    for row in range(len(slots)):
        slot = int(uniform(rng) * filled)
        while after[slot] == NOTHING_YET:
            slot = int(uniform(rng) * filled)
        slots[row], weights[row] = slot, 1.0
