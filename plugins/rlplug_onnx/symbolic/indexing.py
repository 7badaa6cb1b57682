"""Operations that only move elements: indexing, joining and changes of shape.

Most work alike. NumPy applies the operation to the elements' positions, and the graph gathers those.
"""

from functools import partial
from typing import Any

import numpy as np

from rlplug_onnx.symbolic.arrays import (
    OPERATIONS,
    Traced,
    Untraceable,
    as_array,
    as_traced,
    dummy,
    first_traced,
    graph_of,
    implements,
)
from rlplug_onnx.symbolic.graph import int64s


class OutOfBounds(IndexError):
    """What NumPy would raise for the values that a symbolic index has on this path through the code."""


def _within_bounds(index: Traced, length: int) -> Traced:
    """Count an index from zero. It wraps round, since a graph computes the paths not taken too."""
    graph, index = index.graph, index.astype(np.int64)
    graph.raise_if(
        lambda: ((index < -length) | (index >= length)).any(), OutOfBounds("index is out of bounds")
    )
    return Traced(graph, graph.node("Mod", index.tensor, np.int64(length)), np.int64, index.shape)


def _positions(array: Any) -> np.ndarray:
    return np.arange(array.size).reshape(array.shape)


def _gather(array: Traced, positions: Any) -> Any:
    """Return `array.ravel()[positions]`, for positions that are ordinary or symbolic."""
    graph, flat, wanted = array.graph, array.flatten(), as_array(positions).ravel()
    if not wanted.size:
        return np.zeros(positions.shape, array.dtype)  # a graph holds nothing that is empty
    if isinstance(wanted, Traced):
        tensor = graph.node("GatherElements", flat.tensor, wanted.astype(np.int64).tensor, axis=1)
    elif (np.diff(wanted) != 1).any():
        tensor = graph.node("Gather", flat.tensor, wanted.astype(np.int64), axis=1)
    elif wanted.size < array.size:
        tensor = graph.node("Slice", flat.tensor, int64s(wanted[0]), int64s(wanted[-1] + 1), int64s(1))
    else:
        return array.reshape(positions.shape)
    return array.moved(tensor, wanted.shape, wanted).reshape(positions.shape)


def _rearranged(function: Any, array: Traced, *arguments: Any, **options: Any) -> Any:
    if first_traced([arguments, options]) is not None:
        raise Untraceable(f"gives np.{function.__name__} an argument that depends on the observation")
    found = function(_positions(array), *arguments, **options)
    return [_gather(array, part) for part in found] if isinstance(found, list) else _gather(array, found)


def _joined(function: Any, arrays: Any, *arguments: Any, dtype: Any = None, **options: Any) -> Any:
    graph, parts = graph_of(arrays), [*map(as_array, arrays)]
    dtype = dtype or np.result_type(*(part.dtype for part in parts))
    starts = np.cumsum([0, *(part.size for part in parts)])
    flat = [as_traced(graph, part.astype(dtype).ravel()).tensor for part in parts if part.size]
    whole = Traced(graph, graph.node("Concat", *flat, axis=1) if flat[1:] else flat[0], dtype, (starts[-1],))
    places = [start + _positions(part) for start, part in zip(starts, parts)]
    return _gather(whole, function(places, *arguments, **options))


def _transposed(function: Any, array: Traced, *arguments: Any, **options: Any) -> Traced:
    # Each axis of the marker has a length that names it.
    marker = np.broadcast_to(False, range(1, array.ndim + 1))
    order = function(marker, *arguments, **options).shape
    tensor = array.graph.node("Transpose", array.tensor, perm=[0, *order])
    positions = function(_positions(array), *arguments, **options)
    return array.moved(tensor, positions.shape, positions.ravel())


def _filled_like(function: Any, array: Traced, *arguments: Any, **options: Any) -> Traced:
    """Return a constant as a symbolic array, so that symbolic values can be written into it."""
    return as_traced(array.graph, function(dummy(array), *arguments, **options))


def _of_dummy(function: Any, *arguments: Any) -> Any:
    return function(*map(dummy, arguments))


def _register(operation: Any, *functions: Any) -> None:
    OPERATIONS.update({function: partial(operation, function) for function in functions})


