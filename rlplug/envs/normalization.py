"""Reads and freezes the statistics of Gymnasium's `NormalizeObservation`, without which a trained agent cannot act."""

from typing import Any

import numpy as np
from gymnasium import ObservationWrapper
from gymnasium.wrappers import NormalizeObservation
from gymnasium.wrappers import vector as vector_wrappers

from rlplug.envs.layers import Env, layers_of, sub_envs, vector_beneath, vector_layers
from rlplug.errors import RlplugError
from rlplug.spaces.guards import BadValue

Statistics = list[dict[str, Any]]
"""The mean, variance and count of each such wrapper, outermost first."""

_FIELDS = ("mean", "var", "count")


class FiniteObservations(ObservationWrapper[Any, Any, Any]):
    """Sits beneath a normaliser, whose statistics one NaN would spoil for good."""

    def observation(self, observation: Any) -> Any:
        if not np.isfinite(observation).all():
            raise BadValue("obs", observation, "which is not finite")
        return observation


def guard_normalizers(env: Env) -> None:
    for wrapper in layers_of(env, NormalizeObservation):
        if not isinstance(wrapper.env, FiniteObservations):
            wrapper.env = FiniteObservations(wrapper.env)


def _normalizers(env: Env) -> list[list[tuple[Any, Any]]]:
    """Return each normaliser with its running statistics, outermost first. Sub-environments' make one group."""
    groups = [[(wrapper, wrapper.obs_rms)] for wrapper in layers_of(env, NormalizeObservation)]
    if (vector := vector_beneath(env)) is None:
        return groups
    for layer in vector_layers(vector):
        if isinstance(layer, vector_wrappers.NormalizeObservation) or vars(layer).get("norm_obs"):
            parts = layer.obs_rms.values() if isinstance(layer.obs_rms, dict) else [layer.obs_rms]
            groups += [[(layer, part)] for part in parts]
    return groups + [[group[0] for group in alike] for alike in zip(*map(_normalizers, sub_envs(vector)))]


def statistics_of(env: Env) -> Statistics:
    return [{name: np.array(getattr(group[0][1], name)) for name in _FIELDS} for group in _normalizers(env)]


def freeze(env: Env, statistics: Statistics) -> None:
    """Give the normalisers an agent's statistics, and keep them so. Without any, they go on learning."""
    groups = _normalizers(env)
    if statistics and len(groups) != len(statistics):
        raise RlplugError(
            f"The agent was trained behind {len(statistics)} NormalizeObservation, and this environment has "
            f"{len(groups)}. Give it the same wrappers."
        )
    for group, saved in zip(groups, statistics):
        for wrapper, running in group:
            # SB3's VecNormalize has another name for it.
            setattr(wrapper, "training" if "norm_obs" in vars(wrapper) else "update_running_mean", False)
            for name in _FIELDS:
                setattr(running, name, saved[name])
