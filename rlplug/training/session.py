"""One agent's training, as the core sees it."""

import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import Env

from rlplug.contracts.agent import Agent
from rlplug.contracts.seeding import stream_seed
from rlplug.mdp.model import Model
from rlplug.training.curve import Curve
from rlplug.training.recorder import Recorder

Progress = Callable[[int, int, float | None], None]
"""Told the step, the budget and the recent mean return, a few times a second."""


class Session:
    """Implements the `Training` contract."""

    def __init__(
        self,
        agent: Agent,
        env_copy: Callable[[int], Env[Any, Any]],
        *,
        model: Model | None,
        time_limit: int | None,
        eval_every: int | None,
        evaluate: Callable[[], float],
        progress: Progress | None,
    ) -> None:
        self.step = 0
        self.swapped_actions = 0
        self.interrupted = False
        self.model, self.time_limit = model, time_limit
        self.curve = Curve(agent.task.steps)
        self._agent, self._env_copy, self._budget = agent, env_copy, agent.task.steps
        self._envs: list[Recorder] = []
        self._eval_every, self._evaluate = eval_every, evaluate
        self._next_evaluation = eval_every or 2**62
        self._progress, self._next_report = progress, 0.0

    def run(self) -> None:
        with self._stopping_on_interrupt():
            self._agent.learn(self)
        self.sync()

    def envs(self, n: int = 1) -> Sequence[Recorder]:
        task = self._agent.task
        for index in range(len(self._envs), n):
            self._envs.append(Recorder(self._env_copy(index), task, self, stream_seed(task.seed, "env", index)))
        return self._envs[:n]

    def sync(self) -> bool:
        if self._eval_every and self.step >= self._next_evaluation:
            self._next_evaluation = (self.step // self._eval_every + 1) * self._eval_every
            began = time.perf_counter()
            mean_return = self._evaluate()
            self.curve.leave_out(time.perf_counter() - began)
            self.curve.add_evaluation(self.step, mean_return)
        if self._progress and (now := time.monotonic()) >= self._next_report:
            self._next_report = now + 0.1
            self._progress(self.step, self._budget, self.curve.recent_return())
        return self.step < self._budget and not self.interrupted

    def stride(self, most: int) -> int:
        return min(most, self._budget - self.step, self._next_evaluation - self.step)

    def record(self, steps: int, ends: np.ndarray, returns: np.ndarray, lengths: np.ndarray) -> None:
        self.curve.add_many(self.step + ends, returns, lengths)
        self.step += steps

    def end_episode(self, episode_return: float, length: int) -> None:
        self.curve.add(self.step, 1, episode_return, length)

    @contextmanager
    def _stopping_on_interrupt(self) -> Iterator[None]:
        """The first Ctrl-C stops at the next sync, with the agent whole. A second one stops at once."""
        ours_to_handle = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if not ours_to_handle or threading.current_thread() is not threading.main_thread():
            yield
            return

        def note(number: int, frame: Any) -> None:
            self.interrupted = True
            signal.signal(signal.SIGINT, signal.default_int_handler)

        signal.signal(signal.SIGINT, note)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
