"""This module finds an environment's action masks, reads them, and replaces the actions that they rule out.

A mask in the core is a flat array of booleans in one of two forms. A listed mask has a flag for each enumerated
action. A per-dimension mask has a flag for each category of each discrete dimension in turn.
"""

from collections.abc import Callable, Mapping
from functools import partial, reduce
from itertools import pairwise
from operator import add
from typing import Any

import numpy as np
from gymnasium import Env, spaces

from rlplug.errors import RlplugError, suggest
from rlplug.spaces.actions import ActionCoder, category_ranges, unravel
from rlplug.spaces.guards import BadValue
from rlplug.spaces.leaves import leaves
from rlplug.spaces.observations import Key, keys_from_array, keys_to_array
from rlplug.spaces.sets import RowSet

KEY = "action_mask"
FROM_INFO, FROM_METHOD, FROM_OBS = "info", "method", "obs:"
PER_DIMENSION = "entries in "  # runs store it
_MAX_KNOWN_MASKS, _MAX_KNOWN_BYTES = 500_000, 2**27

MaskReader = Callable[[Any, Mapping[str, Any]], np.ndarray]


class ListedMask(np.ndarray):
    """This type marks a listed mask that is as long as a per-dimension one, as on `MultiDiscrete([2, 2])`."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        plain = array.view(np.ndarray)  # what is computed from a mask need not be one
        return plain[()] if return_scalar else plain


def find_mask_source(env: Env[Any, Any], setting: str, info: Mapping[str, Any]) -> str | None:
    """Return where the masks are: "info", "method", or "obs:" and a key. None means that there are none.

    `PER_DIMENSION` stands before the place if the masks have that form. `info` is from a reset.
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
        return PER_DIMENSION + place
    if (key := mask_key(place)) is not None:
        observations: Any = env.observation_space
        first = _zeros(observations[key])
    else:
        first = info[KEY] if place == FROM_INFO else env.get_wrapper_attr("action_masks")()
    try:
        per_dimension = _read(first, actions, prefer_per_dimension=place == FROM_METHOD)[1]
    except BadValue as fault:
        raise RlplugError(f"At the first reset, {fault}.") from None
    return PER_DIMENSION + place if per_dimension else place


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
    return source.removeprefix(PER_DIMENSION)


def mask_key(source: str) -> str | None:
    """Return the observation's key that holds the masks, if one does."""
    place = mask_place(source)
    return place.removeprefix(FROM_OBS) if place.startswith(FROM_OBS) else None


def prefers_per_dimension(source: str) -> bool:
    """Say whether a mask whose length fits both forms is per-dimension. `action_masks()` follows sb3-contrib."""
    return source.startswith(PER_DIMENSION) or source == FROM_METHOD


def mask_reader(
    env: Env[Any, Any],
    source: str | None,
    actions: ActionCoder,
    keep_per_dimension: bool,
    picked_rows: RowSet | None = None,
) -> MaskReader:
    """Return what reads a step's mask. There must be a `source`, or a set whose rows the actions pick."""
    if picked_rows:
        own = mask_reader(env, source, actions, keep_per_dimension) if source else None
        return lambda obs, info: _within_actions(picked_rows, obs, actions, own and own(obs, info))
    assert source
    read: Callable[[Any, ActionCoder], np.ndarray] = as_mask
    if actions.is_factored:
        read = partial(
            as_mask, prefer_per_dimension=prefers_per_dimension(source), keep_per_dimension=keep_per_dimension
        )
    if (key := mask_key(source)) is not None:
        return lambda obs, info: read(obs[key], actions)
    if mask_place(source) == FROM_INFO:
        return lambda obs, info: read(info.get(KEY), actions)
    method = env.get_wrapper_attr("action_masks")
    return lambda obs, info: read(method(), actions)


def _within_actions(rows: RowSet, obs: Any, actions: ActionCoder, given: Any) -> np.ndarray:
    legal = row_mask(rows, obs, actions, None)
    if len(legal) != actions.count:
        raise BadValue(
            "the set's number of rows",
            len(legal),
            f"but each action picks a row, and there are {actions.count} actions. "
            "If the actions are something else, set picks_row: false",
        )
    return legal if given is None else legal & given


def row_mask(rows: RowSet, obs: Any, actions: ActionCoder, given: Any) -> np.ndarray:
    """Return the mask of actions that pick a row, under a `given` one that may be from a larger environment."""
    legal = rows.mask_of(obs, actions.sizes[0])
    if given is not None:
        flags = _flags(given).ravel()[: len(legal)]
        if legal[len(flags) :].any():
            raise BadValue("the action mask", given, "but it should have a flag for each row")
        legal[: len(flags)] &= flags
    return legal


def as_mask(
    given: Any, actions: ActionCoder, *, prefer_per_dimension: bool = False, keep_per_dimension: bool = False
) -> np.ndarray:
    """Return a new mask in one of the core's forms. Reading the result again gives the same mask.

    A per-dimension mask stays so with `keep_per_dimension`, or if the actions are too many to list. Any other is
    listed.
    """
    if not actions.is_factored and type(given) is np.ndarray and given.shape == (actions.count,):
        return _flags(given)
    flags, per_dimension = _read(given, actions, prefer_per_dimension)
    if not actions.is_factored:
        return flags
    if actions.count == actions.offsets[-1]:
        return (actions.action_flags(flags) if per_dimension else flags).view(ListedMask)
    if per_dimension and not keep_per_dimension and not actions.why_not_enumerable():
        return actions.action_flags(flags)
    return flags


