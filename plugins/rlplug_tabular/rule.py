"""The Q-learning update, which the Python loop and the compiled loop both call."""

import numpy as np
from numba import uint64

from rlplug.kernels import LEAN, njit

BY_VISITS = -1.0
SETTLING = 0.0
"""In place of an exponent, it stands for `settling_rate`."""
TRACE_COLUMNS = 7


@njit(inline="always", **LEAN)
def settling_rate(visits: float, left: float) -> float:
    """1 / √visits. Past 1,000 visits it falls to a plain average's rate as `left` goes from 1 to 0.

    A high rate carries values far, and only an average finds the worth of a rare prize.
    """
    rate = 1 / np.sqrt(visits)
    if left >= 1 or visits <= 1000:
        return rate
    return max(rate * max(left, 0.0) ** 4, 1 / (visits - 968))  # the two meet at 1,000 visits


@njit(inline="always", **LEAN)
def update(
    q: np.ndarray,
    visits: np.ndarray,
    row: int,
    action: int,
    reward: float,
    next_row: int,
    next_mask: np.ndarray,
    gamma: float,
    rate: float,
    exponent: float,
    left: float,
    sums: np.ndarray,
    trace: np.ndarray,
    step: int,
) -> None:
    """`q` is (rows, estimators, actions), `visits` (rows, actions), `next_mask` (actions,), `trace` (n, 7).

    `next_row` is negative after a termination. A negative `rate` stands for 1 / visits ** exponent.
    `left` is for `settling_rate`. `sums` (3,) adds up the updates, their squared errors and their old values.
    """
    visits[row, action] = count = visits[row, action] + 1
    # Double Q-learning's estimators take turns: one picks the next action, and the other values it.
    learner = judge = uint64(0)
    if q.shape[1] == 2:
        judge = uint64(int(count) & 1)
        learner, count = uint64(1) - judge, (count + judge) / 2
    next_value, best = 0.0, -np.inf
    if next_row >= 0:
        for candidate in range(q.shape[2]):
            score, value = q[uint64(next_row), learner, candidate], q[uint64(next_row), judge, candidate]
            score = score if next_mask[candidate] else -np.inf
            next_value = value if score > best else next_value
            best = score if score > best else best
    if rate < 0 and exponent == SETTLING:
        rate = settling_rate(count, left)
    elif rate < 0:
        rate = 1 / np.sqrt(count) if exponent == 0.5 else count**-exponent  # a root is much quicker
    old, target = q[row, learner, action], reward + gamma * next_value
    q[row, learner, action] = new = (1 - rate) * old + rate * target
    sums[0], sums[1], sums[2] = sums[0] + 1, sums[1] + (target - old) * (target - old), sums[2] + old
    if step < len(trace):
        trace[step, 0], trace[step, 1], trace[step, 2], trace[step, 3] = row, action, reward, next_value
        trace[step, 4], trace[step, 5], trace[step, 6] = rate, old, new
