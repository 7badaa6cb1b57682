"""This module estimates the scale of rewards."""

import math
from typing import Any


class RewardScale:
    """This is a running estimate of a reward's size. Learning in that unit makes the environment's own irrelevant."""

    def __init__(self) -> None:
        self.unit = 1.0
        """This is the root mean square of the rewards that were not zero, as of the latest `refresh`."""
        self._count, self._squares = 0, 0.0

    def add(self, reward: float) -> None:
        if reward:  # zeros are left out, so that sparse rewards are not blown up
            self._count += 1
            self._squares += reward * reward

    def refresh(self) -> None:
        """Bring `unit` up to date. Call it before an update, so that values keep their meaning in between."""
        if self._squares:
            self.unit = math.sqrt(self._squares / self._count)

    def state_dict(self) -> dict[str, Any]:
        return {"count": self._count, "squares": self._squares, "unit": self.unit}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._count, self._squares, self.unit = state["count"], state["squares"], state["unit"]
