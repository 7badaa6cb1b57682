"""Defines the monitor, the wrapper through which every agent steps its environment."""

import copy
from math import isfinite
from operator import mul
from typing import Any

import numpy as np
from gymnasium import Env, spaces

from rlplug.contracts.task import Task
from rlplug.contracts.training import MonitoredEnv
from rlplug.envs.counter import StepCounter
from rlplug.envs.gym_api import check_info, explain_unpacking
from rlplug.envs.kpis import KpiAccumulator
from rlplug.envs.rewards import as_reward, lives_wrapper, reward_tap
from rlplug.envs.subprocess_env import SubprocessEnv
from rlplug.envs.vector_view import RowEnv
from rlplug.errors import RlplugError
from rlplug.spaces.guards import BadValue, guard_for
from rlplug.spaces.masks import allows_nothing, legal_swap, mask_key, mask_reader


class Monitor(MonitoredEnv):
    """Seeds the first reset, checks and copies all that comes out, and lets no illegal action in."""

    def __init__(self, env: Env[Any, Any], task: Task, counter: StepCounter, seed: int) -> None:
        super().__init__(env)
        self.episode_return = 0.0
        """The environment's own rewards in this episode. Where there are lives, an episode is a whole game."""
        self.episode_length = 0
        self.episode_ended = True
        self.largest_reward = 0.0
        """The largest size of a reward that the agent was given."""
        self._lowest = self._highest = 0.0
        self.start: tuple[Any, np.ndarray | None] | None = None
        """The observation and mask at the latest reset."""
        self.played: Any = None
        """The latest action, as the environment got it."""
        self.kpis = KpiAccumulator(task.criteria) if task.criteria.kpis else None
        self.costs: np.ndarray | None = None
        """The latest step's cost under each constraint, if the agent is trained under any."""
        self._multipliers = task.multipliers
        self._first_obs: Any = None
        source = task.mask_source
        records_masks = (
            source is not None and mask_key(source) is None and not (task.has_model or task.memory)
        )
        self._mask_recording_task = task if records_masks and task.observations.is_finite else None
        self._counter, self._actions = counter, task.actions
        self._seed: int | None = seed
        self._guard = guard_for(env.observation_space)
        self._read_mask = (
            mask_reader(env, source, task.actions, task.keeps_entry_masks, task.picked_rows)
            if task.masked
            else None
        )
        self._tap, self._lives = reward_tap(env), lives_wrapper(env)
        self._checked_action, space = task.checked_action, env.action_space
        self._discrete = range(0)
        if isinstance(space, spaces.Discrete):
            self._discrete = range(int(space.start), int(space.start) + int(space.n))

    @property
    def raw_reward_range(self) -> tuple[float, float]:
        """Give the lowest and the highest of the environment's own rewards, with zero among them."""
        return self._lowest, self._highest

    @property
    def np_random(self) -> np.random.Generator:
        """Give the environment's generator, seeded as its first reset would have done."""
        if self._seed is not None:
            self.env.np_random, self._seed = np.random.default_rng(self._seed), None
        return self.env.np_random

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        self.env.np_random, self._seed = generator, None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        seed, self._seed = self._seed if seed is None else seed, None
        if not self._lives or self.episode_ended or seed is not None:
            self._begin_episode()
        try:
            try:
                self._counter.agent_is_idle = True
                obs, info = self.env.reset(seed=seed, options=options)
            finally:
                self._counter.agent_is_idle = False
            if self._counter.saving:
                self._counter.wait_for_save()
            obs = self._guard(obs)
            if self._read_mask:
                self.mask = self._checked_mask(obs, self._read_mask(obs, info))
        except BadValue as fault:
            raise RlplugError(f"At the reset after step {self._counter.step}, {fault}.") from None
        self.start, self._first_obs = (obs, self.mask), obs
        return obs, info

    def _begin_episode(self) -> None:
        self.episode_return, self.episode_length, self.episode_ended = 0.0, 0, False
        if self.kpis:
            self.kpis.begin_episode()
        if self._tap and self._tap.paid:
            self._tap.paid = 0.0
        if self._lives:
            self._lives.was_real_done = True  # else it would go on with a game that was cut off

    def announce(self, action: Any) -> None:
        if isinstance(self.env, SubprocessEnv | RowEnv):
            action = self._checked_action(action)
            if self.mask is not None and (swap := legal_swap(self._actions, action, self.mask)) is not None:
                action = swap
            self.env.announce(action)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        counter = self._counter
        if type(action) is not int or action not in self._discrete:
            action = self._checked_action(action)
        if (
            self.mask is not None
            and not (self._discrete and self.mask[action - self._discrete.start])
            and (swap := legal_swap(self._actions, action, self.mask)) is not None
        ):
            action = swap
            counter.swapped_actions += 1
        self.played, counter.agent_is_idle = action, True
        if type(action) is not int:  # `step` may change it in place
            action = action.copy() if type(action) is np.ndarray else copy.deepcopy(action)
        try:
            obs, reward, terminated, truncated, info = self.env.step(action)
        except BadValue as fault:
            raise RlplugError(f"At step {counter.step + 1}, {fault}.") from None
        except ValueError as error:
            explain_unpacking(error)
            raise
        finally:  # else the watchdog would go on breaking into the code that tidies up
            counter.agent_is_idle = False
        if counter.saving:
            counter.wait_for_save()
        if type(info) is not dict and info is not None:
            check_info(info, "step")
        try:
            obs = self._guard(obs)
            if type(reward) is not float or not isfinite(reward):
                reward = float(reward) if type(reward) is int else as_reward(reward)
            ended = terminated or truncated
            if self._read_mask:
                self.mask = self._last_mask(obs, info) if terminated else self._read_mask(obs, info)
                if not ended:
                    self._checked_mask(obs, self.mask)
        except BadValue as fault:
            raise RlplugError(f"At step {counter.step + 1}, {fault}.") from None
        counter.step += 1
        counter.note_action(self.played)
        if counter.checks_observations:
            counter.check_observation(self._first_obs, obs, ended)
        own = self._own_reward(reward) if self._tap else reward
        self.episode_return += own
        self.episode_length += 1
        if not self._lowest <= own <= self._highest:
            self._lowest, self._highest = min(self._lowest, own), max(self._highest, own)
            self.largest_reward = max(self.largest_reward, abs(reward))
        if self.kpis:
            amounts = self.kpis.add(info or {}, reward)
            if self._multipliers is not None:
                multipliers = self._multipliers.tolist()  # for so few numbers, NumPy is slower
                self.costs = np.array(amounts[: len(multipliers)])
                if any(multipliers):
                    reward -= sum(map(mul, multipliers, amounts))
                    self.largest_reward = max(self.largest_reward, abs(reward))
        if ended:
            if truncated or not self._lives or self._lives.was_real_done:
                self.episode_ended = True
                counter.end_episode(
                    self.episode_return, self.episode_length, self.kpis.episode() if self.kpis else None
                )
            return obs, reward, bool(terminated), bool(truncated), info
        return obs, reward, False, False, info

    def _own_reward(self, given: float) -> float:
        """Give the environment's own reward for the step for which its wrappers gave `given`."""
        self.largest_reward = max(self.largest_reward, abs(given))
        paid = self._tap.paid
        if paid is None:
            return given
        self._tap.paid = 0.0
        return paid

    def _checked_mask(self, obs: Any, mask: np.ndarray) -> np.ndarray:
        # Searching bytes is many times quicker than any().
        if (1 not in mask.tobytes()) if self._discrete else allows_nothing(mask, self._actions):
            raise BadValue("the action mask", mask.tolist(), "which allows nothing, yet the episode goes on")
        if self._mask_recording_task:
            self._mask_recording_task.known_masks.add(self._mask_recording_task.key(obs), mask)
        return mask

    def _last_mask(self, obs: Any, info: dict[str, Any]) -> np.ndarray:
        """No action follows a termination, so the environment need not give a mask there."""
        assert self._read_mask and self.mask is not None
        try:
            return self._read_mask(obs, info)
        except BadValue:
            return np.zeros_like(self.mask)
