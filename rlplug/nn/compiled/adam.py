"""This module runs Adam on flat float32 arrays."""

import math
from typing import Protocol

import numpy as np
from numpy import float32, ndarray

from rlplug.kernels import FixedTypes
from rlplug.nn.backend import AdamSettings
from rlplug.nn.compiled.buffers import aligned_zeros, kernel
from rlplug.nn.weights import Weights, copied, fill


class Flat(Protocol):
    """These are weights in one flat array, with their gradient in another."""

    flat: ndarray
    gradient: ndarray

    def named(self, flat: ndarray) -> Weights:
        """Return views of an array like `flat`, by name."""


class FlatAdam:
    """This holds Adam's moments for one `Flat`, and applies its gradient."""

    def __init__(self, part: Flat, settings: AdamSettings) -> None:
        self._part, self._settings = part, settings
        self._mean, self._square = aligned_zeros(len(part.flat)), aligned_zeros(len(part.flat))

    def squared_norm(self) -> float:
        return _sum_of_squares.call(self._part.gradient)

    def step(self, learning_rate: float, scale: float, step: int) -> None:
        part, (beta1, beta2, epsilon) = self._part, self._settings
        _adam.call(
            part.flat, part.gradient, self._mean, self._square,
            learning_rate, scale, step, beta1, beta2, epsilon,
        )  # fmt: skip

    def _views(self) -> tuple[Weights, Weights]:
        return self._part.named(self._mean), self._part.named(self._square)

    def moments(self) -> tuple[Weights, Weights]:
        mean, square = self._views()
        return copied(mean), copied(square)

    def load(self, steps: int, mean: Weights, square: Weights) -> None:
        for views, saved in zip(self._views(), (mean, square)):
            fill(views, saved)


@kernel
def sum_of_squares(values: ndarray) -> float:
    """Return the sum of the squares of `values` (n,)."""
    total = float32(0)
    for i in range(len(values)):
        total += values[i] * values[i]
    return float(total)


@kernel
def adam(
    weights: ndarray, gradient: ndarray, means: ndarray, squares: ndarray,
    learning_rate: float, scale: float, step: int, beta1: float, beta2: float, epsilon: float,
) -> None:  # fmt: skip
    """Take Adam's step number `step`, by `gradient` times `scale`. All four arrays are (n,)."""
    rate, unbias = float32(learning_rate / (1 - beta1**step)), float32(1 / math.sqrt(1 - beta2**step))
    for i in range(len(weights)):
        grad = gradient[i] * float32(scale)
        mean = float32(beta1) * means[i] + float32(1 - beta1) * grad
        square = float32(beta2) * squares[i] + float32(1 - beta2) * grad * grad
        # A dead unit's moments decay into denormals, which processors handle very slowly.
        means[i] = mean = float32(0) if abs(mean) < float32(1e-25) else mean
        squares[i] = square = float32(0) if square < float32(1e-30) else square
        weights[i] -= rate * mean / (np.sqrt(square) * unbias + float32(epsilon))


_sum_of_squares, _adam = FixedTypes(sum_of_squares), FixedTypes(adam)
