"""Reads Gymnasium's vector interface, and gives that interface to a `VecEnv` of Stable-Baselines3."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space, iterate

from rlplug.envs.layers import sub_envs, vector_layers
from rlplug.errors import RlplugError

Info = dict[str, Any] | list[dict[str, Any]]
"""A vector environment's `info`: a dict of arrays, or a dict for each environment."""


def is_vector(given: Any) -> bool:
    """Say whether this is a Gymnasium vector environment or a `VecEnv`, without importing SB3."""
    return isinstance(given, VectorEnv) or any(base.__name__ == "VecEnv" for base in type(given).__mro__)


def autoreset_mode(vector: Any) -> AutoresetMode:
    try:
        return AutoresetMode(vector.metadata["autoreset_mode"])
    except KeyError, ValueError:
        raise RlplugError(
            f"{type(vector.unwrapped).__name__} does not say what follows the end of an episode. Set "
            'metadata["autoreset_mode"] to a gymnasium.vector.AutoresetMode: NEXT_STEP, SAME_STEP or DISABLED.'
        ) from None


def takes_reset_mask(vector: Any) -> bool:
    """Say whether some of its environments are sure to be reset alone, in any autoreset mode."""
    return type(vector) in (SyncVectorEnv, AsyncVectorEnv)


def info_rows(info: Info, n: int) -> list[dict[str, Any]]:
    """Return a dict for each environment. Beside a key, `_key` may say which environments have it."""
    if isinstance(info, list | tuple):
        return [*info]
    rows: list[dict[str, Any]] = [{} for _ in range(n)]
    for key, column in info.items():
        if isinstance(key, str) and key[:1] == "_" and key[1:] in info:
            continue
        if isinstance(column, Mapping):
            column = info_rows({**column}, n)
        elif not isinstance(column, list | tuple):
            column = np.asarray(column)
            column = (
                [column.item()] * n
                if column.ndim == 0
                else column.tolist()
                if column.ndim == 1
                else column.copy()
            )
        if len(column) != n:  # it is about the whole batch
            column = [column] * n
        for row, value, is_present in zip(rows, column, info.get(f"_{key}", [True] * n)):
            if is_present:
                row[key] = value
    return rows


def attribute_owner(vector: Any, name: str) -> Any:
    """Return the outermost layer of `vector`, or of its first sub-environment, that has this attribute, or None."""
    for layer in vector_layers(vector):
        if name in dir(layer):  # `hasattr` would be passed on by a VecEnvWrapper
            return layer
    return next((env for env in sub_envs(vector)[:1] if env.has_wrapper_attr(name)), None)


def masks_method(vector: Any) -> Callable[[], Any] | None:
    """Return a function that gives a row of `action_masks()` for each environment, if there is such a method."""
    name = "action_masks"
    for layer in vector_layers(vector):
        if name in dir(layer):
            return getattr(layer, name)
    if isinstance(layer, SyncVectorEnv | AsyncVectorEnv):
        return (lambda: layer.call(name)) if all(layer.call("has_wrapper_attr", name)) else None
    if not isinstance(layer, VectorEnv) and _vec_env_has(layer, name):
        return lambda: layer.env_method(name)
    return None


def _vec_env_has(venv: Any, name: str) -> bool:
    try:
        return bool(venv.has_attr(name))
    except NotImplementedError:  # as a simulator's own VecEnv often answers to `get_attr`
        return False


class FromVecEnv(VectorEnv[Any, Any, Any]):
    """A `VecEnv` as a Gymnasium vector environment with same-step autoreset, whose `info` is a list."""

    def __init__(self, venv: Any) -> None:
        self.venv, self.num_envs, self.render_mode = venv, venv.num_envs, venv.render_mode
        self.single_observation_space, self.single_action_space = venv.observation_space, venv.action_space
        self.action_space = batch_space(venv.action_space, venv.num_envs)
        self.observation_space = batch_space(venv.observation_space, venv.num_envs)
        self.metadata = {**venv.metadata, "autoreset_mode": AutoresetMode.SAME_STEP}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self.venv.seed(seed)
        if options:
            self.venv.set_options(options)
        return self.venv.reset(), [*self.venv.unwrapped.reset_infos]

    def step(self, actions: Any) -> Any:
        is_nested = isinstance(actions, dict | tuple)
        obs, reward, done, infos = self.venv.step(
            [*iterate(self.action_space, actions)] if is_nested else actions
        )
        done, infos = np.array(done, np.bool_), [*infos]
        truncated = np.zeros_like(done)
        for row in done.nonzero()[0]:
            info = infos[row]
            truncated[row] = info.get("TimeLimit.truncated", False)
            infos[row] = {**self.venv.unwrapped.reset_infos[row], "final_info": info}
            if "terminal_observation" in info:
                infos[row]["final_obs"] = info["terminal_observation"]
        return obs, reward, done & ~truncated, truncated, infos

    def render(self) -> Any:
        return self.venv.get_images()

    def close_extras(self, **options: Any) -> None:
        self.venv.close()
