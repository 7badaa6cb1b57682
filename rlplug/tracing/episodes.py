"""The observations on which a graph is checked: some that the agent meets, and some drawn from the space."""

import time
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rlplug.contracts.agent import Agent
from rlplug.contracts.seeding import own_global_generators
from rlplug.contracts.task import Task
from rlplug.envs.problem import Problem
from rlplug.envs.tally import Tally
from rlplug.scoring.episodes import Player
from rlplug.spaces.leaves import assemble, leaves
from rlplug.tracing import masks

PLAYED_STEPS, PLAYED_SECONDS, _LONGEST_PLAYED = 256, 2.0, 128
DRAWN_EPISODES, _DRAWN_LENGTH = 32, 8
_UNBOUNDED = 1e6


class Step(NamedTuple):
    """An observation, and its mask in the environment's form if that is an input of its own."""

    obs: Any
    mask: np.ndarray | None


Episode = list[Step]


def played(agent: Agent, problem: Problem, env: Any) -> list[Episode]:
    """The beginnings of a few episodes."""
    task, steps = agent.task, 0
    episodes: list[Episode] = []
    deadline = time.perf_counter() + PLAYED_SECONDS
    with own_global_generators(task.seed):
        player = Player(agent, problem, env, task.seed, "export", Tally(), sample=False)
        for number in range(PLAYED_STEPS):
            episodes.append([])
            for moment in islice(player.episode(number), _LONGEST_PLAYED):
                if moment.action is None:
                    break
                episodes[-1].append(Step(moment.obs, _own_form(task, moment.mask)))
                steps += 1
                if steps == PLAYED_STEPS or time.perf_counter() > deadline:
                    return episodes
    return episodes


def _own_form(task: Task, mask: Any) -> np.ndarray | None:
    if not masks.takes_mask(task):
        return None
    return np.array(task.actions.entry_flags(mask) if task.masked_by_entry else mask)


def drawn(task: Task) -> list[Episode]:
    """Random observations with random masks, which reach what a trained agent seldom meets."""
    rng = np.random.default_rng(0)
    steps = _drawn_steps(task, rng)
    return [[*islice(steps, _DRAWN_LENGTH)] for _ in range(DRAWN_EPISODES)]


def _drawn_steps(task: Task, rng: np.random.Generator) -> Iterator[Step]:
    space = task.env_spaces.observation_space
    while True:
        obs = assemble(space, (_drawn_part(leaf.space, rng) for leaf in leaves(space)))
        yield Step(obs, masks.random_flags(task, rng) if masks.takes_mask(task) else None)


def _drawn_part(space: Any, rng: np.random.Generator) -> Any:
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