def _read(given: Any, actions: ActionCoder, prefer_per_dimension: bool) -> tuple[np.ndarray, bool]:
    """Return the flags in one row, and whether they are per-dimension."""
    if _is_nested(given):
        return _nested_flags(given, actions.space), True
    flags = _flags(given).ravel()
    fits_dimensions = flags.size == actions.offsets[-1]
    if flags.size == actions.count:
        return flags, fits_dimensions and prefer_per_dimension and not isinstance(given, ListedMask)
    if fits_dimensions:
        return flags, True
    wanted = [f"{actions.count:,} actions"] if actions.count else []
    if actions.is_factored:
        wanted.append(f"{actions.offsets[-1]} categories in all discrete dimensions")
    raise BadValue("the action mask", given, f"but there are {' and '.join(wanted)}")


def _is_nested(given: Any) -> bool:
    if isinstance(given, tuple):
        return any(part is None or isinstance(part, np.ndarray | list | tuple | Mapping) for part in given)
    return isinstance(given, Mapping)


def _nested_flags(given: Any, space: Any) -> np.ndarray:
    """Join a mask that is nested as for Gymnasium's `sample`. A part that has none is all legal."""
    if isinstance(given, Mapping):
        if not isinstance(space, spaces.Dict) or given.keys() - space.spaces.keys():
            raise BadValue("the action mask", given, f"whose keys are not those of {space}")
        keys = sorted(space.spaces, key=str)
        return np.concatenate([_nested_flags(given.get(key), space[key]) for key in keys])
    if isinstance(space, spaces.Tuple) and isinstance(given, tuple) and len(given) == len(space):
        return np.concatenate([*map(_nested_flags, given, space.spaces)])
    sizes = [size for leaf in leaves(space) for size in (category_ranges(leaf.space) or ([], []))[1]]
    if given is None:
        return np.ones(sum(sizes), np.bool_)
    parts = _innermost(given)
    if [len(part) for part in parts] != sizes and (len(parts) > 1 or len(parts[0]) != sum(sizes)):
        raise BadValue("the action mask", given, f"but the dimensions of {space} have {sizes} categories")
    return np.concatenate(parts)


def _innermost(given: Any) -> list[np.ndarray]:
    if isinstance(given, tuple) and _is_nested(given):
        return [flags for part in given for flags in _innermost(part)]
    return [_flags(given).ravel()]


def _flags(given: Any) -> np.ndarray:
    # Words, a list of the legal actions, or penalties of -inf would all pass for flags if merely converted.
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


def legal_swap(actions: ActionCoder, action: Any, mask: np.ndarray) -> Any:
    """Return None if `action` is legal, and otherwise the action that is played in its place.

    Legal categories and all continuous dimensions are kept. An illegal category moves on to the next legal one,
    and wraps around after the last.
    """
    if not (actions.is_factored and actions.is_by_entry(mask)):  # a set may have more rows than actions
        index = actions.index(action)
        return None if mask[index] else actions.action(nearest_legal(index, mask, actions.sizes))
    chosen, flags = actions.categories(action), mask.tobytes()
    if all(map(flags.__getitem__, map(add, chosen, actions.offsets))):
        return None
    legal = []
    for category, (start, end) in zip(chosen, pairwise(actions.offsets)):
        found = flags.find(1, start + category, end)
        legal.append((found if found >= 0 else flags.find(1, start, end)) - start)
    return actions.from_values(legal, actions.values(action))


def nearest_legal(index: int, mask: np.ndarray, sizes: list[int]) -> int:
    """Return the index of the action in a listed mask that changes the fewest dimensions, and those the least."""
    if mask[index]:
        return index
    legal = np.flatnonzero(mask)
    if len(sizes) == 1:
        return int(legal[np.searchsorted(legal, index) % len(legal)])
    return int(legal[swap_costs(unravel(index, sizes), sizes)[legal].argmin()])


def swap_costs(categories: Any, sizes: list[int]) -> np.ndarray:
    """Return each listed action's cost in place of `categories`. A changed dimension outweighs any distance."""
    moves = [(np.arange(size) - category) % size for size, category in zip(sizes, categories)]
    costs = [np.where(distance > 0, distance + sum(sizes), 0) for distance in moves]
    return reduce(lambda later, cost: np.add.outer(cost, later).ravel(), reversed(costs))


class KnownMasks:
    """Known masks let a trained agent act without being given one. They are dropped once an observation has two."""

    def __init__(self) -> None:
        self._masks: dict[Key, bytes] = {}
        self._reliable = True

    def add(self, key: Key, mask: np.ndarray) -> None:
        if (
            self._reliable
            and len(self._masks) < _MAX_KNOWN_MASKS
            and len(self._masks) * len(mask) < _MAX_KNOWN_BYTES
        ):
            flags = mask.tobytes()
            known = self._masks.setdefault(key, flags)
            # Another length is another form of mask. Other flags show that the observation does not decide it.
            if known != flags and len(known) == len(flags):
                self._masks, self._reliable = {}, False

    def get(self, key: Key) -> np.ndarray | None:
        return np.frombuffer(self._masks[key], np.bool_) if key in self._masks else None

    def state_dict(self) -> dict[str, Any]:
        masks = np.frombuffer(b"".join(self._masks.values()), np.bool_)
        lengths = np.array([*map(len, self._masks.values())], np.int32)
        return {
            "reliable": self._reliable,
            "keys": keys_to_array(self._masks),
            "masks": masks,
            "lengths": lengths,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        masks = np.split(state["masks"], np.cumsum(state["lengths"])[:-1])
        self._masks = {key: mask.tobytes() for key, mask in zip(keys_from_array(state["keys"]), masks)}
        self._reliable = state["reliable"]
