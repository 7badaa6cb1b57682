"""The Q table, which has rows only for the states that were seen, and the kernel that updates it."""

import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import uint64

from rlplug.kernels import LEAN, njit

BY_VISITS = -1.0
"""In place of a learning rate, this says that the rate falls with the visit count."""
SETTLING = 0.0
"""In place of an exponent, this stands for `settling_rate`."""
TRACE_COLUMNS = 7
COUNT, SQUARED_ERRORS, VALUES, ERRORS, FIRST_TRIES, TERMINATIONS = range(6)
"""These are the places in the `sums` that `update` adds to."""
_MOST_MOVED_VISITS = 10  # so that values which were learned for other cells are soon forgotten
_LEAST_GROWTH = 256  # values
WIDE = 256  # with more actions than this, most of a row is never tried


class QTable:
    """The Q-values and visit counts of the states that were seen.

    `q` is indexed by row, estimator and action, since double Q-learning has two estimators. `rewards` has the mean
    reward and its count in place of the estimators, or nothing there if means are not kept.
    """

    def __init__(
        self, n_actions: int, estimators: int, keeps_means: bool, initial: Callable[[Any], Any]
    ) -> None:
        self.rows: dict[Any, int] = {}
        self.q = np.zeros((0, estimators, n_actions))
        self.visits = np.zeros((0, n_actions))
        self.rewards = np.zeros((0, 2 * keeps_means, n_actions))
        self._initial = initial

    def row(self, key: Any) -> int:
        """Return the row of `key`, which is added if it is new."""
        row = self.rows.get(key)
        if row is None:
            row = self.rows[key] = len(self.rows)
            if row == len(self.q):
                self._grow(row + max(row // 8, _LEAST_GROWTH // self.q.shape[2], 1))
            self.q[row] = self._initial(key)
        return row

    def _grow(self, rows: int) -> None:
        for name in ("q", "visits", "rewards"):
            shape = (rows, *getattr(self, name).shape[1:])
            # Growing in place means that a large table is never held twice. It is safe only while nothing else
            # refers to the array. NumPy's own check of that refuses every attribute on Python 3.14.
            if sys.getrefcount(getattr(self, name)) == 2:  # the attribute and the argument
                getattr(self, name).resize(shape, refcheck=False)
            else:
                larger = np.zeros(shape)
                larger[: len(getattr(self, name))] = getattr(self, name)
                setattr(self, name, larger)

    def values(self, key: Any) -> np.ndarray:
        """Return the Q-values of `key` in a new array, without adding a row."""
        row = self.rows.get(key)
        if row is None:
            return np.zeros(self.q.shape[2]) + self._initial(key)
        return (self.q[row, 0] + self.q[row, -1]) / 2

    def visited(self) -> tuple[list[Any], list[int]]:
        """Return the keys that were updated, in sorted order, and their rows."""
        visits = self.visits.sum(axis=1).tolist()
        keys = sorted(key for key, row in self.rows.items() if visits[row])
        return keys, [self.rows[key] for key in keys]

    def rekey(self, moves: list[tuple[Any, Any]]) -> np.ndarray:
        """Start anew with other keys. `moves` has the old and the new key of each of a sample of observations.

        A new value is the mean of those that its samples had. Return a new row for each old one.
        """
        old_rows, old_q, old_visits = self.rows, self.q, self.visits
        self.rows, self.q, self.visits = {}, old_q[:0].copy(), old_visits[:0].copy()
        self.rewards = self.rewards[:0].copy()
        moved = np.zeros(len(old_rows), np.int64)
        for (old_key, key), count in Counter(moves).most_common()[::-1]:
            if (old := old_rows.get(old_key)) is not None:
                row = moved[old] = self.row(key)
                weights = count * (old_visits[old] > 0)
                self.visits[row] += weights
                self.q[row] += (old_q[old] - self.q[row]) * (weights / np.maximum(self.visits[row], 1))
        # Beside learned values, an initial one would be off by as much as the rewards are from zero.
        tried = self.visits[:, None] > 0
        usual = (self.q * tried).sum(axis=2, keepdims=True) / np.maximum(tried.sum(axis=2, keepdims=True), 1)
        np.copyto(self.q, usual, where=~tried & tried.any(axis=2, keepdims=True))
        np.minimum(self.visits, _MOST_MOVED_VISITS, out=self.visits)
        return moved

    def extrapolate(self, sums: np.ndarray, gamma: float) -> None:
        """Move all learned values at once to where their mean error would take them, if no episode can end.

        There an error that all values share fades by only 1 - gamma in each sweep, and meanwhile the actions that
        were tried most seem best. With new actions or a termination among the updates, it is not shared.
        """
        count, mean = sums[COUNT], sums[ERRORS] / sums[COUNT]
        is_clear = count * mean**2 > 9 * (sums[SQUARED_ERRORS] / count - mean**2)  # three standard errors
        if is_clear and gamma < 1 and not (sums[FIRST_TRIES] or sums[TERMINATIONS]):
            np.add(self.q, mean / (1 - gamma), out=self.q, where=self.visits[:, None] > 0)

    def state_dict(self) -> dict[str, Any]:
        """Return the visited rows or, of a wide table, only the values that have left their initial value."""
        keys, rows = self.visited()
        state: dict[str, Any] = {"keys": np.array(keys, np.int64)}
        if self.q.shape[2] <= WIDE:
            return state | {"q": self.q[rows], "visits": self.visits[rows], "rewards": self.rewards[rows]}
        changed = [
            np.flatnonzero((self.visits[row] > 0) | (self.q[row] != self._initial(key)).any(axis=0))
            for key, row in zip(keys, rows)
        ]
        stored_rows = np.repeat(np.arange(len(rows)), [len(actions) for actions in changed])
        actions = np.concatenate([np.zeros(0, np.int64), *changed])
        live = np.array(rows, np.int64)[stored_rows]
        indices = {"row": stored_rows, "action": actions}
        state["rewards"] = self.rewards[live, :, actions]
        return state | {"cells": indices, "q": self.q[live, :, actions], "visits": self.visits[live, actions]}

    def load_state_dict(self, state: dict[str, Any], keys: list[Any]) -> None:
        self.rows = {key: row for row, key in enumerate(keys)}
        # Kernels do not check their indices, so the shapes are forced here.
        self.q = np.zeros((len(keys), *self.q.shape[1:]))
        self.visits = np.zeros((len(keys), self.visits.shape[1]))
        self.rewards = np.zeros((len(keys), *self.rewards.shape[1:]))
        if "cells" not in state:
            self.rewards[:] = state.get("rewards", 0)
            self.q[:] = np.reshape(state["q"], self.q.shape)
            self.visits[:] = np.reshape(state["visits"], self.visits.shape)
            return
        for row, key in enumerate(keys):
            self.q[row] = self._initial(key)
        rows, actions = state["cells"]["row"], state["cells"]["action"]
        self.q[rows, :, actions], self.visits[rows, actions] = state["q"], state["visits"]
        self.rewards[rows, :, actions] = state.get("rewards", 0)


@njit(inline="always", **LEAN)
def settling_rate(visits: float, left: float) -> float:
    """Return 1 / √visits, which past 1,000 visits falls to a plain average's rate as `left` goes from 1 to 0.

    A high rate carries values far, and only an average finds the true value of a rare reward.
    """
    rate = 1 / np.sqrt(visits)
    if left >= 1 or visits <= 1000:
        return rate
    return max(rate * max(left, 0.0) ** 4, 1 / (visits - 968))  # the two meet at 1,000 visits


@njit(inline="always", **LEAN)
def update(
    q: np.ndarray,
    visits: np.ndarray,
    rewards: np.ndarray,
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
    """Make one Q-learning update, for the Python loop and the compiled loop alike.

    The first three are a `QTable`'s arrays, `next_mask` is (actions,), and `trace` is (n, 7).
    `next_row` is negative after a termination. A negative `rate` stands for 1 / visits ** exponent.
    `left` is for `settling_rate`. `sums` (6,) has the places that are named above.
    """
    visits[row, action] = count = visits[row, action] + 1
    surprise = 0.0
    if rewards.shape[1]:  # the n-th reward has the weight n, so that a mean which has moved is followed
        rewards[row, 1, action] = paid = rewards[row, 1, action] + 1
        rewards[row, 0, action] += (reward - rewards[row, 0, action]) * (2 / (paid + 1))
        surprise, reward = reward - rewards[row, 0, action], rewards[row, 0, action]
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
    sums[COUNT] += 1
    sums[SQUARED_ERRORS] += (target + surprise - old) * (target + surprise - old)
    sums[VALUES] += old
    sums[ERRORS] += target - old
    sums[FIRST_TRIES] += count == 1
    sums[TERMINATIONS] += next_row < 0
    if step < len(trace):
        trace[step, 0], trace[step, 1], trace[step, 2], trace[step, 3] = row, action, reward, next_value
        trace[step, 4], trace[step, 5], trace[step, 6] = rate, old, new
