"""Sorts an environment's wrappers into those that a graph includes, and those that its caller still needs."""

import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import ActionWrapper, RewardWrapper, Space, Wrapper, wrappers
from gymnasium.vector import VectorRewardWrapper, VectorWrapper
from gymnasium.wrappers import vector as vector_wrappers

from rlplug import Task
from rlplug.tracing import input_space

# These change neither what a policy sees nor what its actions do.
_TRANSPARENT = (
    RewardWrapper,
    wrappers.Autoreset,
    wrappers.HumanRendering,
    wrappers.NormalizeReward,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.RecordVideo,
    wrappers.RenderCollection,
    wrappers.TimeLimit,
    VectorRewardWrapper,
    vector_wrappers.NormalizeReward,
    vector_wrappers.RecordEpisodeStatistics,
)
_NORMALIZE = wrappers.NormalizeObservation.__name__


@dataclass
class Wrappers:
    """The wrappers that a graph includes and those that it needs, each listed from the environment outwards."""

    input_space: Space[Any]
    """What the graph takes."""
    included: list[Any] = field(default_factory=list)
    """Frozen `NormalizeObservation` wrappers, whose arithmetic is in the graph."""
    needed: list[str] = field(default_factory=list)

    @classmethod
    def around(cls, env: Any, task: Task) -> "Wrappers":
        """Sort the wrappers of an environment that is frozen with the agent's statistics."""
        found, acts_directly, sees_directly = cls(input_space(task)), True, not task.env_set
        while isinstance(env, Wrapper):
            layer, env = env, env.env
            if _is_transparent(type(layer)) or (acts_directly and type(layer) is wrappers.ClipAction):
                continue  # the graph's actions are within the bounds
            if sees_directly and task.wrapper_statistics and type(layer) is wrappers.NormalizeObservation:
                found.included.insert(0, _detached(layer))
                found.input_space = layer.env.observation_space
                continue
            found.needed.insert(0, type(layer).__name__)
            acts_directly &= layer.action_space is layer.env.action_space and not isinstance(
                layer, ActionWrapper
            )
            sees_directly &= isinstance(layer, ActionWrapper)
        vector = getattr(env, "vector", None)
        while isinstance(vector, VectorWrapper):
            if not _is_transparent(type(vector)):
                found.needed.insert(0, type(vector).__name__)
            vector = vector.env
        # Those within a vector environment's sub-environments, and SB3's VecNormalize.
        unlisted = len(task.wrapper_statistics) - len(found.included) - found.needed.count(_NORMALIZE)
        found.needed[:0] = [_NORMALIZE] * unlisted
        return found

    @classmethod
    def named(cls, configured: list[Any], task: Task) -> "Wrappers":
        """Sort the wrappers that a stored config names, for an environment that cannot be built."""
        names = [str(wrapper["name"] if isinstance(wrapper, dict) else wrapper) for wrapper in configured]
        needed = [name for name in names if not _is_transparent(getattr(wrappers, name, Wrapper))]
        unlisted = len(task.wrapper_statistics) - needed.count(_NORMALIZE)
        return cls(input_space(task), needed=[_NORMALIZE] * unlisted + needed)

    def apply_included(self, obs: Any) -> Any:
        """Return what the included wrappers give for a symbolic observation."""
        for layer in self.included:
            obs = ((obs - layer.obs_rms.mean) / _deviation(layer)).astype(np.float32)
        return obs

    def before_and_after(self, obs: Any) -> tuple[Any, Any]:
        """Return an input that the included wrappers turn into nearly `obs`, and what they make of it."""
        if not self.included:
            return obs, obs
        for layer in reversed(self.included):
            obs = obs * _deviation(layer) + layer.obs_rms.mean
        dtype = np.dtype(self.input_space.dtype)
        before = after = np.asarray(obs if dtype.kind == "f" else np.rint(obs)).astype(dtype)
        for layer in self.included:
            after = layer.observation(after)
        return before, after


def _is_transparent(kind: Any) -> bool:
    return isinstance(kind, type) and (
        issubclass(kind, _TRANSPARENT) or kind.__module__.startswith("rlplug.")
    )


def _deviation(normalizer: Any) -> np.ndarray:
    return np.sqrt(normalizer.obs_rms.var + normalizer.epsilon)


def _detached(normalizer: Any) -> Any:
    """Return a copy that keeps its statistics when the environment is closed or set back."""
    detached = copy.copy(normalizer)
    detached.obs_rms = copy.deepcopy(normalizer.obs_rms)
    return detached
