"""Runs the training loop of a step agent, on one environment or on parallel ones as a batch."""

from collections.abc import Callable
from typing import Any, NamedTuple

from rlplug.contracts.training import Copies, MonitoredEnv, Training
from rlplug.contracts.transition import Transition

Choose = Callable[[Any, Any], tuple[Any, int]]
"""A function from an observation and its mask to an action and its index."""
ChooseAll = Callable[[list[Any], list[Any]], list[tuple[Any, int]]]
"""A function that does the same for an observation and a mask of each environment."""


class Learner(NamedTuple):
    """The functions that take the loop's experience."""

    observe: Callable[[Transition], None]
    end_episode: Callable[[int], None] | None = None
    """This is told the environment's index, after the transition that ended its episode."""


_STRIDE = 256


def drive_one_env(training: Training, env: MonitoredEnv, choose: Choose, learner: Learner) -> None:
    """Step one environment and pass each transition to the learner, until `sync` returns False."""
    obs, (observe, end_episode) = None, learner
    while training.sync():
        for _ in range(training.stride(_STRIDE)):
            if obs is None:
                obs = env.reset()[0]
            mask = env.mask
            action, index = choose(obs, mask)
            next_obs, reward, terminated, truncated, _ = env.step(action)
            # Setting the slots takes a third of the time of a call with ten keywords.
            made = object.__new__(Transition)
            made.obs, made.mask, made.action = obs, mask, action
            made.action_index, made.reward, made.env_index = index, reward, 0  # type: ignore[assignment]
            made.next_obs, made.next_mask = next_obs, env.mask
            made.terminated, made.truncated = terminated, truncated
            observe(made)
            obs = next_obs
            if terminated or truncated:
                obs = None
                if end_episode:
                    end_episode(0)


def drive_parallel_envs(
    training: Training, envs: Copies, budget: int, choose: ChooseAll, learner: Learner
) -> None:
    """Step all environments as a batch. Only the budget cuts a batch short, so syncs change nothing."""
    observe, end_episode = learner
    while training.sync():
        until = training.step + training.stride(_STRIDE)
        while training.step < until:
            observations, masks = envs.observations()[: budget - training.step], envs.masks
            chosen = choose(observations, masks)
            results = envs.step([action for action, _ in chosen])
            next_masks = envs.masks
            for number, result in enumerate(results):
                made = object.__new__(Transition)
                made.obs, made.mask, made.env_index = observations[number], masks[number], number
                (made.action, made.action_index), made.next_mask = chosen[number], next_masks[number]
                made.next_obs, made.reward, made.terminated, made.truncated, _ = result
                observe(made)
                if end_episode and (made.terminated or made.truncated):
                    end_episode(number)
