"""Finds an environment's action masks, and gives them one form: a boolean for each enumerated action."""

import copy
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
from gymnasium import Env, spaces

from rlplug.errors import RlplugError, suggest
from rlplug.spaces.actions import ActionCoder
from rlplug.spaces.guards import BadValue

KEY = "action_mask"
FROM_INFO, FROM_METHOD, FROM_OBS = "info", "method", "obs:"

MaskReader = Callable[[Any, Mapping[str, Any]], np.ndarray]


def find_mask_source(env: Env[Any, Any], setting: str, info: Mapping[str, Any]) -> str | None:
    """Where the masks are: "info", "method", "obs:" and a key, or nowhere. `info` is from a reset."""
    source = _offered_source(env, setting, info)
    if source and (reason := ActionCoder(env.action_space).why_not_enumerable()):
        raise RlplugError(f"The environment's masks cannot be used: {reason}. Set masks: off.")
    return source


def _offered_source(env: Env[Any, Any], setting: str, info: Mapping[str, Any]) -> str | None:
    space = env.observation_space
    keys = list(space.spaces) if isinstance(space, spaces.Dict) else []
    if setting == "off":
        return None
    if setting != "auto":
        if setting not in keys:
            choices = suggest(setting, ["auto", "off", *map(str, keys)])
            raise RlplugError(f"masks: the observation has no key {setting!r}. {choices}")
        return FROM_OBS + setting
    if KEY in info:
        return FROM_INFO
    if env.has_wrapper_attr("action_masks"):
        return FROM_METHOD
    return FROM_OBS + KEY if KEY in keys else None


def mask_reader(env: Env[Any, Any], source: str, actions: ActionCoder) -> MaskReader:
    if source == FROM_METHOD:
        method = env.get_wrapper_attr("action_masks")
        return lambda obs, info: as_mask(method(), actions, by_entry=True)
    if source == FROM_INFO:
        return lambda obs, info: as_mask(info.get(KEY), actions)
    key = source.removeprefix(FROM_OBS)
    return lambda obs, info: as_mask(obs[key], actions)


def as_mask(given: Any, actions: ActionCoder, *, by_entry: bool = False) -> np.ndarray:
    """A fresh mask over the enumerated actions.

    A MultiDiscrete space may be masked entry by entry, as Gymnasium's tuples and sb3-contrib's
    concatenations do. `by_entry` prefers that reading where both have the same length.
    """
    if isinstance(given, tuple) and len(actions.sizes) > 1 and np.ndim(given[0]):
        given, by_entry = np.concatenate([np.ravel(part) for part in given]), True
    mask = _flags(given)
    if mask.shape == (actions.count,) and not (by_entry and len(actions.sizes) > 1):
        return mask
    mask = mask.ravel()
    if mask.size == sum(actions.sizes) and (by_entry or mask.size != actions.count):
        entries = np.split(mask, np.cumsum(actions.sizes)[:-1])
        return reduce(np.logical_and.outer, entries).ravel()
    if mask.size == actions.count:
        return mask
    raise BadValue("the action mask", given, f"but there are {actions.count} actions")


def _flags(given: Any) -> np.ndarray:
    """Words, a list of the legal actions, or penalties of -inf would all pass for flags if merely converted."""
    try:
        values = np.asarray(given)
        mask = values.astype(np.bool_)
        if values.dtype.kind == "b" or values.tolist() == mask.tolist():
            return mask
    except (TypeError, ValueError):
        pass
    raise BadValue("the action mask", given, "but it should hold a 1 or a 0, or a boolean, for each action")


def random_action(actions: ActionCoder, mask: Any, rng: np.random.Generator) -> Any:
    """A legal action, drawn evenly. `mask` is a recorder's."""
    if mask is not None:
        return actions.action(int(rng.choice(np.flatnonzero(mask))))
    space = copy.deepcopy(actions.space)
    space.seed(int(rng.integers(2**32)))
    return space.sample()


def nearest_legal(index: int, mask: np.ndarray) -> int:
    """The rule for agents that cannot use masks: the next legal action, going round after the last."""
    if mask[index]:
        return index
    legal = np.flatnonzero(mask)
    return int(legal[np.searchsorted(legal, index) % len(legal)])
