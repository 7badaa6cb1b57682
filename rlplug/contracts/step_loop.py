"""Runs the training loop of a step agent, on one environment or on parallel ones as a batch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rlplug.contracts.training import Batches, MonitoredEnv, Training
from rlplug.contracts.transition import Transition, Transitions

Choose = Callable[[Any, Any], tuple[Any, int]]
"""A function from an observation and its mask to an action and its index."""
ExploreArrays = Callable[[Any, np.ndarray | None, np.ndarray], Any]
"""A function from a batch's observations, masks and environment indices to its checked actions."""


class Learner(NamedTuple):
    """The functions that take the loop's experience."""

    observe: Callable[[Transition], None]
    end_episode: Callable[[int], None] | None = None
    """This is told the environment's index, after the transition that ended its episode."""


_STRIDE, _BATCHED_STRIDE = 256, 2048


def drive_one_env(training: Training, env: MonitoredEnv, choose: Choose, learner: Learner) -> None:
    """Step one environment and pass each transition to the learner, until `sync` returns False."""
    obs, (observe, end_episode) = None, learner
    while training.sync():
        for _ in range(training.stride(_STRIDE)):
            if obs is None:
                obs = env.reset()[0]
            mask = env.mask
            action, index = choose(obs, mask)
            next_obs, reward, terminated, truncated, info = env.step(action)
            # Setting the slots takes a third of the time of a call with ten keywords.
            made = object.__new__(Transition)
            made.obs, made.mask, made.action = obs, mask, action
            made.action_index, made.reward, made.env_index = index, reward, 0  # type: ignore[assignment]
            made.next_obs, made.next_mask, made.costs = next_obs, env.mask, env.costs
            made.terminated, made.truncated, made.info = terminated, truncated, info
            observe(made)
            obs = next_obs
            if terminated or truncated:
                obs = None
                if end_episode:
                    end_episode(0)


def drive_batches(
    training: Training,
    envs: Batches,
    budget: int,
    explore: ExploreArrays,
    observe: Callable[[Transitions], None],
) -> None:
    """Step all environments at once. Only the budget cuts a batch short, so syncs change nothing."""
    while training.sync():
        until = training.step + training.stride(_BATCHED_STRIDE)
        while training.step < until:
            observe(envs.step(explore(*envs.pending(budget - training.step))))
