"""Plays a run's environment, for observations on which to check a graph."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from rlplug.contracts.agent import Agent
from rlplug.contracts.task import Task
from rlplug.envs.counter import StepCounter
from rlplug.envs.problem import Problem
from rlplug.evaluation.episodes import EpisodeRunner
from rlplug.seeding import own_global_generators
from rlplug.spaces.matching import check_playable
from rlplug.tracing import masks
from rlplug.training.run import Run


@contextmanager
def rollout(run: Run, agent: Agent, episodes: int) -> Iterator[tuple[Any, Iterator[Iterator[Any]]]]:
    """Open the run's environment with frozen wrappers, and give episodes that are played as they are read.

    An episode yields each observation with the flags that `mask_sizes` asks for, or None.
    """
    task, setup = run.agent.task, run.origin.run_config()
    problem = Problem(setup.env, setup, max_states=1)  # no model is needed
    check_playable(task, problem, problem.name)
    with closing(problem.factory.open()) as env, own_global_generators(task.seed):
        player = EpisodeRunner(agent, problem, env, task.seed, "export", StepCounter(), sample=False)

        def episode(number: int) -> Iterator[Any]:
            for timestep in player.episode(number):
                if timestep.action is not None:
                    yield timestep.obs, _own_form(task, timestep.mask)

        yield env, map(episode, range(episodes))


def _own_form(task: Task, mask: Any) -> np.ndarray | None:
    if not masks.mask_sizes(task):
        return None
    return np.array(task.actions.entry_flags(mask) if task.masked_by_entry else mask)
