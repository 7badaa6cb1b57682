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
    """A callback that syncs with the trainer before each rollout, since at `on_step` a transition is not yet stored."""

    def __init__(self, training: Training) -> None:
        super().__init__()
        self._training = training

    def _on_rollout_start(self) -> None:
        if not self._training.sync():
            raise StopTraining

    def _on_step(self) -> bool:
        return True


class HerWarmUpCallback(BaseCallback):
    """A callback that extends the warm-up until an episode has ended, as HER samples whole episodes."""

    has_episode = False

    def _on_rollout_end(self) -> None:
        model: Any = self.model
        self.has_episode = self.has_episode or bool(
            model.replay_buffer.ep_length[: model.replay_buffer.size()].any()
        )
        if not self.has_episode:
            model.learning_starts = max(model.learning_starts, model.num_timesteps)

    def _on_step(self) -> bool:
        return True


class MetricLogger(Logger):
    """A logger that adds `train/*` and DQN's epsilon to the run's metrics. rlplug measures the rest itself."""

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
    """Return whether a value can be logged. SB3 records NaN for what it could not measure."""
    try:
        return math.isfinite(value)
    except TypeError, ValueError, RuntimeError:  # a histogram, say
        return False
