"""Finds out by short random play whether copies of an environment are the same problem, and apart."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from enum import Enum
from itertools import islice
from typing import Any

import numpy as np

from rlplug.contracts.seeding import global_states, own_global_generators
from rlplug.contracts.task import Task
from rlplug.envs.attributes import digest_of
from rlplug.envs.copy import Copy
from rlplug.envs.recorder import Recorder
from rlplug.envs.state import Rewinder, State
from rlplug.envs.tally import Tally
from rlplug.spaces.masks import random_action

STEPS, SECONDS = 100, 0.5
"""A walk ends after either."""
_TRIES = 8  # a constructor that draws one of a few problems may draw the same one twice


def random_walk(env: Any, task: Task, seed: int) -> Iterator[tuple[Any, Any, Any, Any]]:
    """Endless random legal play: the observation, its mask, the action and the step's result without its info."""
    recorder, rng = Recorder(env, task, Tally(), seed), np.random.default_rng(seed)
    obs, _ = recorder.reset()
    while True:
        mask = recorder.mask
        action = random_action(task.actions, mask, rng)
        result = recorder.step(action)
        yield obs, mask, action, result[:4]
        obs = recorder.reset()[0] if result[2] or result[3] else result[0]


@dataclass(frozen=True)
class Walk:
    """What one copy did when it was alone."""

    digests: list[int | None]
    step_seconds: float
    draws_from_globals: bool
    forgets: bool
    """Whether a seeded reset afterwards left it as it leaves a new copy."""

    @property
    def is_slow(self) -> bool:
        """Whether a step takes much longer than a message to another process."""
        return self.step_seconds > 5e-4


class SecondCopy(Enum):
    """How a second copy plays, once the first is closed."""

    SAME = "like the first"
    ANOTHER_PROBLEM = "otherwise, but like itself"
    UNREPEATABLE = "otherwise each time"


class Probe:
    """Every walk takes the same actions from the same seed. `open_copy` gives a new copy in this process."""

    def __init__(self, open_copy: Callable[[], Copy], task: Task, after_reset: dict[str, int]) -> None:
        self._open, self._task = open_copy, task
        with closing(open_copy()) as env, own_global_generators(0):
            self._as_built = env.as_built.digests()
            before, began, digests = digest_of(global_states()), time.perf_counter(), []
            for digest in islice(self._digests(env, 0), STEPS):
                digests.append(digest)
                if (seconds := time.perf_counter() - began) > SECONDS:
                    break
            draws = digest_of(global_states()) != before
            forgets = (
                digests[-1] is not None and env.reset(seed=0) and State(env.env).digests() == after_reset
            )
        self.first = Walk(digests, seconds / len(digests), draws, bool(forgets))

    def _digests(self, env: Copy, seed: int) -> Iterator[int | None]:
        try:
            yield from (digest_of(step) for step in random_walk(env, self._task, seed))
        except Exception:  # training will meet it too, and says more about it
            yield None

    def _walk(self, env: Copy) -> list[int | None]:
        with own_global_generators(0):
            return list(islice(self._digests(env, 0), len(self.first.digests)))

    def second_copy(self, *, built_otherwise: bool) -> SecondCopy:
        """With `built_otherwise`, it looks for a copy whose attributes differ from the first one's."""
        env = self._open()
        for _ in range(_TRIES if built_otherwise else 0):
            if env.as_built.digests() == self._as_built:
                env.close()
                env = self._open()
        with closing(env):
            start = Rewinder(env.env)
            if (second := self._walk(env)) == self.first.digests:
                return SecondCopy.SAME
            start.rewind()
            return SecondCopy.ANOTHER_PROBLEM if self._walk(env) == second else SecondCopy.UNREPEATABLE

    def copies_interfere(self) -> bool:
        """Whether a copy plays otherwise while a second one is at play."""
        with closing(self._open()) as env, closing(self._open()) as other, own_global_generators(0):
            others = self._digests(other, 1)
            for expected, digest in zip(self.first.digests, self._digests(env, 0)):
                if digest != expected:
                    return True
                with own_global_generators(1):
                    next(others, None)
        return False
