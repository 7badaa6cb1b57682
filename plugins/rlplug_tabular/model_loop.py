"""Q-learning's whole training loop as one kernel, for an environment that has an exact model."""

from functools import cache
from typing import Any

import numpy as np
from numba import typeof, types, uint64

from rlplug import Lookahead
from rlplug.kernels import LEAN, STRATEGY, interpolate, njit
from rlplug_tabular.table import update

_arrive, _depart, _finish = Lookahead.KERNELS


@njit(inline="always", **LEAN)
def copy_row(table: Any, row: int, out: Any) -> None:
    """Copy a row of `table` (rows, columns) into `out` (columns,)."""
    for column in range(len(out)):
        out[column] = table[uint64(row), column]


@njit(inline="always", **LEAN)
def is_zero(counts: Any, row: int) -> bool:
    """Return whether a row of `counts` (rows, columns) adds up to 0."""
    total = 0.0
    for column in range(counts.shape[1]):
        total += counts[uint64(row), column]
    return total == 0


@njit(inline="always", **LEAN)
def value_at(terms: Any, step: int) -> float:
    """Return the value of a schedule with these four `terms`."""
    return interpolate(terms[0], terms[1], terms[2], terms[3], step)


@njit(inline="always", **LEAN)
def _first_above(totals: Any, draw: float) -> int:
    """Return the index of the first of the rising `totals` (n,) that is above `draw`."""
    low, size = 0, len(totals)
    while size > 1:
        half = size // 2
        low, size = low + half * (totals[low + half - 1] <= draw), size - half
    return low


_f8, _i8, _f8s, _i4s, _i8s = (
    types.float64,
    types.int64,
    types.float64[::1],
    types.int32[::1],
    types.int64[::1],
)
_grid = types.float64[:, ::1]
CHOICE = types.Tuple((_f8s, _f8s, types.boolean[::1]))
_MODEL = types.Tuple((_f8s, _i4s, _i8s, _f8s, _i4s, _f8s, types.boolean[:, ::1], _i8s))
TERMS, LAYERS = types.UniTuple(_f8, 4), types.float64[:, :, ::1]
LEARNER = LAYERS, _grid, LAYERS, types.boolean, _f8, TERMS, _f8, types.Tuple((_i8, _f8)), _f8s, _grid
"""These are the types of the table's arrays and of the agent's settings."""
_PLAN = types.Tuple((LAYERS, _grid, _i8s, TERMS, _f8))


@cache
def compiled_loop(plans: bool) -> Any:
    """Return `_run`, compiled with or without planning ahead, so that only a strategy that plans pays for it."""
    # With the strategy declared as a function type, one cached loop serves every plugin's kernel.
    signature = _i8(
        types.FunctionType(STRATEGY), _grid, _f8s, _f8s, types.uint64[::1],
        CHOICE, types.boolean, types.boolean, _f8s, _PLAN if plans else types.none,
        _MODEL, typeof(np.random.default_rng()), _i8,
        *LEARNER,
        _i8, _i8, _f8s, _f8s, _f8s, _f8s, _i4s,
    )  # fmt: skip
    return njit(signature, **LEAN)(_run)


def _run(
    strategy: Any, schedules: Any, options: Any, memory: Any, rng: Any,
    choice: Any, masked: bool, counted: bool, largest: Any, plan: Any,
    model: Any, generator: Any, time_limit: int,
    q: Any, visits: Any, means: Any, skips_unvisited: bool, gamma: float, rate_terms: Any, exponent: float,
    settling: Any, sums: Any, trace: Any,
    first_step: int, steps: int, episode: Any, ends: Any, returns: Any, lengths: Any, actions: Any,
) -> int:  # fmt: skip
    """Take `steps` steps, and return how many episodes ended, or -1 if the strategy chose an illegal action.

    `schedules` is (options, 4), `choice` three arrays of (actions,), and `model` the model's arrays with its
    masks (states, actions) and table rows (states,). The last four arrays are (steps,) or longer.
    `largest` holds the largest reward so far if the strategy sees Q in that unit, and is otherwise empty.
    `plan` is None, or a `Lookahead`'s table and trail, its rows (states,), the weight's terms and the discount.
    The table's arrays are as `update` takes them.
    """
    start_totals, start_state, offsets, probability, next_state, rewards, masks, rows = model
    values, counts, mask = choice
    # Indices are unsigned, or numba would test each of them for being negative.
    n_actions, double = uint64(masks.shape[1]), q.shape[1] == 2
    state, total, length, ended = int(episode[0]), episode[1], int(episode[2]), 0
    before, per_unit = state, 1 / largest[0] if len(largest) and largest[0] else 1.0
    last_change = first_step  # after it, the strategy's options stay as they are
    for i in range(len(options)):
        last_change = max(last_change, int(schedules[i, 2]))
    for step in range(first_step, first_step + steps):
        if state < 0:
            state = start_state[_first_above(start_totals, generator.random())]
            copy_row(masks, state, mask)
        row = uint64(rows[uint64(state)])
        for a in range(n_actions):
            values[a] = ((q[row, 0, a] + q[row, 1, a]) / 2 if double else q[row, 0, a]) * per_unit
        if plan is not None:
            ahead, trail, count_rows, weight, discount = plan
            _arrive(ahead, trail, count_rows[state], values, mask, value_at(weight, step), discount)
        if counted:
            copy_row(visits, row, counts)
        if step <= last_change:
            for i in range(len(options)):
                options[i] = value_at(schedules[i], step)
        action = uint64(strategy(values, mask, counts, options, memory, rng))
        if action >= n_actions or not mask[action]:
            return -1
        before, actions[uint64(step - first_step)] = state, action
        if plan is not None:
            _depart(ahead, trail, count_rows[state], np.int64(action))

        draw, chance, pair = generator.random(), 0.0, uint64(state) * n_actions + action
        outcome = uint64(offsets[pair])
        for passed in range(outcome, uint64(offsets[pair + uint64(1)] - 1)):
            chance += probability[passed]
            outcome += uint64(chance <= draw)
        state, reward, next_row = next_state[outcome], rewards[outcome], -1
        if state >= 0:
            skipped = length + 1 == time_limit and skips_unvisited and is_zero(visits, rows[uint64(state)])
            valued = before if skipped else state
            next_row = rows[uint64(valued)]
            if masked:
                copy_row(masks, valued, mask)
        rate, left = value_at(rate_terms, step), (settling[0] - step) * settling[1]
        update(
            q, visits, means, row, action, reward, next_row, mask,
            gamma, rate, exponent, left, sums, trace, step,
        )  # fmt: skip
        if len(largest) and abs(reward) > largest[0]:
            largest[0], per_unit = abs(reward), 1 / abs(reward)

        total, length = total + reward, length + 1
        if state < 0 or length == time_limit:
            if plan is not None:
                _finish(
                    ahead,
                    trail,
                    state < 0,
                    np.int64(count_rows[state]),
                    value_at(weight, step + 1),
                    discount,
                )
            ends[ended], returns[ended], lengths[ended] = step + 1 - first_step, total, length
            state, total, length, ended = -1, 0.0, 0, ended + 1
            memory[:] = 0
    episode[0], episode[1], episode[2], episode[3] = state, total, length, before
    return ended
