"""Saves checkpoints and stops a run, where possible at a step from which it resumes exactly."""

import threading
import time
from typing import TYPE_CHECKING

from rlplug.runs.checkpoint import Checkpoint, ResumeState, TrainerState
from rlplug.runs.record import Status
from rlplug.seeding import global_states
from rlplug.training.callbacks import Callback
from rlplug.training.watchdog import GRACE_SECONDS

if TYPE_CHECKING:
    from rlplug.training.trainer import Trainer

_MID_EPISODE = "it was saved within an episode"
_TIME_SHARE = 0.01  # the most that periodic checkpoints may take
_MIN_WAIT, _MAX_WAIT = 0.5, 3.0  # seconds for which a due checkpoint waits for the episodes to end
# How many steps `stop_at` waits for an episode to end where there is no time limit, and where none ever has.
_PATIENCE, _ENDLESS_PATIENCE = 100_000, 1_000


class CheckpointCallback(Callback):
    """Pauses for a periodic checkpoint, a signal or `stop_at`, once every environment has ended an episode.

    The watchdog's thread may save too, so all saving holds `lock`.
    """

    def __init__(self, trainer: Trainer, state: TrainerState | None) -> None:
        super().__init__(trainer)
        self.state = state
        """The trainer's state at the latest checkpoint, which after training is its final state."""
        self.lock = threading.RLock()
        self.wants_pause = False
        self._first_step = trainer.step
        self._period = trainer.plan.run_config.checkpoint_seconds
        self._due_at = time.monotonic() + self._period

    def on_sync(self) -> None:
        trainer = self.trainer
        if not trainer.has_work_left:
            return
        now, stop_at = time.monotonic(), trainer.options.stop_at
        if (signalled_at := trainer.watchdog.stop_asked_at) is not None:
            if self._can_pause() or now > signalled_at + GRACE_SECONDS / 2:
                trainer.status = Status.INTERRUPTED
        elif stop_at and trainer.step >= stop_at:
            patience = trainer.time_limit or (
                _PATIENCE if trainer.metrics.has_episodes else _ENDLESS_PATIENCE
            )
            if self._can_pause() or trainer.step >= stop_at + patience * len(trainer.parallel_envs.envs):
                trainer.status = Status.STOPPED
        elif trainer.writer and now >= self._due_at and (self._can_pause() or self.is_overdue()):
            trainer.divergence.check()
            self.save(within_step=False)
            self.wants_pause = False
            trainer.parallel_envs.keep_journals(False)

    def _can_pause(self) -> bool:
        """Say whether every environment could be restored from this step.

        The first call makes the environments keep journals, from which a resume replays their unfinished episodes.
        """
        if not self.wants_pause:
            self.wants_pause = True
            self.trainer.parallel_envs.keep_journals(True)
        return self.why_inexact() != _MID_EPISODE

    def why_inexact(self, *, within_step: bool = False) -> str | None:
        """Say why a run that is resumed from this moment would differ from an unbroken one."""
        trainer, parallel = self.trainer, self.trainer.parallel_envs
        if parallel.envs and not trainer.agent.resumes_exactly:
            return "the agent does not resume exactly"
        explorer = trainer.agent.task.explorer
        if parallel.n_envs > 1 and explorer and not explorer.can_continue_episodes:
            return "there are parallel environments, and the strategy keeps state within an episode"
        if within_step or trainer.model_episode_return is not None or not parallel.can_be_restored():
            return _MID_EPISODE
        return None

    def save(self, *, within_step: bool) -> None:
        """Take the trainer's state and, if the run has a folder, write a checkpoint.

        `within_step` says that the agent is not at a `sync`, so that a resume cannot be exact.
        """
        with self.lock:
            trainer, parallel, began = self.trainer, self.trainer.parallel_envs, time.monotonic()
            resume = ResumeState(
                generator=parallel.model_generator_state(),
                envs=parallel.saved(within_step=within_step, failed=trainer.status is Status.FAILED),
                globals=global_states(),
                first_value=trainer.divergence.first_value,
                largest_reward=max((env.largest_reward for env in parallel.envs), default=0.0),
            )
            self.state = trainer.state(resume, within_step=within_step)
            if trainer.writer:
                trainer.writer.write_last(Checkpoint.of(trainer.agent, self.state, trainer.summary()))
                now, wait = time.monotonic(), self._period
                if wait > 1:  # whoever asks for less wants every checkpoint, at any cost
                    wait = max(wait, (now - began) / _TIME_SHARE)
                self._due_at = now + wait

    def save_final(self, *, within_step: bool, is_worth_saving: bool) -> None:
        """Save a run whose training is over. One that has nothing new to keep gets only its new status."""
        with self.lock:
            trainer, writer = self.trainer, self.trainer.writer
            has_news = trainer.step > self._first_step or (
                not self.state and trainer.status is Status.TRAINED
            )
            if is_worth_saving and has_news:
                self.save(within_step=within_step)
            elif writer:
                writer.update(summary=writer.record.summary | {"status": trainer.status.value})

    # What the watchdog's thread calls.

    def is_overdue(self) -> bool:
        """Say whether a due checkpoint has waited too long for the episodes to end."""
        wait = min(max(self._period / 10, _MIN_WAIT), _MAX_WAIT)
        return self.trainer.writer is not None and time.monotonic() > self._due_at + wait

    def save_while_waiting(self, status: Status) -> bool:
        """Save with this status if the agent is waiting for an environment, and hold it there meanwhile.

        Returns whether nothing is left to save.
        """
        with self.lock:
            trainer = self.trainer
            trainer.saving = True
            try:
                has_news = status is not Status.TRAINING or trainer.step > (
                    self.state.step if self.state else 0
                )
                if trainer.agent_is_idle and has_news and trainer.status is Status.TRAINING:
                    trainer.divergence.check()
                    trainer.status = status
                    self.save(within_step=True)
                return trainer.agent_is_idle or trainer.status is not Status.TRAINING
            finally:
                trainer.saving = False
