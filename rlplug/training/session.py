"""One agent's training, as the core sees it."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Env

from rlplug.contracts.agent import Agent, StepAgent
from rlplug.contracts.seeding import global_states, own_global_generators, set_global_states, stream_seed
from rlplug.envs.recorder import Recorder
from rlplug.envs.tally import Tally
from rlplug.mdp.model import Model
from rlplug.training.audience import Audience
from rlplug.training.curve import Curve
from rlplug.training.divergence import DivergenceGuard
from rlplug.training.interrupts import deferring_signals

Progress = Callable[[int, int, float | None], None]
"""Told the steps done, the steps in all, and the recent mean return, a few times a second."""

DONE = ("finished", "reached target")
"""The statuses of a run that has nothing left to do."""

_MID_EPISODE = "it was saved within an episode"
_NEVER = 2**62
_CHECK_PERIOD = 2_000  # steps between checks for divergence
_SAVE_SHARE = 0.01  # of the time, at most, for periodic checkpoints
# How long a pause waits for an episode to end, where there is no time limit.
_PATIENCE_TO_STOP, _PATIENCE_TO_SAVE, _PATIENCE_SECONDS = 1_000, 30_000, 3.0


@dataclass(kw_only=True)
class Services:
    """What a session needs from the layers above it."""

    env_copy: Callable[[int, bool], Env[Any, Any]]
    model: Model | None
    time_limit: int | None
    evaluate: Callable[[], float]
    save: Callable[[str], None] | None
    """Writes the checkpoint "last" or "best"."""
    audience: Audience
    progress: Progress | None
    eval_every: int | None
    target_return: float | None
    save_every: float
    stop_at: int | None


class Session(Tally):
    """Implements the `Training` contract."""

    def __init__(self, agent: Agent, services: Services, saved: dict[str, Any] | None = None) -> None:
        super().__init__()
        self.model, self.time_limit = services.model, services.time_limit
        self._agent, self._services, self._budget = agent, services, agent.task.steps
        self._envs: list[Recorder] = []
        self._guard = DivergenceGuard(agent, services.model)
        self.curve = Curve(self._budget)
        self.best: tuple[float, int] | None = None
        self.status = "training"
        self._saved = saved
        if saved:
            self.step, self.swapped_actions = saved["step"], saved["swapped_actions"]
            self.best = saved["best"]
            self.curve.load_state_dict(saved["curve"])
            self._guard.first_value = saved["resume"]["first_value"]
        self._episode_ended_at = self._told_until = self.step
        self._stop_at = services.stop_at or _NEVER
        self._interrupted_at: float | None = None
        self._pause_wanted_at: int | None = None
        self._next_evaluation = self._after(services.eval_every)
        self._next_check, self._next_report = 0, 0.0
        self._next_save = time.monotonic() + services.save_every if services.save else math.inf

    def _after(self, period: int | None) -> int:
        return (self.step // period + 1) * period if period else _NEVER

    def run(self) -> None:
        """Train, and save the last checkpoint."""
        with (
            own_global_generators(stream_seed(self._agent.task.seed, "globals")),
            deferring_signals(self._interrupt),
        ):
            if self._saved:
                set_global_states(self._saved["resume"]["globals"])
            if self.step < self._budget:
                with self.curve.leaving_out_compilation():
                    self._agent.learn(self)
            self._next_check = 0
            self._attend()
            self._tell_metrics(self.step)
            self.status = "finished" if self.status == "training" else self.status
            if self._services.save:
                self._services.save("last")

    def _interrupt(self) -> None:
        self._interrupted_at = time.monotonic()

    def envs(self, n: int = 1, *, subprocesses: bool = False) -> Sequence[Recorder]:
        task = self._agent.task
        for index in range(len(self._envs), n):
            seed = stream_seed(task.seed, f"env from step {self.step}" if self.step else "env", index)
            env = Recorder(self._services.env_copy(index, subprocesses), task, self, seed)
            if self._saved:
                env.reset()  # seeds an environment that keeps a generator of its own
                env.largest_reward = self._saved["resume"]["largest_reward"]
                if index == 0 and self._saved["resume"]["generator"]:
                    env.np_random.bit_generator.state = self._saved["resume"]["generator"]
            self._envs.append(env)
        if self._saved:
            set_global_states(self._saved["resume"]["globals"])
        return self._envs[:n]

    def sync(self) -> bool:
        self._attend()
        if self.step >= self._budget or self.status != "training":
            return False
        now = time.monotonic()
        stopping = self._interrupted_at is not None or self.step >= self._stop_at
        if (stopping or now >= self._next_save) and self._may_pause(stopping, now):
            if stopping:
                self.status = "stopped" if self._interrupted_at is None else "interrupted"
                return False
            self._save_periodically(now)
        return True

    def _save_periodically(self, began: float) -> None:
        assert self._services.save
        self._guard.check(self._envs, self.step)
        self._services.save("last")
        now, wait = time.monotonic(), self._services.save_every
        if wait > 1:  # whoever asks for less wants every checkpoint, at any cost
            wait = max(wait, (now - began) / _SAVE_SHARE)
        self._next_save = now + wait

    def _attend(self) -> None:
        services = self._services
        if self.step >= self._next_check:
            self._next_check = self.step + (_CHECK_PERIOD if self.step else 1)
            self._guard.check(self._envs, self.step)
        if self.step >= self._next_evaluation:
            self._evaluate()
        if services.audience:
            self._tell_metrics(self.curve.settled(self.step))
        if services.progress and (now := time.monotonic()) >= self._next_report:
            self._next_report = now + 0.1
            services.progress(self.step, self._budget, self.curve.recent_return())

    def _evaluate(self) -> None:
        services = self._services
        self._next_evaluation = self._after(services.eval_every)
        self._guard.check(self._envs, self.step)
        began = self.curve.seconds
        mean_return = services.evaluate()
        self.curve.leave_out(self.curve.seconds - began)
        self.curve.add_evaluation(self.step, mean_return)
        if self.best is None or mean_return >= self.best[0]:
            self.best = mean_return, self.step
            if services.save:
                services.save("best")
        if services.target_return is not None and mean_return >= services.target_return:
            self.status = "reached target"

    def _tell_metrics(self, until: int) -> None:
        if until > self._told_until and self._services.audience:
            for row in self.curve.rows(self._told_until, until):
                self._services.audience.tell("metrics", row)
            self._told_until = until

    def _may_pause(self, stopping: bool, now: float) -> bool:
        """A pause waits for the episode to end, since only there can a run be resumed exactly."""
        if self._pause_wanted_at is None:
            self._pause_wanted_at = self.step
        patience = self.time_limit or (_PATIENCE_TO_STOP if stopping else _PATIENCE_TO_SAVE)
        hurried = self._interrupted_at is not None and now - self._interrupted_at > _PATIENCE_SECONDS
        if (
            self.why_inexact() == _MID_EPISODE
            and self.step - self._pause_wanted_at < patience
            and not hurried
        ):
            return False
        self._pause_wanted_at = None
        return True

    def why_inexact(self) -> str | None:
        """Why a run resumed from this moment would differ from an unbroken one."""
        if self.step and not isinstance(self._agent, StepAgent):
            return "the agent runs its own loop"
        if len(self._envs) > 1:
            return "there are several copies of the environment"
        return None if self.step == self._episode_ended_at else _MID_EPISODE

    def stride(self, most: int) -> int:
        if self._pause_wanted_at is not None or self.step == 0:  # the guard wants to see the first values
            return 1
        return min(most, min(self._budget, self._next_evaluation, self._stop_at) - self.step)

    def record(
        self, steps: int, ends: np.ndarray, returns: np.ndarray, lengths: np.ndarray, unfinished: float = 0.0
    ) -> None:
        self.curve.add_many(self.step + ends, returns, lengths)
        if len(ends):
            self._episode_ended_at = self.step + int(ends[-1])
        self.step += steps

    def end_episode(self, episode_return: float, length: int) -> None:
        self._episode_ended_at = self.step
        self.curve.add(self.step, 1, episode_return, length)

    def state_dict(self) -> dict[str, Any]:
        generator = self._envs[0].np_random if self._envs else None
        return {
            "step": self.step,
            "swapped_actions": self.swapped_actions,
            "best": self.best,
            "curve": self.curve.state_dict(),
            "inexact": self.why_inexact(),
            "resume": {
                "generator": generator.bit_generator.state
                if isinstance(generator, np.random.Generator)
                else None,
                "globals": global_states(),
                "first_value": self._guard.first_value,
                "largest_reward": max((env.largest_reward for env in self._envs), default=0.0),
            },
        }
