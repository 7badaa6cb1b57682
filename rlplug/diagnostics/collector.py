"""Collects evidence from a run's test episodes, without taking a step of its own."""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rlplug.envs.snapshot import digest_of
from rlplug.evaluation.episodes import Timestep

_EPISODES = 20
_TAIL, _MIN_TAIL = 32, 6  # the last steps of an episode that must go round for it to be a loop
_LONGEST_PERIOD, _MIN_ROUNDS = 8, 3


@dataclass(frozen=True)
class Loop:
    """Actions that were repeated until their episode was over, always in the same states."""

    actions: list[Any]
    reward_per_step: float


@dataclass
class EpisodeTrace:
    """What is kept of one test episode. `number` is its index among them."""

    number: int
    start: Timestep
    timed_out: bool = False
    """Whether it was truncated, or had to be cut off."""
    loop: Loop | None = None


class EpisodeCollector:
    """Traces the first test episodes. It times the environment too, so it must be made just before them."""

    def __init__(self) -> None:
        self._made_at, self._count = time.perf_counter(), 0
        self.episodes: list[EpisodeTrace] = []
        self.seconds_to_open = self.seconds_per_step = 0.0
        self._steps = 0

    def watch(self, timesteps: Iterator[Timestep]) -> Iterator[Timestep]:
        self._count += 1
        return self._watched(self._count - 1, timesteps) if self._count <= _EPISODES else timesteps

    def _watched(self, number: int, timesteps: Iterator[Timestep]) -> Iterator[Timestep]:
        tail = deque([next(timesteps)], _TAIL + 1)
        self.seconds_to_open = self.seconds_to_open or time.perf_counter() - self._made_at
        self.episodes.append(episode := EpisodeTrace(number, tail[0]))
        length = 0
        try:
            yield tail[0]
            for timestep in timesteps:
                tail.append(timestep)
                length += 1
                yield timestep
        finally:  # the evaluator leaves an episode that does not end
            episode.timed_out = tail[-1].timed_out or tail[-1].action is not None
            episode.loop = self._loop_in([*tail][-max(length // 2, _MIN_TAIL) - 1 :])
            self._steps += length
            played = time.perf_counter() - self._made_at - self.seconds_to_open
            self.seconds_per_step = played / max(self._steps, 1)

    def _loop_in(self, tail: list[Timestep]) -> Loop | None:
        steps, digests = tail[-2::-1], dict[int, Any]()  # the latest first

        def digest(back: int) -> Any:
            if back not in digests:
                timestep = steps[back]
                digests[back] = digest_of((timestep.obs, timestep.action))
            return digests[back]

        if len(steps) < _MIN_TAIL or digest(0) is None:
            return None
        for period in range(1, min(_LONGEST_PERIOD, len(steps) // _MIN_ROUNDS) + 1):
            if all(digest(back) == digest(back - period) for back in range(period, len(steps))):
                paid = steps[0].episode_return - steps[period].episode_return
                return Loop([timestep.action for timestep in steps[period - 1 :: -1]], paid / period)
        return None
