"""The policy's distribution: the tanh of a Gaussian. An actor gives each dimension's mean, then each log deviation."""

import math

import numpy as np
from numpy import float32, ndarray

from rlplug.kernels import FixedTypes, lean

LOWEST_LOG_STD, HIGHEST_LOG_STD = float32(-20), float32(2)
_LOG_ROOT_TWO_PI = float32(0.5 * math.log(2 * math.pi))
_FLOOR = float32(1e-6)  # keeps the log of tanh's derivative finite


class Draw:
    """Actions (rows, dimensions) for an actor's `outputs` (rows, 2 × dimensions), with their `log_p` (rows,)."""

    __slots__ = ("_outputs", "_spread", "action", "log_p")

    def __init__(self, outputs: ndarray, rng: np.random.Generator) -> None:
        shape = len(outputs), outputs.shape[1] // 2
        self._outputs, self._spread = outputs, rng.standard_normal(shape, float32)
        self.action, self.log_p = np.empty(shape, float32), np.empty(len(outputs), float32)
        _squash.call(outputs, self._spread, self.action, self.log_p)

    @property
    def means(self) -> ndarray:
        """The Gaussians' means, like `action`."""
        return self._outputs[:, : self.action.shape[1]]

    def backward(self, grad_action: ndarray, grad_log_p: float) -> ndarray:
        """Return the outputs' gradient, given those of `action` and of each `log_p`, with the noise held fixed."""
        grad_outputs = np.empty(self._outputs.shape, float32)
        _backward.call(self._outputs, self._spread, self.action, grad_action, grad_log_p, grad_outputs)
        return grad_outputs


@FixedTypes
@lean
def _squash(outputs: ndarray, noise: ndarray, action: ndarray, log_p: ndarray) -> None:
    """Fill `action` and `log_p`, and multiply `noise`, which is like `action`, by the deviations."""
    rows, n = action.shape
    for row in range(rows):
        total = float32(0)
        for i in range(n):
            log_std = min(max(outputs[row, n + i], LOWEST_LOG_STD), HIGHEST_LOG_STD)
            total -= float32(0.5) * noise[row, i] * noise[row, i] + log_std + _LOG_ROOT_TWO_PI
            noise[row, i] *= np.exp(log_std)
            # This is tanh, and several times quicker than the C library's.
            squashed = float32(1) - float32(2) / (
                np.exp(float32(2) * (outputs[row, i] + noise[row, i])) + float32(1)
            )
            action[row, i] = squashed
            total -= np.log(float32(1) - squashed * squashed + _FLOOR)
        log_p[row] = total


@FixedTypes
@lean
def _backward(
    outputs: ndarray,
    spread: ndarray,
    action: ndarray,
    grad_action: ndarray,
    grad_log_p: float,
    grad_outputs: ndarray,
) -> None:
    """Fill `grad_outputs`, like `outputs`. `spread`, the scaled noise, and `grad_action` are like `action`."""
    rows, n = action.shape
    for row in range(rows):
        for i in range(n):
            grad_tanh = 1 - action[row, i] * action[row, i]
            grad_mean = grad_tanh * (
                grad_action[row, i] + grad_log_p * 2 * action[row, i] / (grad_tanh + _FLOOR)
            )
            free = LOWEST_LOG_STD <= outputs[row, n + i] <= HIGHEST_LOG_STD
            grad_outputs[row, i] = grad_mean
            grad_outputs[row, n + i] = grad_mean * spread[row, i] - grad_log_p if free else 0.0
