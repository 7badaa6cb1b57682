"""Plays and records single episodes of an agent's policy, always in the real environment."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlplug.config.criteria import Criteria
from rlplug.contracts.agent import Agent, Policy
from rlplug.contracts.guarding import unswapped
from rlplug.contracts.remembering import PolicyWithMemory
from rlplug.envs.counter import StepCounter
from rlplug.envs.monitor import Monitor
from rlplug.envs.problem import Problem
from rlplug.errors import RlplugError
from rlplug.runs.datasets import Episode
from rlplug.seeding import seed_global_generators, stream_seed

TEST, VALIDATION = "evaluation", "choosing"
"""The names of two of a seed's streams of episodes, from which their seeds are derived. Training has a third."""


class Timestep(NamedTuple):
    """A state of an episode, and the action taken in it. The episode's last timestep has no action."""

    obs: Any
    mask: np.ndarray | None
    action: Any
    episode_return: float
    info: dict[str, Any] | None = None
    """The last step's `info`, once the episode has ended."""
    seen: Any = None
    """Where there is an action, what the agent chose it on: `obs`, with whatever its memory adds."""
    timed_out: bool = False
    """Whether the episode has ended by truncation alone."""
    played: Any = None
    """The action that led here, as the environment got it. The first timestep has none."""
    reward: float = 0.0
    """What the agent was given for that action."""


class EpisodeRunner:
    """Plays episodes on one environment. Episode number n of a seed's stream begins alike for every agent.

    It seeds the global generators, so use it within `own_global_generators`.
    """

    def __init__(
        self,
        agent: Agent,
        problem: Problem,
        env: Any,
        seed: int,
        stream: str,
        counter: StepCounter,
        sample: bool,
        criteria: Criteria | None = None,
    ) -> None:
        self._agent, self._seed, self._stream, self._sample = agent, seed, stream, sample
        self._has_scenarios = bool(problem.builder.scenarios)
        self._managed, self._horizon = env, problem.horizon or problem.time_limit
        env.freeze(agent.task.wrapper_statistics)
        task = problem.task(seed)
        task.keeps_entry_masks = agent.takes_entry_masks
        task.criteria = criteria or task.criteria
        self.env = Monitor(env, task, counter, seed)

    def episode(self, number: int, perturb: Policy | None = None) -> Iterator[Timestep]:
        """Yield each timestep before its step is taken. `perturb(action, mask)` gives the action to play instead."""
        env, seed = self.env, stream_seed(self._seed, self._stream, number)
        if self._has_scenarios:
            self._managed.set_scenario(number)
        seed_global_generators(seed)
        obs, info = env.reset(seed=seed)
        policy = self._policy(number)
        terminated = truncated = False
        played, reward = None, 0.0
        while not env.episode_ended:
            action = policy(obs, env.mask)
            seen = policy.seen if isinstance(policy, PolicyWithMemory) else obs
            yield Timestep(obs, env.mask, action, env.episode_return, None, seen, False, played, reward)
            obs, reward, terminated, truncated, info = env.step(
                perturb(action, env.mask) if perturb else action
            )
            played = env.played
            if terminated and not env.episode_ended:  # a life was lost, and the game goes on
                obs, _ = env.reset()
                policy = self._policy(number)
        yield Timestep(
            obs, env.mask, None, env.episode_return, info, None, truncated and not terminated, played, reward
        )

    def _policy(self, number: int) -> Policy:
        agent = self._agent
        rng = np.random.default_rng(stream_seed(self._seed, f"policy {agent.task.seed}", number))
        policy = agent.sampling_policy(rng) if self._sample else agent.policy(rng)
        if policy is None:
            raise RlplugError(
                f"{type(agent).__name__} has only one action for each state, so none to sample."
            )
        if isinstance(policy, PolicyWithMemory) and self._horizon:
            policy.history.steps_left = self._horizon  # which may be another than in training
        return unswapped(policy)


def as_episode(timesteps: Sequence[Timestep]) -> Episode:
    """Give the steps between `timesteps`, which may stop before their episode does."""
    last = timesteps[-1]
    return Episode(
        [timestep.obs for timestep in timesteps],
        None if last.mask is None else [timestep.mask for timestep in timesteps],
        [timestep.played for timestep in timesteps[1:]],
        [timestep.reward for timestep in timesteps[1:]],
        terminated=last.action is None and not last.timed_out,
        advice=[timestep.action for timestep in timesteps[:-1]],
    )


class Recording:
    """Keeps the episodes that are played. Its `watch` is an evaluator's callback."""

    def __init__(self) -> None:
        self._timesteps: list[list[Timestep]] = []

    def watch(self, timesteps: Iterator[Timestep]) -> Iterator[Timestep]:
        self._timesteps.append(kept := [])
        for timestep in timesteps:
            kept.append(timestep)
            yield timestep

    def episodes(self) -> list[Episode]:
        return [*map(as_episode, self._timesteps)]
