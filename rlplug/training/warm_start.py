"""Starts a new agent from its run's `init`: it takes over what an agent of its kind has learned, or imitates."""

import copy
from contextlib import closing
from dataclasses import replace
from typing import Any, cast

import numpy as np
from gymnasium.spaces import Box

from rlplug.contracts.abilities import Imitator
from rlplug.contracts.agent import Agent
from rlplug.contracts.task import Task
from rlplug.envs.problem import Problem
from rlplug.errors import RlplugError
from rlplug.plans.agent_plan import shape_options
from rlplug.plans.run_plan import RunPlan
from rlplug.plans.sources import InitSource, open_source
from rlplug.plans.units import other_units, values_difference
from rlplug.runs.checkpoint import without_resume
from rlplug.seeding import own_global_generators, stream_seed
from rlplug.spaces.boards import is_surely_a_board
from rlplug.spaces.leaves import leaves
from rlplug.training.demonstrating import demonstrations_of, first_episodes, played_by


def warm_start(plan: RunPlan, agent: Agent) -> None:
    """Let a new agent take over the weights of `init` or else imitate it, and note which in its task."""
    assert plan.run_config.init
    problem = plan.problems.training
    source = plan.source or open_source(plan.run_config.init, problem)
    teacher = source.agent
    if teacher and teacher.learns:
        _require_same_normalizers(teacher, problem)
    is_same_kind = teacher is not None and type(teacher) is type(agent)
    obstacle = _why_not_take_over(teacher, agent) if teacher and is_same_kind else None
    with own_global_generators(stream_seed(agent.task.seed, "warm start")):
        if teacher and is_same_kind and not obstacle:
            how = _take_over(teacher, agent)
        elif not isinstance(agent, Imitator):
            raise RlplugError(
                f"init: {plan.agent.agent.name} cannot imitate, as it does not define imitate(demonstrations). It "
                f"can only take over from an agent of its own kind{f', and {obstacle}' if obstacle else ''}."
            )
        else:
            how = _imitate(source, agent, problem) | ({"because": obstacle} if obstacle else {})
    agent.task.started_from = {"source": source.name, "digest": source.digest(), **how}


def _why_not_take_over(teacher: Agent, agent: Agent) -> str | None:
    theirs, ours = shape_options(teacher), shape_options(agent)
    if other := [name for name in ours if ours[name] != theirs[name]]:
        return f"its {other[0]} is {theirs[other[0]]}"
    if _memory_shape(teacher.task) != _memory_shape(agent.task):
        return "it has another memory or finite_horizon"
    if not _same_bounds(teacher.task.action_space, agent.task.action_space):
        return "its actions have other bounds"
    if agent.keeps_table and not _same_bounds(teacher.task.env_spaces[0], agent.task.env_spaces[0]):
        return "its observations have other bounds"
    if _grid_encoding(teacher) != _grid_encoding(agent):
        return "its grids or images have other bounds"
    return None


def _grid_encoding(agent: Agent) -> list[Any]:
    """Give what a network takes from bounds: each board's categories, and each image's scale."""
    coder, named = agent.task.observations, getattr(agent.config, "grids", None) or ()
    boards = [board for board in coder.boards if is_surely_a_board(board) or board.leaf.name("obs") in named]
    return [(board.lowest, board.highest) for board in boards] + [layout.scale for _, layout in coder.images]


def _memory_shape(task: Task) -> Any:
    return task.memory and replace(task.memory.settings, horizon=task.memory.settings.horizon is not None)


def _same_bounds(first: Any, second: Any) -> bool:
    boxes = [(a.space, b.space) for a, b in zip(leaves(first), leaves(second)) if isinstance(a.space, Box)]
    return all(np.array_equal(a.low, b.low) and np.array_equal(a.high, b.high) for a, b in boxes)


def _require_same_normalizers(teacher: Agent, problem: Problem) -> None:
    theirs, ours = len(teacher.task.wrapper_statistics), _normalizers(problem)
    if theirs != ours:
        raise RlplugError(
            f"init: it was trained behind {theirs} NormalizeObservation, and {problem.name} has {ours}. "
            "Give it the same wrappers."
        )


def _take_over(teacher: Agent, agent: Agent) -> dict[str, Any]:
    agent.task.wrapper_statistics = copy.deepcopy(teacher.task.wrapper_statistics)
    agent.take_over(without_resume(teacher.state_dict()))
    return {"how": "took over", "steps": 0}


def _imitate(source: InitSource, agent: Agent, problem: Problem) -> dict[str, Any]:
    if source.dataset and _normalizers(problem):
        raise RlplugError(
            "init: a dataset does not say how NormalizeObservation scaled it. Leave that wrapper out, and let the "
            "agent standardise its observations."
        )
    if source.dataset:
        episodes = first_episodes(source.dataset.episodes(), agent.task)
        if not source.has_same_units and (difference := values_difference(episodes, agent.task.env_spaces)):
            raise RlplugError(f"init: {other_units(source.name, difference)}")
    else:
        assert source.agent
        episodes = played_by(source.agent, problem, agent.task)
    demonstrations = demonstrations_of(episodes, agent.task, agent.config.gamma)
    cast(Imitator, agent).imitate(demonstrations)
    return {"how": "imitated", "steps": len(demonstrations)}


def _normalizers(problem: Problem) -> int:
    """Count the problem's `NormalizeObservation` wrappers."""
    with closing(problem.factory.open()) as env:
        return len(env.statistics())
