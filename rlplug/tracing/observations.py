"""What `ObservationCoder` makes of an observation, for a symbolic one."""

import math
from bisect import bisect_left
from collections.abc import Callable
from typing import Any

import numpy as np

from rlplug.contracts.task import Task
from rlplug.spaces.observations import UNBOUNDED, ObservationCoder, binner

_BITS_OF_INFINITY = 0x7F800000


def _joined(leaves: Any, obs: Any, dtype: Any) -> Any:
    return np.concatenate([np.ravel(leaf.of(obs)) for leaf in leaves], dtype=dtype)


def numbers(coder: ObservationCoder, obs: Any, dtype: Any = None) -> Any:
    """Return the Box and MultiBinary leaves other than images as one vector."""
    return _joined(coder.numeric_leaves, obs, dtype)


def codes(coder: ObservationCoder, obs: Any) -> Any:
    """Return the indices at which the ones would stand if the discrete leaves were one-hot."""
    return _joined(coder.categorical_leaves, obs, np.int64) + np.array(coder.shifts)


def one_hots(places: Any, sizes: list[int]) -> Any:
    """Return one-hot codes of these sizes, end to end. `places` index the whole vector."""
    return (np.repeat(places, sizes) == np.arange(sum(sizes))).astype(np.float32)


def category_flags(coder: ObservationCoder, obs: Any) -> Any:
    """Return the discrete leaves as one-hot codes."""
    return one_hots(codes(coder, obs), [*map(len, coder.value_ranges)])


def features(coder: ObservationCoder, obs: Any, *, pixels: bool = True) -> Any:
    parts = [numbers(coder, obs, np.float32) if coder.n_numbers else np.zeros(0)]
    if coder.n_codes:
        parts.append(category_flags(coder, obs))
    if pixels:
        parts += [leaf.of(obs).ravel() * np.float32(layout.scale) for leaf, layout in coder.images]
    return np.concatenate(parts, dtype=np.float32)


def traced_key(task: Task, obs: Any, bins: int, keys: np.ndarray | None = None) -> Any:
    """Return `task.key(obs)` as a vector of int64.

    With `keys` (rows, dimensions), a bin that none of them has may come out as another that none has. In return,
    float32 observations need no float64.
    """
    parts, start = [], 0
    for leaf in task.observations.leaves:
        values = np.ravel(leaf.of(obs))
        if keys is not None and leaf.space.dtype == np.float32:
            parts.append(_binned_by_edges(leaf.space, values, bins, keys[:, start : start + values.size]))
        else:
            parts.append(_binned(leaf.space, values, bins))
        start += values.size
    return np.concatenate(parts)


def _binned_by_edges(space: Any, values: Any, bins: int, keys: np.ndarray) -> Any:
    """Compare each value with the least float32 of each bin in `keys`, and of the bin after it."""
    wanted = [np.union1d(column, column + 1) if len(keys) else [0] for column in keys.T]
    edges = np.full((len(wanted), max(map(len, wanted))), np.inf, np.float32)
    rises = np.zeros(edges.shape, np.int64)
    for row, (own, low, high) in enumerate(
        zip(wanted, space.low.ravel().tolist(), space.high.ravel().tolist())
    ):
        edges[row, : len(own)] = [_least_float32(binner(low, high, bins), number) for number in own]
        rises[row, : len(own)] = np.diff(own, prepend=own[0] - 1)
    return np.where(values[:, None] >= edges, rises, 0).sum(axis=1) + [own[0] - 1 for own in wanted]


def _least_float32(bin_of: Callable[[float], int], number: int) -> float:
    """Bisect all float32 numbers, which are in the order of their bits but for the sign."""

    def value(bits: int) -> float:
        return math.copysign(np.int32(abs(bits)).view(np.float32), bits)

    finite = range(1 - _BITS_OF_INFINITY, _BITS_OF_INFINITY)
    return value(finite.start + bisect_left(finite, number, key=lambda bits: bin_of(value(bits))))


def _binned(space: Any, values: Any, bins: int) -> Any:
    if space.dtype.kind != "f":
        return values.astype(np.int64)
    values, low, high = (array.ravel().astype(np.float64) for array in (values, space.low, space.high))
    unbounded = np.maximum(abs(low), abs(high)) >= UNBOUNDED
    low, high = np.where(unbounded, 0, low), np.where(unbounded, 0, high)
    per_unit = np.divide(bins, high - low, out=np.zeros_like(low), where=high > low)
    even = np.where(values == high, bins - 1, np.floor((values - low) * per_unit))
    return np.where(unbounded, np.floor(np.arcsinh(4 * values) * (bins / 6)), even).astype(np.int64)
