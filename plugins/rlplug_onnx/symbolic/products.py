"""Products of matrices, and convolutions."""

from string import ascii_letters
from typing import Any

import numpy as np

from rlplug_onnx.symbolic.arrays import (
    Traced,
    Untraceable,
    as_array,
    as_traced,
    dummy,
    graph_of,
    implements,
    operand,
    working_dtype,
)


@implements(np.matmul)
def _matmul(first: Any, second: Any) -> Traced:
    graph, first, second = graph_of(first, second), as_array(first), as_array(second)
    like = np.asarray(dummy(first) @ dummy(second))
    dtype = working_dtype(like.dtype)
    if first.ndim == 1 and second.ndim == 2 and not isinstance(second, Traced):
        # A dense layer: the batch's rows are the matrix.
        tensor = graph.node("MatMul", operand(first, dtype, 1), second.astype(dtype))
        return Traced(graph, tensor, dtype, like.shape).astype(like.dtype)
    first, second = first[None] if first.ndim == 1 else first, second[:, None] if second.ndim == 1 else second
    shape = (*np.broadcast_shapes(first.shape[:-2], second.shape[:-2]), first.shape[-2], second.shape[-1])
    tensor = graph.node("MatMul", operand(first, dtype, len(shape)), operand(second, dtype, len(shape)))
    return Traced(graph, tensor, dtype, shape).reshape(like.shape).astype(like.dtype)


@implements(np.dot)
def _dot(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    if b.ndim > 2:
        raise Untraceable("gives np.dot a second array of more than two axes. Use @ or np.einsum")
    return a @ b if a.ndim and b.ndim else a * b


@implements(np.outer)
def _outer(a: Any, b: Any) -> Any:
    return as_array(a).reshape(-1, 1) * as_array(b).ravel()


@implements(np.einsum)
def _einsum(subscripts: str, *arrays: Any, optimize: Any = None) -> Traced:
    graph, like = graph_of(arrays), np.asarray(np.einsum(subscripts, *map(dummy, arrays)))
    if "->" not in subscripts:
        raise Untraceable("gives np.einsum no subscripts for its result. Add them after ->")
    batch = next(letter for letter in ascii_letters if letter not in subscripts)
    equation = batch + subscripts.replace(" ", "").replace(",", f",{batch}").replace("->", f"->{batch}")
    dtype = working_dtype(like.dtype)
    tensors = [as_traced(graph, array).astype(dtype).tensor for array in arrays]
    return Traced(graph, graph.node("Einsum", *tensors, equation=equation), dtype, like.shape).astype(
        like.dtype
    )


def convolve(
    image: Traced, kernels: np.ndarray, bias: np.ndarray, stride: int = 1, padding: int = 0
) -> Traced:
    """Convolve a float32 image (channels, height, width) with kernels (outputs, channels, height, width)."""
    graph, sizes = image.graph, kernels.shape[2:]
    tensor = graph.node("Conv", image.tensor, kernels, bias, strides=[stride] * 2, pads=[padding] * 4)
    sides = [(side + 2 * padding - size) // stride + 1 for side, size in zip(image.shape[1:], sizes)]
    return Traced(graph, tensor, np.float32, (len(kernels), *sides))
