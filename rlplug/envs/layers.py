"""Walks and edits the stack of wrappers around an environment."""

from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
from gymnasium import Wrapper
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import TimeLimit

Env = gymnasium.Env[Any, Any]


def layers(env: Env) -> Iterator[Env]:
    """Yield the wrappers, outermost first, and then the environment itself."""
    while isinstance(env, Wrapper):
        yield env
        env = env.env
    yield env


def vector_layers(vector: Any) -> Iterator[Any]:
    """Do as `layers` does for a vector environment. SB3's wrappers keep theirs under `venv`."""
    while vector is not None:
        yield vector
        vector = vector.env if isinstance(vector, VectorWrapper) else vars(vector).get("venv")


def sub_envs(vector: Any) -> list[Env]:
    """Return the plain environments that a `SyncVectorEnv` or a `DummyVecEnv` steps in this process."""
    *_, inner = vector_layers(vector)
    has_some = isinstance(inner, SyncVectorEnv) or any(
        base.__name__ == "DummyVecEnv" for base in type(inner).__mro__
    )
    return [*inner.envs] if has_some else []


def vector_beneath(env: Env) -> Any:
    """Return the vector environment of which `env` is a view, or None."""
    *_, inner = layers(env)
    return inner.vector if hasattr(type(inner), "_shows_vector") else None  # type: ignore[attr-defined]


def all_layers(env: Env) -> list[Any]:
    """Return the `layers`, and then those of any vector environment beneath them and of its sub-environments."""
    found = [*layers(env)]
    if (vector := vector_beneath(env)) is not None:
        found += [*vector_layers(vector), *(layer for sub in sub_envs(vector) for layer in layers(sub))]
    return found


def layers_of(env: Env, kind: Any) -> list[Any]:
    return [layer for layer in layers(env) if isinstance(layer, kind)]


def replace_layer(env: Env, layer: Env, replace: Callable[[Any], Env]) -> Env:
    """Put `replace(layer)` in the place of `layer`, and give the stack's outermost layer."""
    if layer is env:
        return replace(layer)
    above = next(wrapper for wrapper in layers_of(env, Wrapper) if wrapper.env is layer)
    above.env = replace(layer)
    return env


def time_limit(env: Env) -> int | None:
    limits = [limit._max_episode_steps for limit in layers_of(env, TimeLimit)]
    if (vector := vector_beneath(env)) is not None:
        limits += filter(None, [_vector_time_limit(vector)])
    return min(limits, default=None)


def _vector_time_limit(vector: Any) -> int | None:
    """Return the longest limit of the sub-environments, or else the one that the spec declares."""
    if limits := [*map(time_limit, sub_envs(vector))]:
        return None if None in limits else max(filter(None, limits))
    if isinstance(spec := vector.spec, EnvSpec):
        return spec.kwargs.get("max_episode_steps", spec.max_episode_steps)
    return None


def without_time_limits(env: Env) -> Env:
    for limit in layers_of(env, TimeLimit):
        env = replace_layer(env, limit, lambda limit: limit.env)
    return env
