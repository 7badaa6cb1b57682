"""Scores an agent on a problem, each time on a fresh environment."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
from pydantic import Field, field_validator

from rlplug.config.criteria import Criteria
from rlplug.config.options import Count, Options
from rlplug.config.reader import user_path
from rlplug.contracts.agent import Agent
from rlplug.envs.counter import StepCounter
from rlplug.envs.kpis import missing_keys
from rlplug.envs.parallel import SECONDS_TO_START
from rlplug.envs.problem import Problem
from rlplug.evaluation.episodes import TEST, EpisodeRunner, Recording, Timestep
from rlplug.evaluation.policy_evaluation import PolicyEvaluation
from rlplug.evaluation.result import Evaluation, Sample, kpi_samples, standard_error
from rlplug.runs.datasets import require_room, write_dataset
from rlplug.seeding import own_global_generators

HORIZON = 100_000
"""Without a time limit, an episode that has not ended after this many steps is taken never to end."""
# Once one has not, the others are cut off sooner. With few states, so long an episode is a loop.
_SHORT_CAP, _FINITE_SHORT_CAP = 10_000, 1_000


@dataclass(frozen=True)
class _Episode:
    """One episode that was played."""

    totals: np.ndarray
    """The return after each step."""
    wrapped_totals: np.ndarray
    """The same for the rewards after the wrappers."""
    kpis: dict[str, float]
    ended: bool


@dataclass(eq=False)
class Evaluator:
    """Plays the episodes of one evaluation of an agent on a problem."""

    agent: Agent
    problem: Problem
    seed: int
    stream: str = TEST
    max_steps: int | None = None
    sample: bool = False
    criteria: Criteria = field(default_factory=Criteria)
    beside_training: bool = False
    counter: StepCounter | None = None
    env: Any = None
    """An environment to play on, which is as good as new and stays open."""
    callback: Callable[[Iterator[Timestep]], Iterator[Timestep]] | None = None
    """Wraps each episode, in their order, and hands its timesteps on unchanged."""
    record: str | PathLike[str] | None = None
    """A new folder, in which `score` keeps the episodes as a Minari dataset."""
    _longest: int = field(default=0, init=False)
    """This is the length of the longest episode that has ended."""
    _has_cut_off: bool = field(default=False, init=False)

    def score(self, episodes: int) -> Evaluation:
        """Give the episodes' scores and, with a model, the exact ones."""
        played, exact = self._recorded(episodes) if self.record else self.play(episodes), self._exact
        return replace(
            played,
            value=exact.value(self.problem.gamma) if exact else None,
            optimal_value=self.problem.optimal_value,
            possible_rewards=self.possible_rewards(),
        )

    def possible_rewards(self) -> tuple[float, float] | None:
        """Give the lowest and the highest reward that the model, if there is one, lets this policy meet."""
        return self._exact.reward_range() if self._exact else None

    def _recorded(self, episodes: int) -> Evaluation:
        folder, recording = user_path(self.record, "record"), Recording()
        require_room(folder)
        played = replace(self, callback=recording.watch).play(episodes)
        write_dataset(
            folder, recording.episodes(), self.problem.task(0).env_spaces, type(self.agent).__name__
        )
        return played

    def play(self, episodes: int) -> Evaluation:
        """Play `episodes` episodes. Scenarios and vector environments play whole rounds, and at least one."""
        if not episodes:
            return Evaluation([], [], [], 0, criteria=self.criteria)
        scenarios = len(self.problem.builder.scenarios) or 1
        count = scenarios * max(1, episodes // scenarios)
        counter, factory = self.counter or StepCounter(), self.problem.factory
        counter.step = counter.swapped_actions = 0
        self._longest, self._has_cut_off = 0, False
        with ExitStack() as stack, own_global_generators(self.seed):

            def runner_on(env: Any) -> EpisodeRunner:
                if env is not self.env:
                    stack.enter_context(closing(env))
                return EpisodeRunner(
                    self.agent, self.problem, env, self.seed, self.stream, counter, self.sample, self.criteria
                )

            if rows := self.problem.open_rows(self.agent.n_envs):
                # Rounds of one episode from each row, so that no row and no short episode is favoured.
                runners, n = [*map(runner_on, rows)], len(rows)
                rounds = (range(first, first + n) for first in range(0, max(count // n, 1) * n, n))
                found = [
                    episode for numbers in rounds for episode in self._play_in_parallel(runners, numbers)
                ]
            else:
                runners = [runner_on(self.env or factory.open_isolated(beside_others=self.beside_training))]
                began = time.perf_counter()
                found = self._play_in_parallel(runners, range(1))
                n_envs = self._choose_n_envs(time.perf_counter() - began, count - 1) if found[0].ended else 1
                runners += map(runner_on, [factory.open_subprocess() for _ in range(n_envs - 1)])
                found += self._play_in_parallel(runners, range(1, count))
        returns = [self._return_of(episode.totals, episode.ended) for episode in found]
        wrapped = [self._return_of(episode.wrapped_totals, episode.ended) for episode in found]
        missing = missing_keys([runner.env.kpis for runner in runners if runner.env.kpis])
        # A cost that was reported in training is no misspelt key, so a policy that never incurs it has none.
        known = [key for key in self.criteria.limits if key in self.agent.task.reported_costs]
        zeros = {self.criteria.cost_name(key): 0.0 for key in known}
        lengths = [len(episode.totals) for episode in found]
        rewards = np.array([runner.env.raw_reward_range for runner in runners])
        return Evaluation(
            returns,
            [_discounted(episode.totals, self.problem.gamma) for episode in found],
            lengths,
            capped=sum(not episode.ended for episode in found),
            reward_per_step=sum(float(episode.totals[-1]) for episode in found) / sum(lengths),
            standard_error=standard_error(returns, scenarios),
            reward_range=(float(rewards.min()), float(rewards.max())),
            swapped_actions=counter.swapped_actions,
            criteria=self.criteria,
            kpis=kpi_samples([zeros | episode.kpis for episode in found], self.criteria, scenarios),
            missing_keys={key: message for key, message in missing.items() if key not in known},
            wrapped_returns=None
            if np.allclose(wrapped, returns, rtol=1e-6, atol=0)
            else Sample("return after the wrappers", [*wrapped], scenarios),
        )

    def _choose_n_envs(self, seconds_each: float, episodes: int) -> int:
        """Choose the number of parallel environments. Only those that carry nothing over give the same episodes."""
        agent, factory = self.agent, self.problem.factory
        n_envs = min(agent.n_envs, episodes)
        pays = n_envs > 1 and seconds_each * episodes >= 2 * n_envs * SECONDS_TO_START
        if not pays or agent.subprocesses is False or not factory.can_run_in_subprocess:
            return 1
        rollout = factory.rollout
        return n_envs if rollout.is_slow and rollout.resets_cleanly and not rollout.draws_from_globals else 1

    def _play_in_parallel(self, runners: list[EpisodeRunner], numbers: range) -> list[_Episode]:
        """Play these episodes. The runners alternate by step, so that subprocesses work at once."""
        found: dict[int, _Episode] = {}
        waiting = iter(numbers)
        turns = [self._play_in_turns(runner, waiting, found, len(runners) > 1) for runner in runners]
        while turns:
            turns = [turn for turn in turns if next(turn, False)]
        return [found[number] for number in numbers]

    def _play_in_turns(
        self, runner: EpisodeRunner, numbers: Iterator[int], found: dict[int, _Episode], takes_turns: bool
    ) -> Iterator[bool]:
        for number in numbers:
            totals: list[float] = []
            rewards: list[float] = []
            check_at = self.max_steps or (None if self.problem.time_limit else self._short_cap)
            timesteps = runner.episode(number)
            for timestep in self.callback(timesteps) if self.callback else timesteps:
                totals.append(timestep.episode_return)
                rewards.append(timestep.reward)
                if timestep.action is None:
                    break
                if len(totals) - 1 == check_at and (check_at := self._cap()) < len(totals):
                    break
                if takes_turns:
                    runner.env.announce(timestep.action)
                    yield True
            ended = timestep.action is None
            kpis = runner.env.kpis.episode().values if runner.env.kpis else {}
            found[number] = _Episode(np.array(totals[1:]), np.cumsum(rewards[1:]), kpis, ended)
            self._longest = max(self._longest, len(totals) - 1 if ended else 0)
            self._has_cut_off |= not ended

    @cached_property
    def _short_cap(self) -> int:
        return _FINITE_SHORT_CAP if self.problem.task(self.seed).observations.is_finite else _SHORT_CAP

    def _cap(self) -> int:
        """Decide how long to go on with an episode that has reached the short cap."""
        if self.max_steps:
            return self.max_steps
        if self._exact and not self._exact.may_end():
            return self._short_cap
        return min(max(self._short_cap, 4 * self._longest), HORIZON) if self._has_cut_off else HORIZON

    def _return_of(self, totals: np.ndarray, ended: bool) -> float:
        """Give an episode's return. One that never ends is extrapolated to `HORIZON` steps at its latest rate."""
        length = len(totals)
        if ended or self.max_steps:
            return float(totals[-1])
        rate = (totals[-1] - totals[length // 2 - 1]) / (length - length // 2)
        return float(totals[-1] + rate * (HORIZON - length))

    @cached_property
    def _exact(self) -> PolicyEvaluation | None:
        if self.problem.model is None or self.sample:
            return None
        with own_global_generators(self.seed):
            return PolicyEvaluation.of(self.agent, self.problem.model)


class EvaluationOptions(Options):
    """The episodes that a user asks an evaluation to play."""

    episodes: Count = 1
    seed: Count = Field(ge=0, lt=2**32)
    max_steps: Count | None = None

    @field_validator("episodes", "max_steps")
    @classmethod
    def _is_positive(cls, count: int | None) -> int | None:
        if count is not None and count < 1:
            raise ValueError("should be 1 or more")
        return count


def _discounted(totals: np.ndarray, gamma: float) -> float:
    return float(np.diff(totals, prepend=0.0) @ gamma ** np.arange(len(totals)))
