"""Finds the length at which an environment truncates its own episodes."""

from itertools import islice
from typing import Any

from rlplug.contracts.seeding import own_global_generators
from rlplug.contracts.task import Task
from rlplug.envs.probe import random_walk

STEPS = 20_000
_EPISODES = 3


def played_horizon(env: Any, task: Task) -> int | None:
    """The longest of the first few truncated episodes of random play. None if there is none within `STEPS`."""
    lengths, length = [], 0
    with own_global_generators(0):
        for *_, (_, _, terminated, truncated) in islice(random_walk(env, task, 0), STEPS):
            length += 1
            if truncated:
                lengths.append(length)
            if terminated or truncated:
                length = 0
            if len(lengths) == _EPISODES:
                break
    return max(lengths, default=None)
