"""Finds the environment's own reward, beneath the wrappers that reshape it for learning."""

from collections.abc import Callable
from functools import partial
from math import isfinite
from typing import Any

import numpy as np
from gymnasium import Wrapper
from gymnasium.vector import VectorWrapper

from rlplug.envs.layers import Env, layers, sub_envs, vector_layers
from rlplug.spaces.guards import BadValue


def as_reward(reward: Any) -> float:
    try:
        number = float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except TypeError, ValueError:
        raise BadValue("the reward", reward, "which is not a number") from None
    if not isfinite(number):
        raise BadValue("the reward", number, "which is not finite")
    return number


class RewardTap(Wrapper[Any, Any, Any, Any]):
    """Adds up the rewards that pass through it, until the monitor collects them."""

    _taps_rewards = True
    paid: float | None = 0.0
    """None where the reward is a vector or not finite: then the wrapper above says what the step pays."""

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        reward: Any = result[1]
        if type(reward) is not float or not isfinite(reward):
            try:
                reward = as_reward(reward)
            except BadValue:  # if the wrappers hand it on, the monitor names it
                reward = None
        self.paid = None if reward is None or self.paid is None else self.paid + reward
        return result


def reward_tap(env: Env) -> Any:
    """Return the innermost tap, or None. An environment in another process stands in for its tap."""
    return next((layer for layer in reversed([*layers(env)]) if hasattr(type(layer), "_taps_rewards")), None)


class VectorRewardTap(VectorWrapper):
    """Keeps the latest rewards that passed through it."""

    latest: Any = None

    def step(self, actions: Any) -> Any:
        result = self.env.step(actions)
        self.latest = np.array(result[1])
        return result


def own_rewards_reader(vector: Any) -> Callable[[np.ndarray], np.ndarray] | None:
    """Return a function from a vector step's rewards to those beneath its wrappers, or None if they are the same."""
    taps = [*map(reward_tap, sub_envs(vector))]

    def collect() -> list[float | None]:
        paid = [tap.paid for tap in taps]
        for tap in taps:
            tap.paid = 0.0
        return paid

    read: Callable[[], Any] | None = None
    for layer in vector_layers(vector):  # the innermost holds
        if isinstance(layer, VectorRewardTap):
            read = partial(getattr, layer, "latest")
        elif hasattr(type(layer), "get_original_reward"):  # SB3's VecNormalize
            read = layer.get_original_reward
    if taps and all(taps):
        read = collect
    if read is None:
        return None

    def own_rewards(given: np.ndarray) -> np.ndarray:
        own = np.array(read(), np.float64)
        return np.where(np.isfinite(own), own, given) if own.shape == given.shape else given

    return own_rewards


def lives_wrapper(env: Env) -> Any:
    """Return the wrapper that ends an episode at each lost life, as SB3's `EpisodicLifeEnv` does, or None."""
    return next((layer for layer in layers(env) if "was_real_done" in vars(layer)), None)
