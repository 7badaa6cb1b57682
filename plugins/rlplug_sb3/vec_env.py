"""Presents a run's parallel environments to SB3 as a VecEnv."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from rlplug import Task, Transition
from rlplug_sb3.actions import ActionAdapter
from rlplug_sb3.observations import ObservationAdapter


class TrainingVecEnv(VecEnv):
    """A VecEnv that has no environments until training starts, so that a model can be loaded without any."""

    def __init__(
        self, task: Task, n_envs: int, observations: ObservationAdapter, actions: ActionAdapter
    ) -> None:
        self.parallel: Any = None
        self.last_observations: list[Any] = [None] * n_envs
        self._n_envs, self._observations, self._actions = n_envs, observations, actions
        self._explorer = task.explorer if task.explorer and task.explorer.watches else None
        self._pending: list[tuple[Any, Any]] = []
        super().__init__(n_envs, observations.space, actions.space)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the environments out when a trained agent is copied or sent to a worker."""
        return {**vars(self), "parallel": None}

    def reset(self) -> Any:
        self.last_observations, self.reset_infos = (
            self.parallel.observations(self._seeds),
            self.parallel.reset_infos,
        )
        self._reset_seeds()
        return self._observations.batch(self.last_observations)

    def step_async(self, actions: np.ndarray) -> None:
        self._pending = [(raw, self._actions.decode(raw)) for raw in actions]

    def step_wait(self) -> Any:
        rewards, dones, infos = np.zeros(self.num_envs, np.float32), np.zeros(self.num_envs, np.bool_), []
        results = self.parallel.step([action for _, action in self._pending])
        for index, (raw, action) in enumerate(self._pending):
            obs, rewards[index], terminated, truncated, info = results[index]
            if self._explorer:
                self._explorer.observe(
                    Transition(
                        obs=self.last_observations[index],
                        action=action,
                        action_index=int(raw),
                        reward=float(rewards[index]),
                        next_obs=obs,
                        terminated=terminated,
                        truncated=truncated,
                        env_index=index,
                    )
                )
            info = {**info, "TimeLimit.truncated": truncated and not terminated}
            if terminated or truncated:
                dones[index], info["terminal_observation"] = True, self._observations.single(obs)
            infos.append(info)
        self.last_observations = self.parallel.observations()
        return self._observations.batch(self.last_observations), rewards, dones, infos

    def has_attr(self, attr_name: str) -> bool:
        return attr_name == "action_masks"

    def env_method(self, method_name: str, *arguments: Any, indices: Any = None, **options: Any) -> list[Any]:
        if method_name != "action_masks":
            return [method(*arguments, **options) for method in self.get_attr(method_name, indices)]
        return [self._actions.action_masks(mask) for mask in self.parallel.masks]

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        if attr_name == "render_mode":
            return [None] * self._n_envs
        return [self.parallel.envs[index].get_wrapper_attr(attr_name) for index in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        for index in self._get_indices(indices):
            self.parallel.envs[index].set_wrapper_attr(attr_name, value)

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def close(self) -> None:
        pass  # the core closes what it built


class NormalizedVecEnv(VecNormalize):
    """A `VecNormalize` that also works with Discrete observations."""

    def get_original_obs(self) -> Any:
        """Give a Discrete's batch a second axis, by which off-policy algorithms index at an episode's end."""
        obs = super().get_original_obs()
        return obs[:, None] if isinstance(obs, np.ndarray) and obs.ndim == 1 else obs
