"""The observations on which a graph is checked: some that the agent meets, and some sampled from the space."""

import time
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from gymnasium import spaces

from rlplug import Task
from rlplug.tracing import assemble, leaves, mask_sizes

PLAYED_STEPS, PLAYED_SECONDS, _LONGEST_PLAYED = 256, 2.0, 128
SAMPLED_EPISODES, _SAMPLED_LENGTH = 32, 8
_UNBOUNDED = 1e6

Episode = list[tuple[Any, np.ndarray | None]]
"""Each step's observation, and its mask in the environment's form if that is an input of its own."""


def played(rollout: Iterator[Iterator[Any]]) -> list[Episode]:
    """Return the beginnings of a few episodes."""
    episodes: list[Episode] = []
    deadline = time.perf_counter() + PLAYED_SECONDS
    for episode in rollout:
        episodes.append([])
        for step in islice(episode, _LONGEST_PLAYED):
            episodes[-1].append(step)
            if sum(map(len, episodes)) == PLAYED_STEPS or time.perf_counter() > deadline:
                return episodes
    return episodes


def sampled(task: Task) -> list[Episode]:
    """Sample observations and masks, to reach what a trained agent seldom meets."""
    rng = np.random.default_rng(0)
    space, sizes = task.env_spaces.observation_space, mask_sizes(task)
    paths = task.env_set.paths if task.env_set else []
    most_rows = min(2 * task.n_actions, 256) if task.picked_rows else 32

    def step() -> tuple[Any, np.ndarray | None]:
        n_rows = int(rng.integers(most_rows + 1)) if paths else 0
        parts = (
            _sampled_rows(leaf.space, n_rows, rng) if leaf.path in paths else _sampled_leaf(leaf.space, rng)
            for leaf in leaves(space)
        )
        obs, lengths = assemble(space, parts), [max(n_rows, 1)] if task.picked_rows else sizes
        return obs, _sampled_mask(lengths, rng) if sizes else None

    return [[step() for _ in range(_SAMPLED_LENGTH)] for _ in range(SAMPLED_EPISODES)]


def _sampled_mask(sizes: list[int], rng: np.random.Generator) -> np.ndarray:
    """Sample a mask in which each part allows something."""
    flags, edges = rng.random(sum(sizes)) < rng.uniform(0.1, 0.9), np.cumsum([0, *sizes])
    flags[rng.integers(edges[:-1], edges[1:])] = True
    return flags


def _sampled_rows(space: Any, count: int, rng: np.random.Generator) -> np.ndarray:
    """Sample `count` rows of a Sequence, or of an array whose own space has another number of them."""
    is_sequence = isinstance(space, spaces.Sequence)
    rows = [
        _sampled_leaf(space.feature_space, rng) if is_sequence else _sampled_leaf(space, rng)[0]
        for _ in range(count + 1)
    ]
    return np.array(rows)[:count]


def _sampled_leaf(space: Any, rng: np.random.Generator) -> Any:
    if isinstance(space, spaces.Discrete):
        return int(space.start + rng.integers(space.n))
    if isinstance(space, spaces.MultiDiscrete):
        return (space.start + rng.integers(space.nvec)).astype(space.dtype)
    if isinstance(space, spaces.MultiBinary):
        return rng.integers(2, size=space.shape, dtype=space.dtype)
    low, high = space.low.astype(np.float64), space.high.astype(np.float64)
    # A bound that stands for "none" is replaced by one near the other bound, or near zero.
    has_low, has_high = low > -_UNBOUNDED, (high < _UNBOUNDED) | (low > high / 2)
    low = np.where(has_low, low, np.minimum(high, 3) - 6)
    high = np.where(has_high, high, np.maximum(low, -3) + 6)
    values = rng.uniform(low, high) if space.dtype.kind == "f" else np.floor(rng.uniform(low, high + 1))
    return np.asarray(values).astype(space.dtype)
