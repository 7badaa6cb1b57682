"""Plays single episodes with an agent's policy, always in the real environment."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rlplug.contracts.agent import Agent, Policy
from rlplug.contracts.guarding import unswapped
from rlplug.contracts.remembering import PolicyWithMemory
from rlplug.envs.counter import StepCounter
from rlplug.envs.monitor import Monitor
from rlplug.envs.problem import Problem
from rlplug.errors import RlplugError
from rlplug.seeding import seed_global_generators, stream_seed

TEST, VALIDATION = "evaluation", "choosing"
"""Two of a seed's streams of episodes. Training has a third."""


class Timestep(NamedTuple):
    """A state of an episode, and the action taken in it. The episode's last moment has no action."""

    obs: Any
    mask: np.ndarray | None
    action: Any
    episode_return: float
    info: dict[str, Any] | None = None
    """The last step's, once the episode has ended."""
    seen: Any = None
    """Where there is an action, what the agent chose it on: `obs`, with whatever its memory adds."""
    timed_out: bool = False
    """Whether the episode has ended by truncation alone."""
    played: Any = None
    """The action that led here, as the environment got it. The first moment has none."""
    reward: float = 0.0
    """What the agent was given for that action."""


class EpisodeRunner:
    """Plays on one copy. Episode number n of a seed's stream begins alike for every agent.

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
    ) -> None:
        self._agent, self._seed, self._stream, self._sample = agent, seed, stream, sample
        self._has_scenarios = bool(problem.builder.scenarios)
        self._copy, self._horizon = env, problem.horizon or problem.time_limit
        env.freeze(agent.task.wrapper_statistics)
        task = problem.task(seed)
        task.keeps_entry_masks = agent.takes_entry_masks
        self.env = Monitor(env, task, counter, seed)

    def episode(self, number: int, detour: Policy | None = None) -> Iterator[Timestep]:
        """Each moment comes before its step is taken. `detour(action, mask)` gives what to play in its place."""
        env, seed = self.env, stream_seed(self._seed, self._stream, number)
        if self._has_scenarios:
            self._copy.take_turn(number)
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
                detour(action, env.mask) if detour else action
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
