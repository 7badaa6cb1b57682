"""Reads and freezes the statistics of Gymnasium's `NormalizeObservation`, without which a trained agent cannot act."""

from typing import Any

import numpy as np
from gymnasium import ObservationWrapper
from gymnasium.wrappers import NormalizeObservation

from rlplug.envs.layers import Env, layers_of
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


def statistics_of(env: Env) -> Statistics:
    wrappers = layers_of(env, NormalizeObservation)
    return [{name: np.array(getattr(wrapper.obs_rms, name)) for name in _FIELDS} for wrapper in wrappers]


def freeze(env: Env, statistics: Statistics) -> None:
    """Give the normalisers an agent's statistics, and keep them so. Without any, they go on learning."""
    wrappers = layers_of(env, NormalizeObservation)
    if statistics and len(wrappers) != len(statistics):
        raise RlplugError(
            f"The agent was trained behind {len(statistics)} NormalizeObservation, and this environment has "
            f"{len(wrappers)}. Give it the same wrappers."
        )
    for wrapper, saved in zip(wrappers, statistics):
        wrapper.update_running_mean = False
        for name in _FIELDS:
            setattr(wrapper.obs_rms, name, saved[name])
