"""Finds an environment's action masks, reads them, and swaps what they rule out.

A mask in the core is a flat array of booleans in one of two forms. A listed one has a flag for each
enumerated action. One by entry has the flags of each entry's levels, one entry after another.
"""

from collections.abc import Callable, Mapping
from functools import partial, reduce
from itertools import pairwise
from operator import add
from typing import Any

import numpy as np
from gymnasium import Env, spaces

from rlplug.errors import RlplugError, suggest
from rlplug.spaces.actions import ActionCoder, entry_ranges
from rlplug.spaces.guards import BadValue
from rlplug.spaces.leaves import leaves

KEY = "action_mask"
FROM_INFO, FROM_METHOD, FROM_OBS = "info", "method", "obs:"
BY_ENTRY = "entries in "

MaskReader = Callable[[Any, Mapping[str, Any]], np.ndarray]


class ListedMask(np.ndarray):
    """Marks a listed mask that is as long as one by entry, as on `MultiDiscrete([2, 2])`."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        plain = array.view(np.ndarray)  # what is computed from a mask need not be one
        return plain[()] if return_scalar else plain


def find_mask_source(env: Env[Any, Any], setting: str, info: Mapping[str, Any]) -> str | None:
    """Where the masks are: "info", "method", "obs:" and a key, or nowhere. `info` is from a reset.

    "entries in " stands before the place if the masks come entry by entry.
    """
    place = _offered_place(env, setting, info)
    if place is None:
        return None
    actions = ActionCoder(env.action_space)
    if reason := actions.why_not_encodable() or (not actions.sizes and "its actions have no discrete part"):
        raise RlplugError(f"The environment's masks cannot be used: {reason}. Set masks: off.")
    if not actions.is_factored:
        return place
    if actions.why_not_enumerable():
        return BY_ENTRY + place
    if (key := mask_key(place)) is not None:
        observations: Any = env.observation_space
        first = _zeros(observations[key])
    else:
        first = info[KEY] if place == FROM_INFO else env.get_wrapper_attr("action_masks")()
    try:
        by_entry = _read(first, actions, prefer_entries=place == FROM_METHOD)[1]
    except BadValue as fault:
        raise RlplugError(f"At the first reset, {fault}.") from None
    return BY_ENTRY + place if by_entry else place


def _offered_place(env: Env[Any, Any], setting: str, info: Mapping[str, Any]) -> str | None:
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


def _zeros(space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _zeros(part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_zeros, space.spaces))
    return np.zeros(space.shape or (), np.bool_)


def mask_place(source: str) -> str:
    return source.removeprefix(BY_ENTRY)


def mask_key(source: str) -> str | None:
    """The observation's key that holds the masks, if one does."""
    place = mask_place(source)
    return place.removeprefix(FROM_OBS) if place.startswith(FROM_OBS) else None


def prefers_entries(source: str) -> bool:
    """How to read a mask whose length fits both forms. `action_masks()` follows sb3-contrib."""
    return source.startswith(BY_ENTRY) or source == FROM_METHOD


def mask_reader(env: Env[Any, Any], source: str, actions: ActionCoder, keep_entries: bool) -> MaskReader:
    read: Callable[[Any, ActionCoder], np.ndarray] = as_mask
    if actions.is_factored:
        read = partial(as_mask, prefer_entries=prefers_entries(source), keep_entries=keep_entries)
    if (key := mask_key(source)) is not None:
        return lambda obs, info: read(obs[key], actions)
    if mask_place(source) == FROM_INFO:
        return lambda obs, info: read(info.get(KEY), actions)
    method = env.get_wrapper_attr("action_masks")
    return lambda obs, info: read(method(), actions)


def as_mask(
    given: Any, actions: ActionCoder, *, prefer_entries: bool = False, keep_entries: bool = False
) -> np.ndarray:
    """A fresh mask in one of the core's forms. Reading the result again gives the same mask.

    It is listed, unless it came by entry and either `keep_entries` or there are too many actions to list.
    """
    if not actions.is_factored and type(given) is np.ndarray and given.shape == (actions.count,):
        return _flags(given)
    flags, by_entry = _read(given, actions, prefer_entries)
    if not actions.is_factored:
        return flags
    if actions.count == actions.offsets[-1]:
        return (actions.action_flags(flags) if by_entry else flags).view(ListedMask)
    if by_entry and not keep_entries and not actions.why_not_enumerable():
        return actions.action_flags(flags)
    return flags


