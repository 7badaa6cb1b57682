"""These kernels are an MLP's forward and backward pass. The tests hold them equal to autograd.

Each layer's width is padded to whole vectors, with weights that are zero and stay so. The arrays are:

- `layout` (layers, 4): each layer's padded inputs, padded outputs, real outputs, and start in `weights`.
- `weights`, and `gradient` like it (flat): each layer's (inputs, outputs) matrix, and then its bias.
- `activations` (layers + 1, room): the MLP's input and each layer's output, as (rows, width) matrices.
- `inverse_rms` (layers, rows or more): the factor by which each row of each hidden layer was normalised.

`blas_from` is the number of multiplications from which on a product goes to BLAS. None compiles BLAS out.
"""

import numpy as np
from numpy import float32, ndarray

from rlplug.kernels import njit
from rlplug.nn.compiled.buffers import kernel, matrix
from rlplug.nn.compiled.products import multiply, transpose
from rlplug.nn.weights import NORM_FLOOR
from rlplug.spaces.normalizer import FAR_WEIGHT, LARGEST_EXCESS, NEAR_WEIGHT

_NORM_FLOOR = float32(NORM_FLOOR)


@kernel
def forward(
    weights: ndarray, layout: ndarray, tanh: bool, layer_norm: bool, blas_from: int | None, terms: ndarray,
    activations: ndarray, inverse_rms: ndarray, looked_up: ndarray, numbers: ndarray, extra: ndarray,
    outputs: ndarray,
) -> None:  # fmt: skip
    """Fill `activations`, `inverse_rms` and `outputs` (rows, real outputs).

    `numbers` (rows, n) are standardised by a normalizer's `terms` (4, n), and `extra` (rows, m) stands beside them.
    `looked_up` (rows or more, first width) is added to the first layer. Those three may be empty.
    """
    rows, n_numbers = numbers.shape
    x = matrix(activations[0], 0, rows, layout[0, 0])
    for row in range(rows):
        has_tail = False
        for i in range(n_numbers):
            value = numbers[row, i]
            if terms.size:
                value = (value - terms[0, i]) * terms[1, i]
                has_tail |= abs(value) > terms[2, i]
            x[row, i] = value
        if has_tail:  # in a loop of its own, since logarithms are not vectorised
            _squash(x[row], terms)
        beside = x[row, n_numbers:]  # an index that might be negative would not be vectorised
        for i in range(extra.shape[1]):
            beside[i] = extra[row, i]

    for layer in range(len(layout)):
        n_in, n_out, n_real, start = layout[layer, 0], layout[layer, 1], layout[layer, 2], layout[layer, 3]
        weight, bias = matrix(weights, start, n_in, n_out), matrix(weights, start + n_in * n_out, 1, n_out)
        y = matrix(activations[layer + 1], 0, rows, n_out)
        if blas_from is not None and rows * weight.size >= blas_from:
            _by_blas(x, False, weight, False, y)
        else:
            multiply(x, False, weight, y)
        if layer == 0 and looked_up.size:
            for row in range(rows):
                for j in range(n_out):
                    y[row, j] += looked_up[row, j]
        if layer < len(layout) - 1:
            _activate(y, bias, tanh, layer_norm, n_real, inverse_rms[layer])
        else:
            for row in range(rows):
                for j in range(n_real):
                    outputs[row, j] = y[row, j] + bias[0, j]
        x = y


@kernel
def _squash(values: ndarray, terms: ndarray) -> None:
    """Squash the first n of `values` as `Normalizer.scaled` does, by its `terms` (4, n)."""
    for i in range(terms.shape[1]):
        knee, far = terms[2, i], terms[3, i]
        if abs(values[i]) > knee:
            excess = min(abs(values[i]) - knee, float32(LARGEST_EXCESS))
            tail = NEAR_WEIGHT * np.log(float32(1) + excess) + FAR_WEIGHT * np.log(float32(1) + excess * far)
            size = knee + tail if far else knee
            values[i] = size if values[i] > 0 else -size


@kernel
def _activate(
    y: ndarray, bias: ndarray, tanh: bool, layer_norm: bool, n_real: int, inverse_rms: ndarray
) -> None:
    """Add `bias` (1, width) to `y` (rows, width), apply the activation, and normalise each row."""
    rows, width = y.shape
    for row in range(rows):
        squares = float32(0)
        for j in range(width):
            total = y[row, j] + bias[0, j]
            y[row, j] = active = _tanh(total) if tanh else float32(0) if total < 0 else total
            squares += active * active
        inverse_rms[row] = squares
    if layer_norm:
        for row in range(rows):
            inverse_rms[row] = float32(1) / np.sqrt(inverse_rms[row] / float32(n_real) + _NORM_FLOOR)
        for row in range(rows):
            factor = inverse_rms[row]
            for j in range(width):
                y[row, j] *= factor


