"""The Q-learning update, which the Python loop and the compiled loop both call."""

import numpy as np
from numba import njit

BY_VISITS = -1.0
TRACE_COLUMNS = 7


@njit(cache=True, inline="always")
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
    trace: np.ndarray,
    step: int,
) -> None:
    """`next_row` is negative after a termination. A negative `rate` stands for 1 / visits ** exponent."""
    visits[row, action] = count = visits[row, action] + 1
    # Double Q-learning's estimators take turns: one picks the next action, and the other values it.
    learner = judge = 0
    if q.shape[1] == 2:
        judge = int(count) & 1
        learner, count = 1 - judge, (count + judge) / 2
    next_value, best = 0.0, -np.inf
    if next_row >= 0:
        for candidate in range(q.shape[2]):
            better = next_mask[candidate] & (q[next_row, learner, candidate] > best)
            best = q[next_row, learner, candidate] if better else best
            next_value = q[next_row, judge, candidate] if better else next_value
    if rate < 0:
        rate = count**-exponent
    old = q[row, learner, action]
    q[row, learner, action] = new = (1 - rate) * old + rate * (reward + gamma * next_value)
    if step < len(trace):
        trace[step, 0], trace[step, 1], trace[step, 2], trace[step, 3] = row, action, reward, next_value
        trace[step, 4], trace[step, 5], trace[step, 6] = rate, old, new
