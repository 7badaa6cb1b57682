"""This module holds a teacher's demonstrations, for an imitation loss whose weight decays during training."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rlplug.contracts.task import Task
from rlplug.contracts.transition import Demonstration
from rlplug.nn.experience.batches import Batch
from rlplug.nn.experience.replay import Replay

_MIN_STEPS = 5_000  # fewer teach a critic too little to be trusted
_LAST_WEIGHT = 0.01  # the loss's weight decays exponentially from 1 to this


class Lessons:
    """Lessons are a buffer of demonstrations. It is empty, and false, before `fill` and after its weight has decayed.

    It stores action indices, or with `action_shape` float32 actions.
    """

    def __init__(self, task: Task, action_shape: tuple[int, ...] | None = None) -> None:
        self._task, self._action_shape = task, action_shape
        self._replay: Replay | None = None
        self._size = self._until = 0

    def __bool__(self) -> bool:
        return self._replay is not None

    def fill(
        self,
        demonstrations: Sequence[Demonstration],
        advice_of: Callable[[Demonstration], Any],
        rng: np.random.Generator,
    ) -> None:
        self._until = max(self._task.steps // 2, _MIN_STEPS)
        replay = self._open(2 * len(demonstrations), rng)  # an episode's last observation takes a slot too
        for step in demonstrations:
            replay.add(step, advice_of(step))

    def _open(self, size: int, rng: np.random.Generator) -> Replay:
        self._size = size
        self._replay = Replay(self._task, size, rng, gamma=0, action_shape=self._action_shape)
        return self._replay

    def draw(self, rows: int, step: int) -> tuple[Batch, float]:
        """Return random steps with the teacher's advice as their `action`, and the loss's weight at `step`."""
        assert self._replay
        batch = self._replay.sample(rows, reuse=True)
        if step >= self._until:
            self._replay = None
        return batch, _LAST_WEIGHT ** (step / self._until)

    def state_dict(self) -> dict[str, Any]:
        if self._replay is None:
            return {}
        return {"resume": {"size": self._size, "until": self._until, "store": self._replay.state_dict()}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._replay = None
        if resume := state.get("resume"):
            self._until = resume["until"]
            self._open(resume["size"], np.random.default_rng(0)).load_state_dict(resume["store"])
