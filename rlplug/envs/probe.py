"""Plays short random rollouts, to find out whether instances are the same problem and whether they interfere."""

import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from enum import Enum
from itertools import islice
from typing import Any

import numpy as np

from rlplug.contracts.task import Task
from rlplug.envs.counter import StepCounter
from rlplug.envs.given import faithful_copy
from rlplug.envs.managed import ManagedEnv
from rlplug.envs.monitor import Monitor
from rlplug.envs.snapshot import Snapshot, digest_of
from rlplug.seeding import global_states, own_global_generators
from rlplug.spaces.leaves import leaves

STEPS, SECONDS = 100, 0.5
"""A rollout ends after either."""
HORIZON_STEPS = 20_000
_HORIZON_EPISODES = 3
_TRIES = 8  # a constructor that draws one of a few problems may draw the same one twice


def random_rollout(env: Any, task: Task, seed: int) -> Iterator[tuple[Any, Any, Any, Any]]:
    """Yield, without end, each observation, its mask, a random legal action and its result without `info`."""
    monitor, rng = Monitor(env, task, StepCounter(), seed), np.random.default_rng(seed)
    obs, _ = monitor.reset()
    while True:
        mask = monitor.mask
        action = task.actions.sampler(rng)(mask)
        result = monitor.step(action)
        yield obs, mask, action, result[:4]
        obs = monitor.reset()[0] if result[2] or result[3] else result[0]


def played_horizon(env: Any, task: Task) -> int | None:
    """Return the length of the longest of random play's first few truncated episodes, or None."""
    lengths, length = [], 0
    with own_global_generators(0):
        for *_, (_, _, terminated, truncated) in islice(random_rollout(env, task, 0), HORIZON_STEPS):
            length += 1
            if truncated:
                lengths.append(length)
            if terminated or truncated:
                length = 0
            if len(lengths) == _HORIZON_EPISODES:
                break
    return max(lengths, default=None)


@dataclass(frozen=True)
class ProbeRollout:
    """The result of a rollout on one environment, while no other was open."""

    digests: list[int | None]
    """One for each step. None stands for a step that raised."""
    step_seconds: float
    draws_from_globals: bool
    resets_cleanly: bool
    """This is True if a seeded reset afterwards left it like a new one, and it wrote no file."""

    @property
    def is_slow(self) -> bool:
        """Say whether a step takes much longer than a message to another process."""
        return self.step_seconds > 5e-4


class SecondEnv(Enum):
    """How a second environment plays, once the first is closed."""

    SAME = "like the first"
    ANOTHER_PROBLEM = "otherwise, but like itself"
    UNREPEATABLE = "otherwise each time"


def rollout(env: Any, task: Task, steps: int | None = None) -> list[int | None]:
    """Return a digest for each of `steps` seeded random steps, or for as many as fit the limits."""
    digests, deadline = [], time.perf_counter() + SECONDS
    with own_global_generators(0):
        for digest in islice(_step_digests(env, task, 0), steps or STEPS):
            digests.append(digest)
            if steps is None and time.perf_counter() > deadline:
                break
    return digests


def _step_digests(env: Any, task: Task, seed: int) -> Iterator[int | None]:
    parts = leaves(task.observation_space)
    try:
        for obs, mask, _, (next_obs, *rest) in random_rollout(env, task, seed):
            seen = [part.of(each) for each in (obs, next_obs) for part in parts]
            yield _portable_digest([*seen, rest, () if mask is None else mask])
    except Exception:  # training will meet it too, and says more about it
        yield None


class Probe:
    """Compares rollouts that take the same actions from the same seed, each on a new environment from `open_env`."""

    def __init__(self, open_env: Callable[[], ManagedEnv], task: Task, after_reset: dict[str, Any]) -> None:
        self._open, self._task = open_env, task
        with closing(open_env()) as env, own_global_generators(0):
            self._as_built = env.as_built.digests()
            before, began, digests = digest_of(global_states()), time.perf_counter(), []
            for digest in islice(_step_digests(env, task, 0), STEPS):
                digests.append(digest)
                if (seconds := time.perf_counter() - began) > SECONDS:
                    break
            draws = digest_of(global_states()) != before
            resets_cleanly = (
                digests[-1] is not None and env.reset(seed=0) and Snapshot(env.env).digests() == after_reset
            )
        has_written = env.guard and env.guard.has_written
        self.first = ProbeRollout(
            digests, seconds / len(digests), draws, bool(resets_cleanly) and not has_written
        )

    def second_env(self, *, attributes_vary: bool) -> SecondEnv:
        """Say how a second environment plays. With `attributes_vary`, find one that differs from the first."""
        env, steps = self._open(), len(self.first.digests)
        for _ in range(_TRIES if attributes_vary else 0):
            if env.as_built.digests() == self._as_built:
                env.close()
                env = self._open()
        with closing(env):
            twin = faithful_copy(env.env) if attributes_vary else None
            if (second := rollout(env, self._task, steps)) == self.first.digests:
                return SecondEnv.SAME
            again = rollout(ManagedEnv(twin, lambda: None, env.guard) if twin else env, self._task, steps)
            return SecondEnv.ANOTHER_PROBLEM if again == second else SecondEnv.UNREPEATABLE

    def envs_interfere(self, open_other: Callable[[], Any] | None = None) -> bool:
        """Say whether an environment plays differently beside a second one, or the second cannot play."""
        with (
            closing(self._open()) as env,
            closing((open_other or self._open)()) as other,
            own_global_generators(0),
        ):
            others = _step_digests(other, self._task, 1)
            for step, (expected, digest) in enumerate(
                zip(self.first.digests, _step_digests(env, self._task, 0))
            ):
                with own_global_generators(1):
                    other_fails = next(others, None) is None
                if digest != expected or (step == 0 and other_fails and digest is not None):
                    return True
        return False


def _portable_digest(values: list[Any]) -> int:
    """Return a digest that is the same on any machine. Floats lose their last bits, which may differ."""
    digest = 0
    for array in map(np.asarray, values):
        if array.dtype.kind == "f":
            array = array.astype("<f8").view("<u8") >> np.uint64(16)
        digest = zlib.crc32(array.tobytes() if not array.dtype.hasobject else b"", digest)
    return digest
