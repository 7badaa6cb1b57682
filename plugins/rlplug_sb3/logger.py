"""Passes what SB3 records about its updates on to the run's curves."""

import math
import re
from typing import Any

from stable_baselines3.common.logger import Logger

from rlplug import Task


class CurveLogger(Logger):
    """Takes `train/*` and DQN's epsilon. The core measures returns and time itself."""

    def __init__(self, task: Task) -> None:
        super().__init__(None, [])
        self._task = task

    def record(self, key: str, value: Any, exclude: Any = None) -> None:
        super().record(key, value, exclude)
        self._pass_on(key, value)

    def record_mean(self, key: str, value: float | None, exclude: Any = None) -> None:
        super().record_mean(key, value, exclude)
        self._pass_on(key, value)

    def _pass_on(self, key: str, value: Any) -> None:
        if key == "rollout/exploration_rate" and not self._task.explorer:
            self._task.log({"exploration": value})
        elif key.startswith("train/") and _is_finite_number(value):
            self._task.log({re.sub(r"[^\w./-]", "_", key): value})


def _is_finite_number(value: Any) -> bool:
    """SB3 records NaN for what it could not measure, such as the explained variance of equal returns."""
    try:
        return math.isfinite(value)
    except TypeError, ValueError, RuntimeError:  # a histogram, say
        return False
