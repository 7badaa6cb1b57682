"""An input whose number of rows is not known until the graph runs."""

from typing import Any, NoReturn

import numpy as np

from rlplug_onnx.symbolic.arrays import Traced, Untraceable
from rlplug_onnx.symbolic.graph import Graph, int64s


class Rows(Traced):
    """The `rlplug.tracing.Rows` for ONNX, over an input of shape (batch, rows, *row's shape).

    An array for each row is an ordinary symbolic array whose batch axis runs over all rows of all observations.
    """

    def __init__(self, graph: Graph, name: str, dtype: Any, row_shape: tuple[int, ...]) -> None:
        graph.add_input(name, dtype, (f"rows of {name}", *row_shape))
        super().__init__(graph, name, dtype, row_shape)

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise Untraceable("computes with the rows of a set, which only a network can do in a graph")

    __array_ufunc__ = __array_function__ = __getitem__ = __len__ = __iter__ = _refuse
    __getattr__ = astype = reshape = _refuse

    def copy(self, order: Any = None) -> "Rows":
        return self

    def _leading(self, *more: int) -> str:
        """Return the shape (batch, rows with the spare one, *more)."""
        node = self.graph.node
        return node(
            "Concat", node("Add", node("Shape", self.tensor, end=2), int64s(0, 1)), int64s(*more), axis=0
        )

    def _folded(self, tensor: str, dtype: Any, shape: tuple[int, ...]) -> Traced:
        return Traced(self.graph, self.graph.node("Reshape", tensor, int64s(-1, *shape)), dtype, shape)

    def _unfolded(self, each: Traced) -> str:
        return self.graph.node("Reshape", each.tensor, self._leading(*each.shape))

    def _padded(self, tensor: str, dtype: Any, shape: tuple[int, ...], count: Any) -> str:
        """Return (batch, rows, *shape) with `count` (1,) more rows of zeros."""
        node = self.graph.node
        size = node("Concat", node("Shape", self.tensor, end=1), count, int64s(*shape), axis=0)
        return node("Concat", tensor, node("Expand", np.zeros((), dtype), size), axis=1)

    def each(self) -> tuple[Traced, Traced]:
        dtype, node = np.result_type(self.dtype, np.float32), self.graph.node
        values = Traced(self.graph, self.tensor, self.dtype, self.shape).astype(dtype).tensor
        ones = node("Expand", np.float32(1), node("Shape", self.tensor, end=2))
        return (
            self._folded(self._padded(values, dtype, self.shape, int64s(1)), dtype, self.shape),
            self._folded(self._padded(ones, np.float32, (), int64s(1)), np.float32, ()),
        )

    def spread(self, array: Traced) -> Traced:
        tensor = self.graph.node("Expand", array.reshape(1, *array.shape).tensor, self._leading(*array.shape))
        return self._folded(tensor, array.dtype, array.shape)

    def total(self, each: Traced) -> Traced:
        return self._reduced("ReduceSum", each)

    def largest(self, each: Traced) -> Traced:
        return self._reduced("ReduceMax", each)

    def _reduced(self, operator: str, each: Traced) -> Traced:
        tensor = self.graph.node(operator, self._unfolded(each), int64s(1), keepdims=0)
        return Traced(self.graph, tensor, each.dtype, each.shape)

    def stacked(self, each: Traced, length: int) -> Traced:
        node = self.graph.node
        real = node("Slice", self._unfolded(each), int64s(0), int64s(-1), int64s(1))
        missing = node("Sub", int64s(length), node("Shape", self.tensor, start=1, end=2))
        return Traced(
            self.graph, self._padded(real, each.dtype, each.shape, missing), each.dtype, (length, *each.shape)
        )

    def through(self, function: Any, *each: Traced) -> Traced:
        # The 3 only gives the function's examples a size.
        result = function(
            *(Traced(self.graph, self._unfolded(one), one.dtype, (3, *one.shape)) for one in each)
        )
        return self._folded(result.tensor, result.dtype, result.shape[1:])
