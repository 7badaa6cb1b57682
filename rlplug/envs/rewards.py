"""Finds the environment's own reward, beneath the wrappers that reshape it for learning."""

from math import isfinite
from typing import Any

import numpy as np
from gymnasium import Wrapper

from rlplug.envs.layers import Env, layers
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


def lives_wrapper(env: Env) -> Any:
    """Return the wrapper that ends an episode at each lost life, as SB3's `EpisodicLifeEnv` does, or None."""
    return next((layer for layer in layers(env) if "was_real_done" in vars(layer)), None)
