"""Environments whose interface is not quite Gymnasium's: adapted where that is safe, else explained."""

from collections.abc import Mapping
from numbers import Number
from typing import Any

import gymnasium
from gymnasium import Wrapper
from gymnasium.wrappers import TimeLimit

from rlplug.envs.layers import Env, layers, layers_of, replace_layer
from rlplug.envs.rewards import RewardTap
from rlplug.envs.signatures import signature
from rlplug.envs.vector_api import is_vector
from rlplug.errors import RlplugError

OLD_API = (
    "The environment follows the old Gym API. Gymnasium needs\n"
    "  reset(self, *, seed=None, options=None) -> (obs, info)\n"
    "  step(self, action) -> (obs, reward, terminated, truncated, info)"
)


def explain_unpacking(error: ValueError) -> None:
    """Raise the cause, if `error` comes from a `step` that gave more or fewer than five values."""
    # The failure may come from any wrapper on the way, so Python's words are all there is to go by.
    if "(expected 5, got 4)" in str(error):
        raise RlplugError(OLD_API) from None
    if "too many values to unpack (expected 5" in str(error):
        raise RlplugError(
            "step gave more than five values. Gymnasium needs (obs, reward, terminated, truncated, info), and "
            "Safety-Gymnasium has a cost after the reward. Put any other into info."
        ) from error


class CostInInfo(Wrapper[Any, Any, Any, Any]):
    """Moves the cost of Safety-Gymnasium's six-value `step` to `info["cost"]`, and hands any other step on."""

    has_adapted = False

    def step(self, action: Any) -> Any:
        result: Any = self.env.step(action)
        if not (isinstance(result, tuple) and len(result) == 6 and isinstance(result[5], Mapping)):
            return result
        obs, reward, cost, terminated, truncated, info = result
        self.has_adapted = True
        return obs, reward, terminated, truncated, {**info, "cost": cost}


def adapted_step(env: Env, action: Any) -> tuple[Any, bool]:
    """Take a step that may have six values, and say whether it had.

    For this step only, an adapter is beneath each wrapper that the builder adds, and around them all.
    """
    added = [layer for layer in layers_of(env, Wrapper) if type(layer) in (TimeLimit, RewardTap)]
    adapters = [*(CostInInfo(layer.env) for layer in added), CostInInfo(env)]
    for layer, adapter in zip(added, adapters):
        layer.env = adapter
    try:
        return adapters[-1].step(action), any(adapter.has_adapted for adapter in adapters)
    finally:
        for layer, adapter in zip(added, adapters):
            layer.env = adapter.env


def check_info(info: Any, method: str) -> None:
    if not isinstance(info, Mapping):
        raise RlplugError(
            f"{method} gave a {type(info).__name__} as its info, which should be a dict. "
            'Put it under a key, as in {"log": value}.'
        )


def checked_reset(env: Env, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, dict[str, Any]]:
    result = env.reset(seed=seed, options=options)
    if not (isinstance(result, tuple) and len(result) == 2) or isinstance(result[1], Number):
        raise RlplugError(OLD_API)  # whose `reset` gave only the observation, which may be a pair
    check_info(result[1], "reset")
    return result


def check_is_env(given: Any, name: str) -> None:
    """Refuse anything but a `gymnasium.Env`, and say what it is instead."""
    if isinstance(given, gymnasium.Env):
        return
    if is_vector(given):
        raise RlplugError(f"{name} is a vector environment. Pass it as env, or a function that builds it.")
    if any(base.__name__ in ("AECEnv", "ParallelEnv") for base in type(given).__mro__) or (
        "possible_agents" in dir(given)
    ):
        raise RlplugError(
            f"{name} is a PettingZoo game of several agents, and rlplug trains one. "
            "Pass a gymnasium.Env that plays the other agents itself."
        )
    advice = OLD_API if hasattr(given, "step") else "A factory should return the environment."
    raise RlplugError(f"{name} is a {type(given).__name__}, not a gymnasium.Env. {advice}")


class OptionalOptions(Wrapper[Any, Any, Any, Any]):
    """Passes `options` to `reset` only when there are some, as SB3 does."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if options is None:
            return self.env.reset(seed=seed)
        if not _takes(self.env, "options"):
            raise RlplugError(
                f"{type(self.env).__name__}.reset takes no options, so it has no reset_options."
            )
        return self.env.reset(seed=seed, options=options)


def with_usual_resets(env: Env) -> Env:
    """Return `env`, with an adapter above each layer whose `reset` does not take `options=None`."""
    above = None
    for layer in [*layers(env)]:
        if not _takes(layer, "seed"):
            raise RlplugError(OLD_API)
        options = signature(layer.reset).parameters.get("options")
        unusual = options.default not in (None, options.empty) if options else not _takes(layer, "options")
        if unusual and not isinstance(above, OptionalOptions):
            env = replace_layer(env, layer, OptionalOptions)
        above = layer
    return env


def _takes(env: Env, name: str) -> bool:
    parameters = signature(env.reset).parameters
    return name in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())
