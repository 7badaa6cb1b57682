"""Plays at random, within limits, each time on a fresh environment."""

import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from rlplug.contracts.agent import Agent, Policy
from rlplug.contracts.training import Training
from rlplug.diagnostics.observations import ObservationCheck
from rlplug.envs.counter import StepCounter
from rlplug.envs.problem import Problem
from rlplug.envs.snapshot import digest_of
from rlplug.evaluation.episodes import TEST, EpisodeRunner, Timestep
from rlplug.seeding import own_global_generators

_FIRST_STEPS = 20  # steps, which show most environments to heed their actions
_MIN_DIFFERENCES = 100
_CONSTANTS = 4
_ENDLESS = 2_000  # steps
_EPISODES, _STEPS = 20, 500  # a mean of random play wants both
BIN_STEPS = 100
"""The steps of an endless task that stand for an episode."""


class _RandomAgent(Agent):
    """Draws each legal action evenly, unless its config is an action to hold."""

    learns, uses_masks, takes_entry_masks = False, True, True

    def learn(self, training: Training) -> None:
        pass

    def act(self, obs: Any, mask: Any = None) -> Any:
        return self.policy(self.rng)(obs, mask)

    def policy(self, rng: np.random.Generator) -> Policy:
        if self.config is not None:
            return lambda obs, mask: self.config
        draw = self.task.actions.sampler(rng)
        return lambda obs, mask: draw(mask)


@dataclass(kw_only=True)
class RandomPlay:
    """Random play on the episodes that an evaluation with this `seed` is played on.

    Each rollout ends after `steps` steps or `episodes` episodes, and each question is given up after `seconds`.
    """

    problem: Problem
    steps: int
    episodes: int
    seconds: float
    seed: int = 0
    counter: StepCounter = field(default_factory=StepCounter)
    wrapper_statistics: list[Any] = field(default_factory=list)
    constant: Any = None
    """An action to play at every step, in place of random ones."""

    def with_constant_actions(self) -> list[RandomPlay]:
        """Give the same play with each of the first few actions, or with amounts that are nearest to zero."""
        task = self.problem.task(self.seed)
        if count := task.actions.count:
            actions = [*map(task.actions.action, range(min(count, _CONSTANTS)))]
        else:
            actions = [np.zeros(space.shape)] if isinstance(space := task.action_space, Box) else []
        return [replace(self, constant=action, seconds=self.seconds / len(actions)) for action in actions]

    def _rollout(self, seconds: float, action_seed: int = 0) -> Generator[Timestep]:
        """Yield the timesteps of random episodes, until a limit is reached."""
        task, deadline = self.problem.task(action_seed), time.perf_counter() + seconds
        task.wrapper_statistics = self.wrapper_statistics
        agent, steps = _RandomAgent(task, self.constant), 0
        with own_global_generators(self.seed), closing(self.problem.factory.open_isolated()) as env:
            runner = EpisodeRunner(agent, self.problem, env, self.seed, TEST, self.counter, False)
            for number in range(self.episodes):
                for timestep in runner.episode(number):
                    yield timestep
                    steps += timestep.action is not None
                    if steps > self.steps or time.perf_counter() > deadline:
                        return

    def returns(self, wants_more: Callable[[list[float]], bool]) -> list[float]:
        """Give the returns of a first few episodes, and of more up to the limits if `wants_more` says so."""
        found: list[float] = []
        has_asked = False
        with closing(self._rollout(self.seconds)) as timesteps:
            for count, timestep in enumerate(timesteps):
                if timestep.action is not None:
                    continue
                found.append(timestep.episode_return)
                if not has_asked and len(found) >= _EPISODES and count >= _STEPS:
                    has_asked = True
                    if not wants_more(found):
                        break
        return found

    def rewards_per_step(self) -> list[float]:
        """Give the mean reward in each bin of an endless task."""
        with closing(self._rollout(self.seconds)) as timesteps:
            totals = [
                timestep.episode_return
                for timestep in islice(timesteps, 0, _EPISODES * BIN_STEPS + 1, BIN_STEPS)
            ]
        return (np.diff(totals) / BIN_STEPS).tolist()

    def check_observations(self) -> ObservationCheck:
        check = ObservationCheck(self.problem)
        with closing(self._rollout(self.seconds)) as timesteps:
            first = next(timesteps)
            for timestep in timesteps:
                check.add(first.obs, timestep.obs, timestep.action is None)
                if not check.is_undecided:
                    break
        return check

    def actions_matter(self) -> bool | None:
        """Say if other actions give other observations or rewards, or give None if too little was seen to tell."""
        if self._compare_rollouts(_FIRST_STEPS) is None:
            return True
        if (same := self._compare_rollouts(self.steps)) is None:
            return True
        other_actions, episodes, steps = same
        # What the actions did may show only in an episode's last reward, unless there is none.
        saw_enough = episodes > 1 or (not episodes and not self.problem.time_limit and steps >= _ENDLESS)
        return False if other_actions >= _MIN_DIFFERENCES and saw_enough else None

    def _compare_rollouts(self, length: int) -> tuple[int, int, int] | None:
        """Count the differing actions, episodes and steps of two rollouts. Give None if their outcomes differ."""
        with closing(self._rollout(self.seconds / 2)) as timesteps:
            first = [(_shown(timestep), digest_of(timestep.action)) for timestep in islice(timesteps, length)]
        other_actions = episodes = steps = 0
        with closing(self._rollout(self.seconds / 2, action_seed=1)) as timesteps:
            for (shown, action), timestep in zip(first, timesteps):
                if shown is None or _shown(timestep) != shown:
                    return None
                other_actions += digest_of(timestep.action) != action
                episodes += timestep.action is None
                steps += 1
        return other_actions, episodes, steps


def _shown(timestep: Timestep) -> int | None:
    return digest_of((timestep.obs, timestep.mask, timestep.episode_return, timestep.action is None))
