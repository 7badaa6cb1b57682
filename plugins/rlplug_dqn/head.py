"""From a network's outputs to Q-values, and back for their gradient.

A dueling network has one output more than there are actions: the state's value, after each action's
advantage. Then Q = value + advantage - the mean advantage.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from rlplug import RlplugError
from rlplug.kernels import FixedTypes, lean

_NO_MASK = np.zeros((0, 0), np.bool_)


class Head:
    """The last step of a Q-network, which has no weights."""

    def __init__(self, n_actions: int, dueling: bool) -> None:
        self._n_actions, self._dueling = n_actions, dueling
        self.n_outputs = n_actions + 1 if dueling else n_actions

    def real_q(self, outputs: ndarray, unit: float, q: ndarray) -> ndarray:
        """Fill `q` (rows, actions) float64 with Q-values in the environment's unit, and give it or a wider one."""
        if type(outputs) is not ndarray:  # an export's symbolic array, which no kernel takes
            q = outputs
            if self._dueling:
                q = outputs[:, :-1]
                q = q + (outputs[:, -1:] - q.mean(axis=1, keepdims=True))
            return q * np.float32(unit)
        if outputs.shape[1] > self.n_outputs:  # a set has more rows than any in training
            q = np.empty((len(outputs), outputs.shape[1] - self._dueling))
        _combine_float64.call(outputs, _NO_MASK, float(unit), q)
        return q

    def q(self, outputs: ndarray, mask: ndarray | None = None) -> ndarray:
        """Return the Q-values, (rows, actions) float32, with minus infinity where `mask` forbids an action."""
        if mask is None and not self._dueling:
            return outputs
        q = np.empty((len(outputs), self._n_actions), np.float32)
        if mask is None:
            mask = _NO_MASK
        elif (mask := np.ascontiguousarray(mask, np.bool_)).shape != q.shape:
            raise RlplugError(f"The mask should have shape {q.shape}, and has {mask.shape}.")
        _combine_float32.call(outputs, mask, 1.0, q)
        return q

    def backward(self, grad_q: Any, rows: int) -> ndarray:
        """Return the gradient with respect to the outputs, given that for the Q-values."""
        if getattr(grad_q, "shape", None) != (rows, self._n_actions):
            raise RlplugError(
                f"loss_gradient should give an array of shape {rows, self._n_actions}, and gave {grad_q!r:.200}."
            )
        if not self._dueling:
            return grad_q
        grad_outputs = np.empty((rows, self.n_outputs), np.float32)
        _split.call(np.ascontiguousarray(grad_q, np.float32), grad_outputs)
        return grad_outputs


@lean
def _combine(outputs: ndarray, mask: ndarray, unit: float, q: ndarray) -> None:
    """Fill `q` (rows, actions) from `outputs` (rows, outputs). `mask` is like `q`, or empty."""
    rows, n_actions = q.shape
    for row in range(rows):
        shift = 0.0
        if outputs.shape[1] > n_actions:
            for action in range(n_actions):
                shift -= outputs[row, action]
            shift = shift / n_actions + outputs[row, n_actions]
        for action in range(n_actions):
            legal = not mask.size or mask[row, action]
            q[row, action] = (outputs[row, action] + shift) * unit if legal else -np.inf


_combine_float32, _combine_float64 = FixedTypes(_combine), FixedTypes(_combine)


@FixedTypes
@lean
def _split(grad_q: ndarray, grad_outputs: ndarray) -> None:
    """Fill a dueling network's `grad_outputs` (rows, actions + 1) from `grad_q` (rows, actions)."""
    rows, n_actions = grad_q.shape
    for row in range(rows):
        total = 0.0
        for action in range(n_actions):
            total += grad_q[row, action]
        for action in range(n_actions):
            grad_outputs[row, action] = grad_q[row, action] - total / n_actions
        grad_outputs[row, n_actions] = total
