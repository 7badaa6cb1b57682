"""A teacher's choices, to which an agent is held less and less as it gains experience of its own."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rlplug.contracts.task import Task
from rlplug.contracts.transition import Demonstration
from rlplug.nn.experience.batches import Batch
from rlplug.nn.experience.replay import Replay

_LEAST_STEPS = 5_000  # fewer teach a critic too little to be trusted
_LAST_WEIGHT = 0.01


class Lessons:
    """Empty until it is filled, and again once its weight has faded. It is true while it holds any.

    It stores action indices, or with `action_shape` float32 actions.
    """

    def __init__(self, task: Task, action_shape: tuple[int, ...] | None = None) -> None:
        self._task, self._action_shape = task, action_shape
        self._store: Replay | None = None
        self._size = self._until = 0

    def __bool__(self) -> bool:
        return self._store is not None

    @staticmethod
    def held_until(budget: int) -> int:
        """The step of training at which lessons end."""
        return max(budget // 2, _LEAST_STEPS)

    @staticmethod
    def weight(step: int, until: int) -> float:
        """It falls by a like factor at each step, from 1 to a hundredth at `until`."""
        return _LAST_WEIGHT ** (step / until)

    def fill(
        self,
        demonstrations: Sequence[Demonstration],
        advice_of: Callable[[Demonstration], Any],
        rng: np.random.Generator,
    ) -> None:
        self._until = self.held_until(self._task.steps)
        store = self._open(2 * len(demonstrations), rng)  # an episode's last observation takes a slot too
        for step in demonstrations:
            store.add(step, advice_of(step))

    def _open(self, size: int, rng: np.random.Generator) -> Replay:
        self._size, self._store = (
            size,
            Replay(self._task, size, rng, gamma=0, action_shape=self._action_shape),
        )
        return self._store

    def draw(self, rows: int, step: int) -> tuple[Batch, float]:
        """Random steps with the advice as their `action`, and the weight that it has at `step` of training."""
        assert self._store
        batch = self._store.sample(rows, reuse=True)
        if step >= self._until:
            self._store = None
        return batch, self.weight(step, self._until)

    def state_dict(self) -> dict[str, Any]:
        if self._store is None:
            return {}
        return {"resume": {"size": self._size, "until": self._until, "store": self._store.state_dict()}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._store = None
        if resume := state.get("resume"):
            self._until = resume["until"]
            self._open(resume["size"], np.random.default_rng(0)).load_state_dict(resume["store"])
