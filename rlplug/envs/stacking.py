"""Presents a list of plain environments as one vector environment."""

from typing import Any

import numpy as np

from rlplug.contracts.goal_functions import has_goals
from rlplug.contracts.task import Task
from rlplug.contracts.training import Copies
from rlplug.contracts.transition import Transitions
from rlplug.spaces.batches import Batcher


class StackedEnvs:
    """Plain environments as `Batches`. Each has its own monitor, since its results come as Python objects."""

    def __init__(self, envs: Copies, task: Task) -> None:
        self._envs, self._task = envs, task
        self._observations, self._actions = Batcher(task.observation_space), Batcher(task.action_space)
        self._keeps_infos = has_goals(task.observation_space)
        self._all = np.arange(len(envs.envs))
        self._pending: tuple[Any, np.ndarray | None, np.ndarray] = None, None, self._all
        self._is_current = False
        """This is True while no episode has ended, so that the latest step's results are what to act on."""

    def pending(self, most: int) -> tuple[Any, np.ndarray | None, np.ndarray]:
        if not self._is_current or most < len(self._all):
            obs = self._observations.stack(self._envs.observations()[:most])
            mask = np.array(self._envs.masks[:most]) if self._task.masked else None
            self._pending = obs, mask, self._all[:most]
        return self._pending

    def step(self, actions: Any) -> Transitions:
        (obs, mask, env_index), envs = self._pending, self._envs
        observations, rewards, terminations, truncations, infos = zip(
            *envs.step(self._actions.split(actions))
        )
        rows, terminated = len(rewards), np.array(terminations)
        next_obs, next_mask = self._observations.stack(observations), None
        if mask is not None:
            next_mask = np.array(envs.masks[:rows]) | terminated[:, None]
        self._pending = next_obs, next_mask, env_index
        self._is_current = rows == len(self._all) and True not in terminations and True not in truncations
        return Transitions(
            obs=obs,
            mask=mask,
            action=actions,
            action_index=self._task.actions.indices(actions, rows),
            reward=np.array(rewards),
            next_obs=next_obs,
            next_mask=next_mask,
            terminated=terminated,
            truncated=np.array(truncations),
            env_index=env_index,
            costs=None if envs.envs[0].costs is None else np.array([env.costs for env in envs.envs[:rows]]),
            info=[*infos] if self._keeps_infos else None,
        )
