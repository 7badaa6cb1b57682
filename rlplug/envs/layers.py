"""Walks and edits the stack of wrappers around an environment."""

from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
from gymnasium import Wrapper
from gymnasium.wrappers import TimeLimit

Env = gymnasium.Env[Any, Any]


def layers(env: Env) -> Iterator[Env]:
    """Yield the wrappers, outermost first, and then the environment itself."""
    while isinstance(env, Wrapper):
        yield env
        env = env.env
    yield env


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
    return min((limit._max_episode_steps for limit in layers_of(env, TimeLimit)), default=None)


def without_time_limits(env: Env) -> Env:
    for limit in layers_of(env, TimeLimit):
        env = replace_layer(env, limit, lambda limit: limit.env)
    return env
