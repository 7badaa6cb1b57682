"""The size of a typical reward."""

import math
from typing import Any

from rlplug.contracts.task import Task
from rlplug.contracts.transition import Transition
from rlplug.nn.luck import Luck, Pooling

_AS_THEY_FALL = Pooling()


class RewardScale:
    """Learning in `unit`s makes the environment's own unit of reward irrelevant.

    One that has a `task` and `observe`s whole transitions also finds rare prizes that are pure luck. A store
    that is given it in place of a unit then spreads those over all steps.
    """

    def __init__(self, task: Task | None = None) -> None:
        self.unit = 1.0
        """The root mean square of the rewards, as of the latest `refresh`."""
        self.pooling = _AS_THEY_FALL
        self.prize_noise = 0.0
        """A reward's root mean square over all steps, if rare prizes count where they fall. Else 0.

        An agent that scales its advantages must not divide by less, or the steps between prizes would outvote them.
        """
        self._steps, self._count, self._squares = 0, 0, 0.0
        self._luck = Luck(task) if task else None

    def add(self, reward: float) -> None:
        if reward:  # zeros are left out, so that sparse rewards are not blown up
            self._count += 1
            self._squares += reward * reward

    def observe(self, transition: Transition) -> None:
        """Like `add`, with what was seen and done."""
        self._steps += 1
        self.add(transition.reward)
        if (luck := self._luck) and luck.watching:
            luck.observe(transition)

    def refresh(self) -> None:
        """Bring `unit` up to date. Call it before an update, so that values keep their meaning in between."""
        luck = self._luck
        if luck and (pooled := luck.pooled()):
            (self.pooling, self.unit), self.prize_noise = pooled, 0.0
        elif self._squares:
            self.pooling, self.unit = _AS_THEY_FALL, math.sqrt(self._squares / self._count)
            if luck and luck.prizes:
                self.prize_noise = math.sqrt(self._squares / self._steps)

    def state_dict(self) -> dict[str, Any]:
        pooling = None if self.pooling == _AS_THEY_FALL else [*self.pooling]
        own = {"steps": self._steps, "pooling": pooling, "prize_noise": self.prize_noise}
        resume = self._luck and own | {"luck": self._luck.state_dict()}
        return {"count": self._count, "squares": self._squares, "unit": self.unit, "resume": resume}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._count, self._squares, self.unit = state["count"], state["squares"], state["unit"]
        self._steps = self._count  # at the least
        if self._luck and (resume := state.get("resume")):
            self._luck.load_state_dict(resume["luck"])
            self._steps, self.prize_noise = resume["steps"], resume["prize_noise"]
            self.pooling = Pooling(*resume["pooling"] or ())


def unit_and_pooling(rewards: float | RewardScale) -> tuple[float, Pooling]:
    """What a store's `reward_unit` stands for."""
    return (rewards.unit, rewards.pooling) if isinstance(rewards, RewardScale) else (rewards, _AS_THEY_FALL)
