"""The symbolic array, which records each NumPy operation as nodes of a graph."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from rlplug_onnx.symbolic.graph import Graph, element_type, int64s

OPERATIONS: dict[Any, Callable[..., Any]] = {}
"""What stands in for each NumPy function or ufunc, and for `"getitem"`, `"setitem"` and `"item"`."""

# Methods of an array that do what the function of that name does.
_METHODS = {
    *("all", "any", "argmax", "argmin", "argsort", "cumsum", "dot", "max", "mean", "min", "prod", "ravel"),
    *("repeat", "round", "squeeze", "std", "sum", "swapaxes", "take", "var"),
}


class Untraceable(Exception):
    """The code does something that a graph cannot express. The message completes "it ..."."""


def implements(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register the decorated operation as the symbolic form of these functions."""

    def register(operation: Callable[..., Any]) -> Callable[..., Any]:
        OPERATIONS.update(dict.fromkeys(functions, operation))
        return operation

    return register


class Traced(NDArrayOperatorsMixin):
    """A symbolic array for one observation. Its tensor in the graph has a batch axis in front.

    An assignment changes this object alone, so a slice is a copy and never a view.
    """

    def __init__(self, graph: Graph, tensor: str, dtype: Any, shape: tuple[int, ...]) -> None:
        self.graph, self.tensor = graph, tensor
        self.dtype, self.shape = np.dtype(dtype), tuple(map(int, shape))
        self.ndim, self.size = len(self.shape), math.prod(self.shape)

    @classmethod
    def input(cls, graph: Graph, name: str, dtype: Any, shape: tuple[int, ...]) -> "Traced":
        graph.add_input(name, dtype, shape)
        return cls(graph, name, dtype, shape)

    def __repr__(self) -> str:
        return f"<symbolic {self.dtype} array of shape {self.shape}>"

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        if method == "outer":
            first, second = map(as_array, inputs)
            inputs = first.reshape(first.shape + (1,) * second.ndim), second
        elif method != "__call__" or options.keys() - {"dtype"}:
            raise Untraceable(f"calls np.{ufunc.__name__} in a form that export does not know")
        if dtype := options.get("dtype"):
            inputs = tuple(as_array(value).astype(dtype) for value in inputs)
        result = self.__array_function__(ufunc, (), inputs, {})
        if out is None or not out[0].ndim:  # NumPy's scalars never change in place
            return result
        result = as_array(np.broadcast_to(result, out[0].shape)).astype(out[0].dtype)
        if not isinstance(out[0], Traced):
            return result  # `+=` binds the name to this
        out[0].tensor = result.tensor
        return out[0]

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function not in OPERATIONS:
            raise Untraceable(f"calls np.{function.__name__}, which export does not know")
        return OPERATIONS[function](*arguments, **options)

    def __getattr__(self, name: str) -> Any:
        if name not in _METHODS:
            raise AttributeError(f"export does not know an array's .{name}")
        return lambda *arguments, **options: OPERATIONS[getattr(np, name)](self, *arguments, **options)

    def __getitem__(self, index: Any) -> Any:
        return OPERATIONS["getitem"](self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        self.tensor = OPERATIONS["setitem"](self, index, value).tensor

    def __len__(self) -> int:
        return len(dummy(self))

    def __iter__(self) -> Iterator["Traced"]:
        return (self[place] for place in range(len(self)))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        raise Untraceable(
            "needs the numbers of an array that depends on the observation. To build an array, use "
            "np.concatenate, np.stack or np.where, and to look values up, np.take"
        )

    def __float__(self) -> float:
        raise Untraceable(
            "makes a Python float of a value that depends on the observation, as float(), the math module "
            "and writing into an ordinary array do. Keep it an array"
        )

    def __int__(self) -> int:
        ranges = [(0, 2)] if self.dtype == np.bool_ else self.graph.ranges.get(self.tensor)
        if self.size != 1:
            raise ValueError(f"an array of shape {self.shape} is not one number")
        if ranges is None or self.graph.decide is None:
            raise Untraceable("calls int() on a value that could be any number. Use .astype(int)")
        return self.graph.decide(
            self.reshape(()) if self.ndim else self.copy(), range(ranges[0][0], ranges[0][1])
        )

    __index__ = __int__

    def __bool__(self) -> bool:
        return bool(int(self.astype(np.bool_)))

    def __hash__(self) -> int:
        return hash(int(self))

    def __eq__(self, other: Any) -> Any:
        # A dict compares a key after hashing it, and must not meet a path on which the two disagree.
        if self.tensor in self.graph.decided and isinstance(other, int | np.integer):
            return np.bool_(self.graph.decided[self.tensor] == other)
        return super().__eq__(other)

    def __deepcopy__(self, memo: Any) -> "Traced":
        return self.copy()

    def copy(self, order: Any = None) -> "Traced":
        copied = object.__new__(Traced)
        copied.__dict__ = self.__dict__.copy()
        return copied

    def with_range(self, start: Any, stop: Any) -> "Traced":
        """Note the range of its integers: one for all of them, or one for each in flat order."""
        self.graph.ranges[self.tensor] = np.broadcast_to(np.transpose([start, stop]), (self.size, 2))
        return self

    def moved(self, tensor: str, shape: tuple[int, ...], positions: Any = slice(None)) -> "Traced":
        """Return the array for a tensor that holds `self.ravel()[positions]`."""
        array, ranges = Traced(self.graph, tensor, self.dtype, shape), self.graph.ranges.get(self.tensor)
        if ranges is None:
            return array
        if isinstance(positions, Traced):
            return array.with_range(ranges.min(), ranges.max())
        return array.with_range(*ranges[positions].T)

    def astype(self, dtype: Any, copy: bool = True) -> "Traced":
        dtype = np.dtype(dtype)
        if dtype == self.dtype:
            return self.copy()
        tensor = self.graph.node("Cast", self.tensor, to=element_type(dtype))
        if dtype.kind in "iu" and np.can_cast(self.dtype, dtype) and self.tensor in self.graph.ranges:
            self.graph.ranges[tensor] = self.graph.ranges[self.tensor]
        return Traced(self.graph, tensor, dtype, self.shape)

    def reshape(self, *shape: Any) -> "Traced":
        shape = np.empty(self.size, np.bool_).reshape(*shape).shape
        if shape == self.shape:
            return self.copy()
        return self.moved(self.graph.node("Reshape", self.tensor, int64s(0, *shape)), shape)

    def flatten(self) -> "Traced":
        return self.reshape(-1)

    def transpose(self, *axes: Any) -> "Traced":
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)  # type: ignore[return-value]

    T = property(transpose)

    def clip(self, min: Any = None, max: Any = None) -> Any:
        return np.clip(self, min, max)

    def item(self) -> Any:
        return OPERATIONS["item"](self)

    def tolist(self) -> Any:
        return [part.tolist() for part in self] if self.ndim else self.item()

    def dummy(self) -> Any:
        return np.broadcast_to(np.ones((), self.dtype), self.shape)


