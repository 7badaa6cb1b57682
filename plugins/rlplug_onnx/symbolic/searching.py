"""Binary searches in constant tables, unrolled into a few nodes for each halving."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rlplug_onnx.symbolic.arrays import Traced, Untraceable, as_array, as_traced, implements
from rlplug_onnx.symbolic.indexing import take


def _count_before(table: np.ndarray, zeros: Traced, comes_before: Callable[[Any], Any]) -> Any:
    """Count the rows of a sorted table that come before what is sought, in the shape of `zeros`."""
    count: Any = zeros
    for power in reversed(range(len(table).bit_length())):
        further = np.minimum(count + 2**power, len(table))
        count = np.where(comes_before(take(table, further - 1, axis=0)), further, count)
    return count


def _as_float32(edges: np.ndarray, upwards: bool) -> np.ndarray:
    """Return float32 edges that part float32 values as these do, so that the graph needs no float64."""
    with np.errstate(over="ignore"):
        near = edges.astype(np.float32)
    beyond = np.nextafter(near, np.float32(np.inf if upwards else -np.inf))
    return np.where(near < edges if upwards else near > edges, beyond, near)


@implements(np.searchsorted)
def _searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    edges, values = as_array(a), as_array(v)
    comes_before = {"left": np.less, "right": np.less_equal}[side]
    if isinstance(edges, Traced):
        found = comes_before(edges, values[..., None]).sum(axis=-1)
    else:
        if values.dtype == np.float32 and edges.dtype.kind == "f":
            edges = _as_float32(edges, upwards=side == "right")
        zeros = as_traced(values.graph, np.zeros(values.shape, np.int64))
        found = _count_before(edges, zeros, lambda edge: comes_before(edge, values))
    return found.with_range(0, len(edges) + 1)


@implements(np.digitize)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    if isinstance(bins, Traced) or (np.diff(bins) < 0).any():
        raise Untraceable("gives np.digitize bins that are not constant and rising")
    return _searchsorted(bins, x, "left" if right else "right")


def row_of(keys: np.ndarray, key: Traced) -> Any:
    """Return the row of `keys` that equals `key`, or else the number of rows."""
    zero = as_traced(key.graph, np.int64(0))
    if not len(keys):
        return zero
    order = np.lexsort(keys.T[::-1])
    ordered = keys[order]
    before = _count_before(ordered, zero, lambda row: (row < key)[(row != key).argmax()])
    place = np.minimum(before, len(keys) - 1)
    return np.where((take(ordered, place, axis=0) == key).all(), take(order, place), len(keys))
