"""The head's kernel in NumPy, which an export can follow."""

import numpy as np
from numpy import ndarray


def traced_q(outputs: ndarray, n_actions: int, unit: float) -> ndarray:
    """The Q-values (rows, actions) float32 for a network's `outputs`. One more output than actions is a value."""
    q = outputs[:, :n_actions]
    if outputs.shape[1] > n_actions:
        q = q + (outputs[:, n_actions:] - q.mean(axis=1, keepdims=True))
    return q * np.float32(unit)