def first_traced(value: Any) -> Traced | None:
    """Return the first symbolic array in a value or, at any depth, in its lists, tuples and dicts."""
    if isinstance(value, Traced):
        return value
    if isinstance(value, (dict, list, tuple)):
        for part in value.values() if isinstance(value, dict) else value:
            if (found := first_traced(part)) is not None:
                return found
    return None


def graph_of(*values: Any) -> Graph:
    found = first_traced(values)
    assert found is not None
    return found.graph


def as_array(value: Any) -> Any:
    """Return a symbolic array if the value holds one, and otherwise an ordinary array."""
    if isinstance(value, Traced):
        return value
    return np.asarray(value) if first_traced(value) is None else np.stack([*map(as_array, value)])


def as_traced(graph: Graph, value: Any) -> Traced:
    array = as_array(value)
    if isinstance(array, Traced):
        return array
    return Traced(graph, graph.for_each_row(array), array.dtype, array.shape)


def dummy(value: Any) -> Any:
    """Return an ordinary array of the same dtype and shape, from which NumPy works out a result's."""
    return value if first_traced(value) is None else as_array(value).dummy()


def working_dtype(dtype: Any) -> np.dtype[Any]:
    """Return the dtype to compute in. Runtimes have each operator for only a few, so others are widened."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "biuf":
        raise Untraceable(f"computes with the type {dtype}")
    return np.result_type(dtype, np.float32) if dtype.kind == "f" else np.dtype(np.int64)


def operand(value: Any, dtype: Any, ndim: int) -> Any:
    """Return an operator's input, with `ndim` axes after the batch's so that it broadcasts as in NumPy."""
    array = as_array(value).astype(dtype)
    if isinstance(array, Traced):
        return array.reshape((1,) * (ndim - array.ndim) + array.shape).tensor
    return array
