"""The callbacks and the logger that connect SB3's training loop to a run."""

import math
import re
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger

from rlplug import Agent, Training


class StopTraining(Exception):
    """Raised to leave SB3's training loop at the start of a rollout."""


class SyncCallback(BaseCallback):
    """Syncs with the trainer at the start of each rollout. At `on_step` the last transition is not stored yet."""

    def __init__(self, training: Training) -> None:
        super().__init__()
        self._training = training

    def _on_rollout_start(self) -> None:
        if not self._training.sync():
            raise StopTraining

    def _on_step(self) -> bool:
        return True


class HerWarmUpCallback(BaseCallback):
    """Extends the warm-up until an episode has ended, because HER samples only from whole episodes."""

    has_one = False

    def _on_rollout_end(self) -> None:
        model: Any = self.model
        self.has_one = self.has_one or bool(model.replay_buffer.ep_length[: model.replay_buffer.size()].any())
        if not self.has_one:
            model.learning_starts = max(model.learning_starts, model.num_timesteps)

    def _on_step(self) -> bool:
        return True


class MetricLogger(Logger):
    """Adds `train/*` and DQN's epsilon to the run's metrics. rlplug measures returns and time itself."""

    def __init__(self, agent: Agent) -> None:
        super().__init__(None, [])
        self._agent = agent

    def record(self, key: str, value: Any, exclude: Any = None) -> None:
        super().record(key, value, exclude)
        self._pass_on(key, value)

    def record_mean(self, key: str, value: float | None, exclude: Any = None) -> None:
        super().record_mean(key, value, exclude)
        self._pass_on(key, value)

    def _pass_on(self, key: str, value: Any) -> None:
        if key == "rollout/exploration_rate" and not self._agent.task.explorer:
            self._agent.log(exploration=value)
        elif key.startswith("train/") and _is_finite_number(value):
            self._agent.log(**{re.sub(r"[^\w./-]", "_", key): value})


def _is_finite_number(value: Any) -> bool:
    """SB3 records NaN for what it could not measure, such as the explained variance of equal returns."""
    try:
        return math.isfinite(value)
    except TypeError, ValueError, RuntimeError:  # a histogram, say
        return False