def _read(given: Any, actions: ActionCoder, prefer_entries: bool) -> tuple[np.ndarray, bool]:
    """The flags in one row, and whether they are by entry."""
    if _is_nested(given):
        return _nested_flags(given, actions.space), True
    flags = _flags(given).ravel()
    fits_entries = flags.size == actions.offsets[-1]
    if flags.size == actions.count:
        return flags, fits_entries and prefer_entries and not isinstance(given, ListedMask)
    if fits_entries:
        return flags, True
    wanted = [f"{actions.count:,} actions"] if actions.count else []
    if actions.is_factored:
        wanted.append(f"{actions.offsets[-1]} levels in all entries")
    raise BadValue("the action mask", given, f"but there are {' and '.join(wanted)}")


def _is_nested(given: Any) -> bool:
    if isinstance(given, tuple):
        return any(part is None or isinstance(part, np.ndarray | list | tuple | Mapping) for part in given)
    return isinstance(given, Mapping)


def _nested_flags(given: Any, space: Any) -> np.ndarray:
    """Joins a mask that is nested as for Gymnasium's `sample`. A part that has none is all legal."""
    if isinstance(given, Mapping):
        if not isinstance(space, spaces.Dict) or given.keys() - space.spaces.keys():
            raise BadValue("the action mask", given, f"whose keys are not those of {space}")
        keys = sorted(space.spaces, key=str)
        return np.concatenate([_nested_flags(given.get(key), space[key]) for key in keys])
    if isinstance(space, spaces.Tuple) and isinstance(given, tuple) and len(given) == len(space):
        return np.concatenate([*map(_nested_flags, given, space.spaces)])
    sizes = [size for leaf in leaves(space) for size in (entry_ranges(leaf.space) or ([], []))[1]]
    if given is None:
        return np.ones(sum(sizes), np.bool_)
    parts = _innermost(given)
    if [len(part) for part in parts] != sizes and (len(parts) > 1 or len(parts[0]) != sum(sizes)):
        raise BadValue("the action mask", given, f"but the entries of {space} have {sizes} levels")
    return np.concatenate(parts)


def _innermost(given: Any) -> list[np.ndarray]:
    if isinstance(given, tuple) and _is_nested(given):
        return [flags for part in given for flags in _innermost(part)]
    return [_flags(given).ravel()]


def _flags(given: Any) -> np.ndarray:
    """Words, a list of the legal actions, or penalties of -inf would all pass for flags if merely converted."""
    try:
        values = np.asarray(given)
        mask = values.astype(np.bool_)
        if values.dtype.kind == "b" or values.tolist() == mask.tolist():
            return mask
    except TypeError, ValueError:
        pass
    raise BadValue("the action mask", given, "but it should hold a 1 or a 0, or a boolean, for each action")


def allows_nothing(mask: np.ndarray, actions: ActionCoder) -> bool:
    flags = mask.tobytes()  # searching bytes is many times quicker than any()
    if len(flags) == actions.count:
        return 1 not in flags
    return 0 in np.logical_or.reduceat(mask, actions.starts).tobytes()


def random_action(actions: ActionCoder, mask: Any, rng: np.random.Generator) -> Any:
    """A legal action, drawn evenly. `mask` is a monitor's."""
    return actions.sampler(rng)(mask)


def legal_swap(actions: ActionCoder, action: Any, mask: np.ndarray) -> Any:
    """None if `action` is legal, and otherwise what is played in its place.

    Legal entries and all numbers are kept. An illegal entry moves to its next legal level, going round.
    """
    if not actions.is_by_entry(mask):
        index = actions.index(action)
        return None if mask[index] else actions.action(nearest_legal(index, mask, actions.sizes))
    chosen, flags = actions.entries(action), mask.tobytes()
    if all(map(flags.__getitem__, map(add, chosen, actions.offsets))):
        return None
    legal = []
    for level, (start, end) in zip(chosen, pairwise(actions.offsets)):
        found = flags.find(1, start + level, end)
        legal.append((found if found >= 0 else flags.find(1, start, end)) - start)
    return actions.from_values(legal, actions.values(action))


def nearest_legal(index: int, mask: np.ndarray, sizes: list[int]) -> int:
    """For a listed mask: the legal action that changes the fewest entries, and moves those on the least."""
    if mask[index]:
        return index
    legal = np.flatnonzero(mask)
    if len(sizes) == 1:
        return int(legal[np.searchsorted(legal, index) % len(legal)])
    entries = []
    for size in reversed(sizes):
        index, level = divmod(index, size)
        entries.append(level)
    return int(legal[swap_costs(entries[::-1], sizes)[legal].argmin()])


def swap_costs(entries: Any, sizes: list[int]) -> np.ndarray:
    """For each listed action, what it costs in place of `entries`. A changed entry outweighs any distance."""
    moves = [(np.arange(size) - level) % size for size, level in zip(sizes, entries)]
    costs = [np.where(distance > 0, distance + sum(sizes), 0) for distance in moves]
    return reduce(lambda later, cost: np.add.outer(cost, later).ravel(), reversed(costs))
