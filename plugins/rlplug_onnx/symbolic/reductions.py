"""Operations along axes: sums, extremes and order."""

from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from rlplug_onnx.symbolic.arrays import (
    OPERATIONS,
    Traced,
    Untraceable,
    dummy,
    implements,
    working_dtype,
)
from rlplug_onnx.symbolic.graph import int64s

_FEW = 8  # NumPy adds fewer numbers than this from left to right, which a graph can repeat to the last digit


def _comparable(array: Traced) -> Traced:
    """Convert integers, which not every runtime orders, to floats. float64 holds them up to 9e15."""
    return array.astype(np.result_type(array.dtype, np.float32))


def _reduced(
    function: Any, operator: str, a: Traced, axis: Any = None, dtype: Any = None, *, keepdims: bool = False
) -> Traced:
    a = a.astype(np.bool_ if function in (np.any, np.all) else dtype or a.dtype)
    like = np.asarray(function(dummy(a), axis, keepdims=keepdims))
    axes = [1 + axis for axis in normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)]
    if operator in ("ReduceSum", "ReduceMean") and like.dtype.kind == "f" and 0 < a.size < _FEW * like.size:
        summed_first = a.astype(like.dtype).transpose(sorted(range(a.ndim), key=lambda n: n + 1 not in axes))
        rows = summed_first.reshape(-1, like.size)
        total = reduce(add, rows).reshape(like.shape)
        return total / len(rows) if operator == "ReduceMean" else total
    a = _comparable(a) if operator in ("ReduceMax", "ReduceMin") else a.astype(working_dtype(like.dtype))
    tensor = a.graph.node(operator, a.tensor, int64s(*axes), keepdims=int(keepdims)) if axes else a.tensor
    return Traced(a.graph, tensor, a.dtype, like.shape).astype(dtype or like.dtype)


_REDUCTIONS = {
    np.sum: "ReduceSum", np.mean: "ReduceMean", np.prod: "ReduceProd",
    np.max: "ReduceMax", np.amax: "ReduceMax", np.any: "ReduceMax",
    np.min: "ReduceMin", np.amin: "ReduceMin", np.all: "ReduceMin",
}  # fmt: skip
OPERATIONS.update({function: partial(_reduced, function, name) for function, name in _REDUCTIONS.items()})


def _along(array: Traced, axis: int | None) -> tuple[Traced, int]:
    """Return the array and the axis to work along. No axis means all elements in one row."""
    return (array.flatten(), 0) if axis is None else (array, range(array.ndim)[axis])


def _place_of_extreme(operator: str, a: Traced, axis: int | None = None, *, keepdims: bool = False) -> Traced:
    shape = dummy(a).argmax(axis, keepdims=keepdims).shape
    a, axis = _along(_comparable(a), axis)
    tensor = a.graph.node(operator, a.tensor, axis=axis + 1, keepdims=0)
    places = Traced(a.graph, tensor, np.int64, a.shape[:axis] + a.shape[axis + 1 :])
    return places.with_range(0, a.shape[axis]).reshape(shape)


OPERATIONS[np.argmax] = partial(_place_of_extreme, "ArgMax")
OPERATIONS[np.argmin] = partial(_place_of_extreme, "ArgMin")


@implements(np.var)
def _variance(a: Traced, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    squares = np.square(a - a.mean(axis, keepdims=True)).sum(axis, keepdims=keepdims)
    return squares / (a.size // squares.size - ddof)


@implements(np.std)
def _deviation(*arguments: Any, **options: Any) -> Any:
    return np.sqrt(_variance(*arguments, **options))


@implements(np.linalg.norm)
def _norm(x: Traced, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord is not None:
        raise Untraceable("gives np.linalg.norm an order, and export knows only the default")
    return np.sqrt((x * x).sum(axis, keepdims=keepdims))


@implements(np.count_nonzero)
def _count_nonzero(a: Traced, axis: Any = None, *, keepdims: bool = False) -> Any:
    return a.astype(np.bool_).sum(axis, keepdims=keepdims)


@implements(np.cumsum)
def _running_sum(a: Traced, axis: int | None = None) -> Traced:
    dtype = np.cumsum(dummy(a), axis).dtype
    a, axis = _along(a.astype(working_dtype(dtype)), axis)
    return Traced(a.graph, a.graph.node("CumSum", a.tensor, np.int64(axis + 1)), a.dtype, a.shape).astype(
        dtype
    )


def _ordered(array: Traced, axis: int | None) -> tuple[Traced, Traced]:
    """Return the values in rising order, and their places. Equal ones keep their order."""
    a, axis = _along(_comparable(array), axis)
    graph, length = a.graph, a.shape[axis]
    values, places = graph.node_outputs("TopK", 2, a.tensor, int64s(length), axis=axis + 1, largest=0)
    rising = Traced(graph, values, a.dtype, a.shape).astype(array.dtype)
    return rising, Traced(graph, places, np.int64, a.shape).with_range(0, length)


@implements(np.sort)
def _sort(a: Traced, axis: int | None = -1, kind: Any = None) -> Traced:
    return _ordered(a, axis)[0]


@implements(np.argsort)
def _argsort(a: Traced, axis: int | None = -1, kind: Any = None) -> Traced:
    return _ordered(a, axis)[1]
