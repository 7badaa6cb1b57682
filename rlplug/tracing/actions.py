"""What `ActionCoder` and the core's guards do with an action, for a symbolic one."""

from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium import spaces

from rlplug.spaces.actions import ActionCoder
from rlplug.spaces.leaves import assemble
from rlplug.spaces.masks import swap_costs
from rlplug_onnx.symbolic.arrays import as_array


def _strides(sizes: list[int]) -> np.ndarray:
    """What one level of each entry adds to an action's index."""
    return np.cumprod([1, *sizes[:0:-1]])[::-1]


def action_at(coder: ActionCoder, index: Any) -> Any:
    return from_values(
        coder, index[None] if len(coder.sizes) == 1 else index // _strides(coder.sizes) % coder.sizes
    )


def index_of(coder: ActionCoder, action: Any) -> Any:
    return (entries_of(coder, action) * _strides(coder.sizes)).sum()


def entries_of(coder: ActionCoder, action: Any) -> Any:
    given = [as_array(leaf.of(action)).ravel().astype(np.int64) for leaf in coder.entry_leaves]
    return np.concatenate([np.zeros(0, np.int64), *given]) - np.array(coder.lows, np.int64)


def from_values(coder: ActionCoder, entries: Any, values: Any = ()) -> Any:
    levels = as_array(entries).astype(np.int64) + np.array(coder.lows, np.int64)
    values = np.clip(as_array(values), coder.low, coder.high)
    # A number whose bounds are equal is taken from behind the chosen ones.
    places = np.where(coder.free, coder.free.cumsum() - 1, coder.n_numbers + np.arange(len(coder.free)))
    values = np.concatenate([values, coder._all_lows])[places]
    parts = []
    for space, holds_entries, place in coder._places:
        part = levels[place] if holds_entries else values[place]
        part = part if holds_entries or space.dtype.kind == "f" else np.rint(part)
        parts.append(part.astype(part_type(space)).reshape(space.shape))
    return assemble(coder.space, iter(parts))


def part_type(space: Any) -> np.dtype[Any]:
    """The type in which a graph takes or gives a plain part of a space."""
    return np.dtype(np.int64 if isinstance(space, spaces.Discrete) else space.dtype)


def checked_parts(coder: ActionCoder, action: Any) -> list[Any]:
    """Each plain part of `action` in its space's type and shape, with its numbers clipped to their bounds."""
    parts = []
    for leaf in coder.leaves:
        part = as_array(leaf.of(action)).reshape(leaf.space.shape).astype(part_type(leaf.space))
        parts.append(
            np.clip(part, leaf.space.low, leaf.space.high) if isinstance(leaf.space, spaces.Box) else part
        )
    return parts


def checked_action(coder: ActionCoder, action: Any) -> Any:
    return assemble(coder.space, iter(checked_parts(coder, action)))


def made_legal(coder: ActionCoder, action: Any, mask: Any) -> Any:
    """`action`, or what `legal_swap` plays in its place."""
    entries = entries_of(coder, action)
    if not coder.is_by_entry(mask):
        return action_at(coder, _cheapest(entries, coder.sizes, mask))
    levels = [
        _cheapest([level], [end - start], mask[start:end])
        for level, (start, end) in zip(entries, pairwise(coder.offsets))
    ]
    return from_values(coder, levels, coder.values(action))


def _cheapest(entries: Any, sizes: list[int], mask: Any) -> Any:
    return np.where(mask, swap_costs(entries, sizes), np.inf).argmin()