_register(_rearranged, np.reshape, np.ravel, np.squeeze, np.expand_dims, np.atleast_1d, np.atleast_2d)
_register(_rearranged, np.broadcast_to, np.tile, np.repeat, np.flip, np.roll, np.delete, np.diagonal)
_register(_rearranged, np.split, np.array_split)
_register(_joined, np.concatenate, np.stack, np.hstack, np.vstack, np.column_stack)
_register(_transposed, np.transpose, np.moveaxis, np.swapaxes)
_register(_filled_like, np.zeros_like, np.ones_like, np.full_like)
_register(_of_dummy, np.shape, np.ndim, np.size, np.result_type)
OPERATIONS.update({np.copy: Traced.copy, np.astype: Traced.astype, np.empty_like: OPERATIONS[np.zeros_like]})


@implements(np.append)
def _append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return np.concatenate([arr, values], axis=axis)


@implements(np.take)
def take(a: Any, indices: Any, axis: int | None = None) -> Any:
    a, indices = as_array(a), as_array(indices)
    a, axis = (a.ravel(), 0) if axis is None else (a, range(a.ndim)[axis])
    if isinstance(a, Traced) or axis:
        return as_traced(graph_of(a, indices), a)[(slice(None),) * axis + (indices,)]
    # No row needs a copy of a table.
    tensor = indices.graph.node("Gather", a, _within_bounds(indices, len(a)).tensor)
    return Traced(indices.graph, tensor, a.dtype, indices.shape + a.shape[1:])


@implements(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: int = -1) -> Any:
    index: list[Any] = [*np.indices(arr.shape, sparse=True)]
    index[axis] = indices
    return as_traced(graph_of(arr, indices), arr)[tuple(index)]


def _indexed_positions(array: Traced, index: Any) -> Any:
    """Return the positions of the elements in `array[index]`. They are symbolic if a part of the index is."""
    parts = [*index] if isinstance(index, tuple) else [index]
    parts = [as_array(part) if isinstance(part, list) and part else part for part in parts]
    if any(isinstance(part, Traced) and part.dtype == np.bool_ for part in parts):
        raise Untraceable(
            "picks elements by a mask, which gives an array whose length varies. Use np.where(mask, values, -np.inf)"
        )
    zeroed = [np.zeros(part.shape, np.intp) if isinstance(part, Traced) else part for part in parts]
    positions = np.asarray(_positions(array)[tuple(zeroed)])
    for place, part in enumerate(parts):
        if isinstance(part, Traced):
            # One step along the part's axis moves a position by the axis's stride.
            axis = _axis_of(parts, place, array.ndim)
            length, stride = array.shape[axis], int(np.prod(array.shape[axis + 1 :]))
            sources = np.broadcast_to(
                np.arange(part.size).reshape(-1, *[1] * (array.ndim - axis - 1)),
                (*array.shape[:axis], part.size, *array.shape[axis + 1 :]),
            )[(*zeroed[:place], _positions(part), *zeroed[place + 1 :])]
            positions = positions + _gather(_within_bounds(part, length), np.asarray(sources)) * stride
    return positions


def _axis_of(parts: list[Any], place: int, ndim: int) -> int:
    def axes_taken(part: Any) -> int:
        return 0 if part is None else part.ndim if getattr(part, "dtype", None) == np.bool_ else 1

    if any(part is Ellipsis for part in parts[:place]):
        return ndim - sum(map(axes_taken, parts[place:]))
    return sum(map(axes_taken, parts[:place]))


@implements("getitem")
def _getitem(array: Traced, index: Any) -> Any:
    return _gather(array, _indexed_positions(array, index))


@implements("setitem")
def _with_values(array: Traced, index: Any, values: Any) -> Any:
    values = as_array(values).astype(array.dtype)
    if isinstance(index, Traced) and index.dtype == np.bool_ and values.size == 1:
        flags = index.reshape(index.shape + (1,) * (array.ndim - index.ndim))
        return np.where(flags, values.reshape(()), array)
    positions = _indexed_positions(array, index)
    if values.size == positions.size and values.ndim > positions.ndim:
        values = values.reshape(positions.shape)  # NumPy drops leading axes of length 1
    positions, values = positions.ravel(), np.broadcast_to(values, positions.shape).ravel()
    if isinstance(positions, Traced):
        hits = np.arange(array.size)[:, None] == positions[::-1]  # the last value for a place wins
        written = take(values[::-1], hits.argmax(axis=1))
        return np.where(hits.any(axis=1), written, array.ravel()).reshape(array.shape)
    sources = np.arange(array.size)
    sources[positions] = array.size + np.arange(values.size)
    return _gather(np.concatenate([array.ravel(), values]), sources.reshape(array.shape))  # type: ignore[arg-type]