@njit(inline="always")
def _tanh(x: float32) -> float32:
    """Return tanh within 1e-6, by Lambert's continued fraction. The C library's tanh cannot be vectorised."""
    x = float32(8) if x > 8 else float32(-8) if x < -8 else x
    square = x * x
    above, below = float32(23), float32(1)
    for odd in range(21, 0, -2):
        above, below = float32(odd) * above + square * below, above
    return x * below / above


@kernel
def backward(
    weights: ndarray, layout: ndarray, tanh: bool, layer_norm: bool, blas_from: int | None,
    activations: ndarray, inverse_rms: ndarray, deltas: ndarray, transposed: ndarray, grad_outputs: ndarray,
    gradient: ndarray, grad_extra: ndarray,
) -> None:  # fmt: skip
    """From `grad_outputs` (rows, real outputs), fill `gradient` and `grad_extra` (rows, m). Either may be empty.

    `deltas` (2, room) takes the gradient with respect to each layer's pre-activations in turn, and ends with the
    first layer's in `deltas[0]`. `transposed` (flat) is room for one layer's weights.
    """
    rows, last = len(grad_outputs), len(layout) - 1
    delta = matrix(deltas[last % 2], 0, rows, layout[last, 1])
    for row in range(rows):
        for j in range(delta.shape[1]):
            delta[row, j] = 0
    for row in range(rows):
        for j in range(grad_outputs.shape[1]):
            delta[row, j] = grad_outputs[row, j]

    for layer in range(last, -1, -1):
        n_in, n_out, start = layout[layer, 0], layout[layer, 1], layout[layer, 3]
        weight, x = matrix(weights, start, n_in, n_out), matrix(activations[layer], 0, rows, n_in)
        if gradient.size:
            grad_weight = matrix(gradient, start, n_in, n_out)
            if blas_from is not None and rows * weight.size >= blas_from:
                _by_blas(x, True, delta, False, grad_weight)
            else:
                multiply(x, True, delta, grad_weight)
            _sum_rows(delta, matrix(gradient, start + n_in * n_out, 1, n_out))
        if layer:
            below = matrix(deltas[(layer - 1) % 2], 0, rows, n_in)
            if blas_from is not None and rows * weight.size >= blas_from:
                _by_blas(delta, False, weight, True, below)
            else:
                transpose(weight, matrix(transposed, 0, n_out, n_in))
                multiply(delta, False, matrix(transposed, 0, layout[layer, 2], n_in), below)
            _through_activation(below, x, tanh, layer_norm, layout[layer - 1, 2], inverse_rms[layer - 1])
            delta = below
        else:
            first = n_in - grad_extra.shape[1]
            for row in range(len(grad_extra)):
                for i in range(grad_extra.shape[1]):
                    total = float32(0)
                    for j in range(n_out):
                        total += delta[row, j] * weight[first + i, j]
                    grad_extra[row, i] = total


@kernel
def _sum_rows(delta: ndarray, sums: ndarray) -> None:
    """Set `sums` (1, width) to the sum of the rows of `delta` (rows, width)."""
    for j in range(delta.shape[1]):
        sums[0, j] = 0
    for row in range(len(delta)):
        for j in range(delta.shape[1]):
            sums[0, j] += delta[row, j]


@kernel
def _through_activation(
    delta: ndarray, x: ndarray, tanh: bool, layer_norm: bool, n_real: int, inverse_rms: ndarray
) -> None:
    """Carry the gradient `delta` (rows, width) back from a hidden layer's output `x` to its pre-activations."""
    rows, width = x.shape
    for row in range(rows):
        along, factor = float32(0), float32(1)
        if layer_norm:
            for j in range(width):
                along += delta[row, j] * x[row, j]
            along, factor = along / float32(n_real), inverse_rms[row]
        undo = float32(1) / (factor * factor)
        for j in range(width):
            active = x[row, j]
            passed = (delta[row, j] - along * active) * factor
            if tanh:
                delta[row, j] = passed * (float32(1) - active * active * undo)
            else:
                delta[row, j] = passed if active > 0 else float32(0)


@njit(cache=True, _nrt=True)  # np.dot needs reference counts, which its callers go without
def _by_blas(a: ndarray, a_transposed: bool, b: ndarray, b_transposed: bool, c: ndarray) -> None:
    """Compute c = a @ b, of which one may be stored transposed."""
    if a_transposed:
        np.dot(a.T, b, c)
    elif b_transposed:
        np.dot(a, b.T, c)
    else:
        np.dot(a, b, c)
