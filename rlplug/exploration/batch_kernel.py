"""Calls a strategy's kernel for every row of a batch in one compiled loop."""

from functools import cache
from typing import Any

import numpy as np
from numba import types

from rlplug.contracts.exploration import KernelRule
from rlplug.kernels import LEAN, STRATEGY, FixedTypes, interpolate, njit


class BatchKernel:
    """Holds the memories and generators of these rules as rows of two arrays, of which the rules keep views."""

    def __init__(self, rules: list[KernelRule], n_actions: int) -> None:
        self.memory, self._rng = np.array([r.memory for r in rules]), np.array([r.rng for r in rules])
        for rule, memory, rng in zip(rules, self.memory, self._rng):
            rule.memory, rule.rng = memory, rng
        self._schedules, self._options = rules[0].schedules, rules[0].options
        self._all_legal, self._no_counts = np.ones((len(rules), n_actions), np.bool_), np.zeros(n_actions)
        self._kernel, self._loop = rules[0].kernel, FixedTypes(_compiled_loop())

    def __reduce__(self) -> Any:
        return type(None), ()  # a copy of the explorer has rules that are no views, so it makes its own

    def select(
        self, q: np.ndarray, mask: np.ndarray | None, env_index: np.ndarray, step: int
    ) -> tuple[np.ndarray, int]:
        """Return each row's action index, and how many rows come before the first illegal one. `q` is overwritten."""
        legal = self._all_legal if mask is None else np.array(mask, np.bool_, order="C").reshape(q.shape)
        rows, chosen = np.ascontiguousarray(env_index, np.int64), np.empty(len(q), np.int64)
        state = self._schedules, self._options, self.memory, self._rng
        return chosen, self._loop.call(self._kernel, q, legal, self._no_counts, *state, rows, step, chosen)


@cache
def _compiled_loop() -> Any:
    floats, grid, integers = types.float64[::1], types.float64[:, ::1], types.int64[::1]
    signature = types.int64(
        types.FunctionType(STRATEGY), grid, types.boolean[:, ::1], floats,
        grid, floats, grid, types.uint64[:, ::1], integers, types.int64, integers,
    )  # fmt: skip
    return njit(signature, **LEAN)(_select_rows)


def _select_rows(
    strategy: Any, q: Any, mask: Any, counts: Any,
    schedules: Any, options: Any, memory: Any, rng: Any, env_index: Any, step: int, chosen: Any,
) -> int:  # fmt: skip
    for row in range(len(chosen)):
        for place in range(len(options)):
            terms = schedules[place]
            options[place] = interpolate(terms[0], terms[1], terms[2], terms[3], step + row)
        own = env_index[row]
        index = chosen[row] = strategy(q[row], mask[row], counts, options, memory[own], rng[own])
        if not (0 <= index < q.shape[1] and mask[row, index]):
            return row
    return len(chosen)
