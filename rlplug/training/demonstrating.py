"""Makes demonstrations for an agent, of a teacher's play or of a dataset."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import count, islice
from typing import Any

import numpy as np

from rlplug.contracts.agent import Agent
from rlplug.contracts.task import Task
from rlplug.contracts.transition import Demonstration
from rlplug.envs.counter import StepCounter
from rlplug.envs.problem import Problem
from rlplug.envs.rewards import as_reward
from rlplug.errors import RlplugError
from rlplug.evaluation.episodes import EpisodeRunner, as_episode
from rlplug.runs.datasets import MOST_STEPS, Episode
from rlplug.seeding import own_global_generators, stream_seed
from rlplug.spaces.guards import BadValue
from rlplug.spaces.leaves import leaves
from rlplug.spaces.masks import allows_nothing, legal_swap, mask_key, row_mask
from rlplug.spaces.memory import History

MOST_BYTES = 2**30
_LEAST_PLAYED, _MOST_PLAYED = 2_000, 20_000
_RANDOM_SHARE = 0.2  # of the steps, in every second episode
_STREAM = "demonstrations"


def most_steps(task: Task) -> int:
    """Give the most demonstrations that are held at once."""
    parts = [leaf.space for leaf in leaves(task.observation_space)]
    size = sum(math.prod(part.shape or ()) * np.dtype(part.dtype).itemsize for part in parts)
    return max(1, min(MOST_STEPS, MOST_BYTES // max(size, 1)))


def first_episodes(episodes: Iterable[Episode], task: Task) -> list[Episode]:
    """Read as many episodes as hold the first `most_steps`."""
    found, left = [], most_steps(task)
    for episode in episodes:
        found.append(episode)
        if (left := left - len(episode.actions)) <= 0:
            break
    return found


def played_by(teacher: Agent, problem: Problem, task: Task) -> list[Episode]:
    """Play a fifth of the budget's steps, within limits, and give `task` the wrappers' statistics."""
    left = min(max(task.steps // 5, _LEAST_PLAYED), _MOST_PLAYED, task.steps, most_steps(task))
    rng = np.random.default_rng(stream_seed(task.seed, _STREAM))
    draw = task.actions.sampler(rng)
    # A teacher with memory would remember its own choice, and not what was played.
    is_perturbed = not (teacher.has_memory or teacher.task.memory)

    def perturb(action: Any, mask: Any) -> Any:
        return draw(mask) if rng.random() < _RANDOM_SHARE else action

    episodes = []
    with closing(problem.factory.open()) as env, own_global_generators(task.seed):
        runner = EpisodeRunner(teacher, problem, env, task.seed, _STREAM, StepCounter(), sample=False)
        for number in count():
            timesteps = runner.episode(number, perturb if is_perturbed and number % 2 else None)
            episodes.append(as_episode([*islice(timesteps, left + 1)]))
            if not (left := left - len(episodes[-1].actions)):
                break
        task.wrapper_statistics = env.statistics()
    return episodes


def demonstrations_of(episodes: Iterable[Episode], task: Task, gamma: float) -> list[Demonstration]:
    """Give the episodes' first `most_steps`, as an agent with this `task` and `gamma` would have met them."""
    found: list[Demonstration] = []
    most = most_steps(task)
    for number, episode in enumerate(episodes):
        steps: list[Demonstration] = []
        try:
            steps.extend(islice(_steps(episode, task), most - len(found)))
        except (RlplugError, BadValue) as fault:
            reason = str(fault).removeprefix("In this call, ").rpartition("does not take: ")[2].rstrip(".")
            raise RlplugError(f"init: at step {len(steps)} of episode {number}, {reason}.") from None
        if steps:
            steps[-1].truncated = not steps[-1].terminated
            _add_returns(steps, gamma)
        found += steps
        if len(found) == most:
            break
    if not found:
        raise RlplugError("init: the log or dataset holds no step.")
    return found


def _steps(episode: Episode, task: Task) -> Iterator[Demonstration]:
    actions, memory = task.actions, History(task.memory) if task.memory else None
    horizon = task.memory.settings.horizon if task.memory else None
    obs = task.checked_env_obs(episode.observations[0])
    obs = memory.see(obs) if memory else obs
    mask = _mask(episode, 0, task)
    for step, played in enumerate(episode.actions, 1):
        action = task.checked_action(played)
        advice = task.checked_action(episode.advice[step - 1]) if episode.advice else action
        if mask is not None and (swap := legal_swap(actions, advice, mask)) is not None:
            if not episode.advice:
                raise RlplugError(f"the action {action!r} is not legal")
            advice = swap
        next_obs = task.checked_env_obs(episode.observations[step])
        if memory:
            memory.note(action)
            next_obs = memory.see(next_obs)
        is_last = step == len(episode.actions)
        next_mask = _mask(episode, step, task, may_be_empty=is_last)
        yield Demonstration(
            obs=obs,
            mask=mask,
            action=action,
            action_index=actions.index(action) if actions.count else 0,
            reward=as_reward(episode.rewards[step - 1]),
            next_obs=next_obs,
            next_mask=next_mask,
            terminated=is_last and (episode.terminated or step == horizon),
            truncated=False,
            advice=advice,
            advice_index=actions.index(advice) if actions.count else 0,
            later_return=0.0,
        )
        obs, mask = next_obs, next_mask


def _mask(episode: Episode, step: int, task: Task, *, may_be_empty: bool = False) -> Any:
    """Give a step's mask in the agent's form. Where a dataset has none, all actions count as legal."""
    if rows := task.picked_rows:
        obs = episode.observations[step]
        given = episode.masks[step] if episode.masks else rows.mask and rows.mask.of(obs)
        return row_mask(rows, obs, task.actions, given)
    if task.mask_source is None:
        return None
    if episode.masks:
        given = episode.masks[step]
    elif (key := mask_key(task.mask_source)) is not None:
        given = episode.observations[step][key]
    else:
        return task.mask_for(
            None, task.actions.entry_flags(None) if task.masked_by_entry else np.ones(task.n_actions)
        )
    if may_be_empty and allows_nothing(flags := np.asarray(given, np.bool_).ravel(), task.actions):
        return np.zeros_like(task.mask_for(None, np.ones_like(flags)))
    return task.mask_for(None, given)


def _add_returns(steps: list[Demonstration], gamma: float) -> None:
    mean_reward = sum(step.reward for step in steps) / len(steps)
    later = 0.0 if steps[-1].terminated or gamma == 1 else mean_reward / (1 - gamma)
    for step in reversed(steps):
        step.later_return = later = step.reward + gamma * later
