"""Defines the base class of the trainer's callbacks, and those that track its progress and notice divergence."""

import time
from typing import TYPE_CHECKING, Any

from rlplug.errors import RlplugError
from rlplug.training.action_statistics import ActionStatistics

if TYPE_CHECKING:
    from rlplug.training.trainer import Trainer

_MAX_BUFFERED_ACTIONS = 2_048
_DIVERGENCE_FACTOR = 1_000
_STEPS_BETWEEN_CHECKS = 2_000


class Callback:
    """One concern of training, which the trainer calls whenever the agent's state is consistent."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer

    def on_sync(self) -> None:
        """Called at each `sync` of the agent, which may come many steps after the one before."""

    def on_training_end(self) -> None:
        """Called once the agent's `learn` has returned without an error."""


class ProgressCallback(Callback):
    """Measures the speed of training, and adds to the metrics what no episode's end reports."""

    def __init__(self, trainer: Trainer) -> None:
        super().__init__(trainer)
        model = trainer.plan.problems.training.model
        self.action_statistics = ActionStatistics(
            trainer.agent.task.actions, model.action_names if model else None
        )
        self.pending_actions: list[Any] = []
        """These are the latest actions, which have not been added to the metrics yet."""
        self.steps_per_second = 0.0
        self._synced_step, self._synced_at = trainer.step, time.monotonic()

    @property
    def seems_endless(self) -> bool:
        """Say whether there is no time limit and no episode has ended yet."""
        return not (self.trainer.time_limit or self.trainer.metrics.has_episodes)

    def on_sync(self) -> None:
        trainer = self.trainer
        if trainer.step > self._synced_step:
            now = time.monotonic()
            self.steps_per_second = (trainer.step - self._synced_step) / max(now - self._synced_at, 1e-9)
            self._synced_step, self._synced_at = trainer.step, now
        if self.seems_endless:
            envs = trainer.parallel_envs.envs
            total_reward = (trainer.model_episode_return or 0.0) + sum(env.episode_return for env in envs)
            kpis = envs[0].kpis.episode().values if envs and envs[0].kpis else {}
            trainer.metrics.add_unfinished(trainer.step, total_reward, kpis)
        if trainer.observers.want_rows or len(self.pending_actions) > _MAX_BUFFERED_ACTIONS:
            self.flush_actions()

    on_training_end = on_sync

    def flush_actions(self) -> None:
        played, self.pending_actions[:] = (
            self.pending_actions[:],
            [],
        )  # at once, as a signal or the watchdog may flush too
        self.trainer.metrics.add_actions(
            self.trainer.step - len(played), played, self.action_statistics.totals
        )


class Diverged(RlplugError):
    """The agent's values have diverged, so its present state is not worth saving."""


class DivergenceCallback(Callback):
    """Compares the agent's value of the latest start state with what the largest reward allows."""

    def __init__(self, trainer: Trainer, first_value: float | None) -> None:
        super().__init__(trainer)
        model = trainer.plan.problems.training.model
        self._largest_in_model = float(abs(model.reward).max()) if model else 0.0
        self._due_at = 0
        self.first_value = first_value
        """This is the size of the first estimate. It may be large without any divergence, as with optimism."""

    def on_sync(self) -> None:
        if (step := self.trainer.step) >= self._due_at:
            self._due_at = step + (_STEPS_BETWEEN_CHECKS if step else 1)
            self.check()

    def on_training_end(self) -> None:
        self.check()

    def passes(self) -> bool:
        """Say whether `check` raises nothing."""
        try:
            self.check()
        except Exception:  # torch, for one, raises on a NaN itself
            return False
        return True

    def check(self) -> None:
        """Raise `Diverged` if the estimate is NaN, or far larger than any return could be."""
        agent, envs = self.trainer.agent, self.trainer.parallel_envs.envs
        if not envs or envs[0].start is None:
            return
        value = agent.value_estimate(*envs[0].start)
        if value is None:
            return
        if self.first_value is None:
            self.first_value = abs(value)
        reward = max(self._largest_in_model, *(env.largest_reward for env in envs))
        allowed = max(reward, 1.0) / max(1 - agent.config.gamma, 1e-4)
        if not abs(value) <= _DIVERGENCE_FACTOR * max(allowed, self.first_value):
            raise Diverged(
                f"Training diverged by step {self.trainer.step}: a value reached {value:.3g}, and no reward was "
                f"larger than {reward:.3g}. Lower the learning_rate."
            )
