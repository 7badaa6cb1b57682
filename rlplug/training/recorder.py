"""The wrapper through which every agent meets its environment."""

from collections.abc import Iterator
from math import isfinite
from typing import Any

import numpy as np
from gymnasium import Env, Wrapper, spaces

from rlplug.contracts.task import Task
from rlplug.contracts.training import RecordedEnv
from rlplug.errors import RlplugError
from rlplug.spaces.guards import BadValue, guard_for
from rlplug.spaces.masks import FROM_OBS, mask_reader, nearest_legal
from rlplug.training.remote import RemoteEnv

OLD_API = (
    "The environment follows the old Gym API. Gymnasium needs\n"
    "  reset(self, *, seed=None, options=None) -> (obs, info)\n"
    "  step(self, action) -> (obs, reward, terminated, truncated, info)"
)
_OLD_API_SIGNS = ("argument 'seed'", "argument 'options'", "(expected 5, got 4)")


def _raise_if_old_api(error: Exception) -> None:
    # The failure may come from any wrapper on the way, so its text is all there is to go by.
    if any(sign in str(error) for sign in _OLD_API_SIGNS):
        raise RlplugError(OLD_API) from None


def checked_reset(env: Env[Any, Any], **arguments: Any) -> tuple[Any, dict[str, Any]]:
    try:
        result = env.reset(**arguments)
    except TypeError as error:
        _raise_if_old_api(error)
        raise
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise RlplugError(OLD_API)
    return result


class Tally:
    """What recorders count into."""

    step = swapped_actions = 0

    def end_episode(self, episode_return: float, length: int) -> None:
        pass


class RewardTap(Wrapper[Any, Any, Any, Any]):
    """Sits beneath a config's wrappers, and adds up the environment's own reward."""

    own_return = 0.0

    def reset(self, **arguments: Any) -> Any:
        self.own_return = 0.0
        return self.env.reset(**arguments)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.own_return += float(result[1])
        return result


def layers(env: Env[Any, Any]) -> Iterator[Env[Any, Any]]:
    """The wrappers, outermost first, and then the environment itself."""
    while isinstance(env, Wrapper):
        yield env
        env = env.env
    yield env


def find_tap(env: Env[Any, Any]) -> Any:
    return next((layer for layer in layers(env) if isinstance(layer, RewardTap | RemoteEnv)), None)


class Recorder(RecordedEnv):
    """Seeds the first reset, checks and copies all that comes out, and lets no illegal action in."""

    def __init__(self, env: Env[Any, Any], task: Task, tally: Tally, seed: int) -> None:
        super().__init__(env)
        self.episode_return = 0.0
        self.episode_length = 0
        self.largest_reward = 0.0
        self.situation: tuple[Any, np.ndarray | None] | None = None
        """The observation and mask at the latest reset."""
        remembers = task.masked and not str(task.mask_source).startswith(FROM_OBS) and not task.has_model
        self._remembering = task if remembers and task.observations.is_finite else None
        self._tally, self._actions = tally, task.actions
        self._seed: int | None = seed
        self._guard = guard_for(env.observation_space)
        self._read_mask = mask_reader(env, task.mask_source, task.actions) if task.mask_source else None
        self._tap = find_tap(env)
        self._checked_action, space = task.checked_action, env.action_space
        self._discrete = (
            range(space.start, space.start + space.n) if isinstance(space, spaces.Discrete) else None
        )

    @property
    def np_random(self) -> np.random.Generator:
        """The environment's generator, seeded as its first reset would have done."""
        if self._seed is not None:
            self.env.np_random, self._seed = np.random.default_rng(self._seed), None
        return self.env.np_random

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        self.env.np_random, self._seed = generator, None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        seed, self._seed = self._seed if seed is None else seed, None
        obs, info = self.env.reset(seed=seed, options=options)
        self.episode_return, self.episode_length = 0.0, 0
        try:
            obs = self._guard(obs)
            if self._read_mask:
                self.mask = self._playable(obs, self._read_mask(obs, info))
        except BadValue as fault:
            raise RlplugError(f"At the reset after step {self._tally.step}, {fault}.") from None
        self.situation = obs, self.mask
        return obs, info

    def announce(self, action: Any) -> None:
        if isinstance(self.env, RemoteEnv):
            if self.mask is not None:
                action = self._actions.action(nearest_legal(self._actions.index(action), self.mask))
            self.env.announce(action)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        tally = self._tally
        if self._discrete and (type(action) is not int or action not in self._discrete):
            action = self._checked_action(action)
        if self.mask is not None and not self.mask[index := self._actions.index(action)]:
            action = self._actions.action(nearest_legal(index, self.mask))
            tally.swapped_actions += 1
        try:
            obs, reward, terminated, truncated, info = self.env.step(action)
        except ValueError as error:
            _raise_if_old_api(error)
            raise
        tally.step += 1
        try:
            obs = self._guard(obs)
            if type(reward) is not float or not isfinite(reward):
                reward = float(reward) if type(reward) is int else _as_reward(reward)
            ended = terminated or truncated
            if self._read_mask:
                self.mask = self._last_mask(obs, info) if terminated else self._read_mask(obs, info)
                if not ended:
                    self._playable(obs, self.mask)
        except BadValue as fault:
            raise RlplugError(f"At step {tally.step}, {fault}.") from None
        self.episode_return = self._tap.own_return if self._tap else self.episode_return + reward
        self.episode_length += 1
        if abs(reward) > self.largest_reward:
            self.largest_reward = abs(reward)
        if ended:
            tally.end_episode(self.episode_return, self.episode_length)
            return obs, reward, bool(terminated), bool(truncated), info
        return obs, reward, False, False, info

    def _playable(self, obs: Any, mask: np.ndarray) -> np.ndarray:
        if 1 not in mask.tobytes():  # many times quicker than any()
            raise BadValue("the action mask", mask.tolist(), "which allows nothing, yet the episode goes on")
        if self._remembering:
            self._remembering.known_masks.add(self._remembering.key(obs), mask)
        return mask

    def _last_mask(self, obs: Any, info: dict[str, Any]) -> np.ndarray:
        """No action follows a termination, so the environment need not give a mask there."""
        assert self._read_mask and self.mask is not None
        try:
            return self._read_mask(obs, info)
        except BadValue:
            return np.zeros_like(self.mask)


def _as_reward(reward: Any) -> float:
    try:
        number = float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except (TypeError, ValueError):
        raise BadValue("the reward", reward, "which is not a number") from None
    if not isfinite(number):
        raise BadValue("the reward", number, "which is not finite")
    return number
