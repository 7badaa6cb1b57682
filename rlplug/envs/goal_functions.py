"""Finds an environment's goal protocol, and tries it on a few real steps."""

from contextlib import closing
from typing import Any

import numpy as np

from rlplug.contracts.goal_functions import GoalFunctions, decoded_info, encoded_info
from rlplug.contracts.task import Task
from rlplug.envs.counter import StepCounter
from rlplug.envs.factory import EnvFactory
from rlplug.envs.monitor import Monitor
from rlplug.envs.probe import STEPS
from rlplug.errors import RlplugError
from rlplug.seeding import own_global_generators


def find_goal_functions(factory: EnvFactory, task: Task) -> GoalFunctions | str:
    """Return the environment's goal functions, or say why it has none that can be relied on.

    They are those of an instance that is closed afterwards. So they serve wherever training's instances run, and
    one that reads the instance's state in place of its arguments disagrees with real steps.
    """
    with own_global_generators(0), closing(factory.open()) as env:
        reward, terminated = (_method(env, name) for name in ("compute_reward", "compute_terminated"))
        if reward is None:
            return (
                "the environment shows no method compute_reward(achieved_goal, desired_goal, info). An "
                "AsyncVectorEnv hides those of its environments, so pass one of them, with n_envs"
            )
        steps = _random_steps(Monitor(env, task, StepCounter(), 0), task)
    goals = GoalFunctions(reward, terminated)
    try:
        return next(filter(None, (goals.disagreement(*step) for step in steps)), goals)
    except RlplugError as error:
        return str(error)


def _method(env: Any, name: str) -> Any:
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None


def _random_steps(monitor: Monitor, task: Task) -> list[tuple[Any, float, bool, dict[str, Any]]]:
    sample, steps = task.actions.sampler(np.random.default_rng(0)), []
    monitor.reset()
    for _ in range(STEPS):
        obs, reward, terminated, truncated, info = monitor.step(sample(monitor.mask))
        steps.append((obs, reward, terminated, decoded_info(encoded_info(info))))
        if terminated or truncated:
            monitor.reset()
    return steps
