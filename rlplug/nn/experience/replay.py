"""This module has the replay buffer."""

from typing import Any

import numpy as np
from numpy import ndarray

from rlplug.contracts.task import Task
from rlplug.errors import RlplugError
from rlplug.kernels import FixedTypes, lean, new_rng, uniform
from rlplug.nn.experience.batches import Batch, Gatherer, batch_at
from rlplug.nn.experience.hindsight import Hindsight
from rlplug.nn.experience.priorities import Priorities
from rlplug.nn.experience.slots import NOTHING_YET, Slots
from rlplug.nn.inputs import as_rows
from rlplug.nn.rewards import RewardScale
from rlplug.spaces.normalizer import Normalizer

_NORMALIZER_PERIOD = 256  # observations
_MAX_DRAWS = 1_000_000


class Replay(Slots):
    """A replay holds the latest `capacity` steps of `n_envs` environments, and samples `n_steps`-step transitions.

    It stores action indices, or with `action_shape` float32 actions. With a `priority_exponent`, large
    errors are replayed more often. A `normalizer` is kept up to date with the stored observations.
    With `hindsight`, each step is also sampled with `n_sampled_goal` goals that were achieved later, whose
    rewards a `reward_scale` is told of.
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
        hindsight: bool = False,
        n_sampled_goal: int = 4,
        reward_scale: RewardScale | None = None,
    ) -> None:
        if not (
            min(capacity, n_steps, n_envs) >= 1 and 0 <= gamma <= 1 and 0 <= (priority_exponent or 0) <= 1
        ):
            raise RlplugError(
                "A replay needs capacity, n_steps and n_envs from 1 up, and gamma and priority_exponent from "
                f"0 to 1. They are {capacity}, {n_steps}, {n_envs}, {gamma} and {priority_exponent}."
            )
        self._task = task
        self.gamma, self.n_steps = gamma, n_steps
        """These apply to the batches to come, and may be changed."""
        # Each environment's latest observation takes a slot too, and a step writes up to two.
        super().__init__(task, int(capacity) + 2 * n_envs, action_shape, mask_size)
        self._rng = new_rng(rng)
        self.priorities = None if priority_exponent is None else Priorities(float(priority_exponent))
        self._normalizer = normalizer if task.observations.n_numbers or task.observations.set else None
        self.hindsight = Hindsight(task, self, n_sampled_goal, rng, reward_scale) if hindsight else None
        self._normalized = self._normalizer_due = 0
        self._reused: Gatherer | None = None

    def sample(
        self, size: int, reward_unit: float = 1.0, correction: float = 1.0, reuse: bool = False
    ) -> Batch:
        """Return `size` random transitions, with their rewards divided by `reward_unit`.

        `correction` says how fully their weights undo the priorities' bias. With `reuse`, the batch of the
        last such call is overwritten, which is quicker than making a new one.
        """
        written, gatherer = self.written, self._reused
        if not (reuse and gatherer and gatherer.rows == size):
            if size < 1 or not written:
                raise RlplugError(
                    f"Cannot sample {size} transitions from a replay of {self.filled} observations."
                )
            gatherer = Gatherer(self, size)
            self._reused = gatherer if reuse else self._reused
        if self._normalizer and written >= self._normalizer_due:
            self._update_normalizer(self._normalizer)
        batch = gatherer.batch
        if self.priorities:
            self.priorities.draw(self._rng, float(correction), batch.slot, batch.weight)
        elif not _draw_uniformly.call(self.columns.after, written, self.capacity, self._rng, batch.slot):
            raise RlplugError("Cannot sample from a replay that holds no whole transition.")
        if self.hindsight:
            return self.hindsight.gather(self, gatherer, self._rng, reward_unit, self.gamma, self.n_steps)
        return gatherer.gather(reward_unit, self.gamma, self.n_steps)

    def take(self, slots: Any, reward_unit: float = 1.0) -> Batch:
        """Return the transitions that start at `slots`, which `add` gave. They have their real goals."""
        slots = self.checked(slots)
        if self._normalizer and self.written >= self._normalizer_due:
            self._update_normalizer(self._normalizer)
        return batch_at(self, slots, reward_unit, self.gamma, self.n_steps)

    def _update_normalizer(self, normalizer: Normalizer) -> None:
        written, chunk = self.written, 2 * _NORMALIZER_PERIOD
        for first in range(max(self._normalized, written - self.capacity), written, chunk):
            slots = np.arange(first, min(first + chunk, written)) % self.capacity
            self.observations.feed(normalizer, slots)
            if self.hindsight and self._task.observations.n_numbers:
                normalizer.update(self.hindsight.with_achieved_goals(self.observations.numbers(slots)))
        self._set_normalized(written)

    def _set_normalized(self, count: int) -> None:
        """Schedule the normalizer's next update: when the observations have doubled, and later at a steady pace."""
        self._normalized = count
        self._normalizer_due = count + min(count + 1, _NORMALIZER_PERIOD, self.capacity)

    def reprioritize(self, batch: Batch, errors: Any) -> None:
        """Give the batch's transitions priorities by their `errors` (rows,), in units of a typical reward."""
        if not self.priorities:
            raise RlplugError("This replay has no priorities. Build it with a priority_exponent.")
        slots = np.ascontiguousarray(batch.slot, np.int64)  # the batch may be of the caller's making
        self.priorities.update(slots, as_rows(errors, slots.shape, "errors"))

    def require_memory(self, frames_shared: bool = False) -> None:
        """Refuse a replay that could not fit in this machine's memory by the end of the budget."""
        steps = min(self.capacity, self._task.steps)
        self._task.require_replay_memory(steps, self.bytes_per_slot(frames_shared))

    def state_dict(self) -> dict[str, Any]:
        priorities = self.priorities and self.priorities.state_dict(self.filled)
        own = {"rng": self._rng.copy(), "normalized": self._normalized, "priorities": priorities}
        if self.hindsight:
            own["hindsight"] = self.hindsight.state_dict(self.filled)
        return {"resume": super().state_dict() | own}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if not (resume := state.get("resume")):
            return
        super().load_state_dict(resume)
        self._rng[:], self._reused = resume["rng"], None
        self._set_normalized(resume["normalized"])
        if self.hindsight:
            self.hindsight.load_state_dict(resume["hindsight"], self.filled)
        if self.priorities:
            self.priorities.load_state_dict(
                resume["priorities"], self.columns.after[: self.filled] != NOTHING_YET
            )


@FixedTypes
@lean
def _draw_uniformly(after: ndarray, written: int, capacity: int, rng: ndarray, slots: ndarray) -> bool:
    """Draw `slots` (rows,) among those that have something `after` (slots,). False means that none has."""
    filled = min(written, capacity)
    for row in range(len(slots)):
        for _ in range(_MAX_DRAWS):
            slots[row] = int(uniform(rng) * filled)
            if after[slots[row]] != NOTHING_YET:
                break
        else:
            return False
    return True
