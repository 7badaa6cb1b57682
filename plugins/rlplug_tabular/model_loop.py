"""The whole training loop, compiled, for an environment that has an exact model."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numba import njit, typeof, types, uint64

from rlplug import RlplugError, Training
from rlplug.kernels import LEAN, STRATEGY, interpolate
from rlplug_tabular.rule import update
from rlplug_tabular.table import QTable

_STRIDE = 1 << 18  # about ten milliseconds, so that Ctrl-C and the progress bar stay prompt


class Learner(Protocol):
    """What the loop reads and advances of a tabular agent."""

    config: Any
    explorer: Any
    table: QTable
    key: Callable[[Any], Any]
    rate_terms: Any
    trace: np.ndarray
    steps: int


def learn_on_model(agent: Learner, training: Training) -> None:
    model, rule = training.model, agent.explorer.rule
    assert model is not None and rule is not None
    table, config = agent.table, agent.config
    rows = np.array([table.row(agent.key(model.observation(state))) for state in range(model.n_states)])
    masks = np.ones((model.n_states, model.n_actions), np.bool_) if model.mask is None else model.mask
    # The environment's own generator, drawn from as its `step` would, gives the very same episodes.
    generator = training.envs()[0].np_random
    world = (
        np.cumsum(model.start_probability), model.start_state, model.offsets, model.probability,
        model.next_state, model.reward, masks, rows,
    )  # fmt: skip
    choice = np.zeros(model.n_actions), np.zeros(model.n_actions), np.ones(model.n_actions, np.bool_)
    episode = np.array([-1.0, 0.0, 0.0])  # its state, return and length
    ends, returns, lengths = np.empty((3, _STRIDE))
    while training.sync():
        steps = training.stride(_STRIDE)
        ended = _run(
            rule.kernel, rule.schedules, rule.options, rule.memory, rule.rng,
            choice, model.mask is not None, agent.explorer.strategy().needs_counts,
            world, generator, training.time_limit or -1,
            table.q, table.visits, config.gamma, agent.rate_terms, config.exponent, agent.trace,
            agent.steps, steps, episode, ends, returns, lengths,
        )  # fmt: skip
        if ended < 0:
            raise RlplugError(
                f"The kernel of {type(agent.explorer.strategy()).__name__} chose an illegal action."
            )
        agent.explorer.step = agent.steps = agent.steps + steps
        training.record(steps, ends[:ended], returns[:ended], lengths[:ended], episode[1])


@njit(inline="always", **LEAN)
def _copy_row(table: Any, row: int, out: Any) -> None:
    """Copy a row of `table` (rows, columns) into `out` (columns,)."""
    for column in range(len(out)):
        out[column] = table[uint64(row), column]


@njit(inline="always", **LEAN)
def _first_above(totals: Any, draw: float) -> int:
    """The index of the first of the rising `totals` (n,) that is above `draw`."""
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
_CHOICE = types.Tuple((_f8s, _f8s, types.boolean[::1]))
_WORLD = types.Tuple((_f8s, _i4s, _i8s, _f8s, _i4s, _f8s, types.boolean[:, ::1], _i8s))
# With the strategy declared as a function type, this one cached loop serves every plugin's kernel.
_SIGNATURE = _i8(
    types.FunctionType(STRATEGY), _grid, _f8s, _f8s, types.uint64[::1], _CHOICE, types.boolean, types.boolean,
    _WORLD, typeof(np.random.default_rng()), _i8,
    types.float64[:, :, ::1], _grid, _f8, types.UniTuple(_f8, 4), _f8, _grid,
    _i8, _i8, _f8s, _f8s, _f8s, _f8s,
)  # fmt: skip


@njit(_SIGNATURE, **LEAN)
def _run(
    strategy: Any, schedules: Any, options: Any, memory: Any, rng: Any, choice: Any, masked: bool, counted: bool,
    world: Any, generator: Any, time_limit: int,
    q: Any, visits: Any, gamma: float, rate_terms: Any, exponent: float, trace: Any,
    first_step: int, steps: int, episode: Any, ends: Any, returns: Any, lengths: Any,
) -> int:  # fmt: skip
    """Take `steps` steps. Returns how many episodes ended, or -1 if the strategy chose an illegal action.

    `schedules` is (options, 4), `choice` three arrays of (actions,), and `world` the model's arrays with its
    masks (states, actions) and table rows (states,). `ends`, `returns` and `lengths` are (steps,) or longer.
    The table's arrays are as `update` takes them.
    """
    start_totals, start_state, offsets, probability, next_state, rewards, masks, rows = world
    values, counts, mask = choice
    # Indices are unsigned, or numba would test each of them for being negative.
    n_actions, double = uint64(masks.shape[1]), q.shape[1] == 2
    state, total, length, ended = int(episode[0]), episode[1], int(episode[2]), 0
    last_change = first_step  # after it, the strategy's options stay as they are
    for i in range(len(options)):
        last_change = max(last_change, int(schedules[i, 2]))
    for step in range(first_step, first_step + steps):
        if state < 0:
            state = start_state[_first_above(start_totals, generator.random())]
            _copy_row(masks, state, mask)
        row = uint64(rows[uint64(state)])
        for a in range(n_actions):
            values[a] = (q[row, 0, a] + q[row, 1, a]) / 2 if double else q[row, 0, a]
        if counted:
            _copy_row(visits, row, counts)
        if step <= last_change:
            for i in range(len(options)):
                terms = schedules[i]
                options[i] = interpolate(terms[0], terms[1], terms[2], terms[3], step)
        action = uint64(strategy(values, mask, counts, options, memory, rng))
        if action >= n_actions or not mask[action]:
            return -1

        draw, chance, pair = generator.random(), 0.0, uint64(state) * n_actions + action
        outcome = uint64(offsets[pair])
        for passed in range(outcome, uint64(offsets[pair + uint64(1)] - 1)):
            chance += probability[passed]
            outcome += uint64(chance <= draw)
        state, reward, next_row = next_state[outcome], rewards[outcome], -1
        if state >= 0:
            next_row = rows[uint64(state)]
            if masked:
                _copy_row(masks, state, mask)
        rate = interpolate(rate_terms[0], rate_terms[1], rate_terms[2], rate_terms[3], step)
        update(q, visits, row, action, reward, next_row, mask, gamma, rate, exponent, trace, step)

        total, length = total + reward, length + 1
        if state < 0 or length == time_limit:
            ends[ended], returns[ended], lengths[ended] = step + 1 - first_step, total, length
            state, total, length, ended = -1, 0.0, 0, ended + 1
            memory[:] = 0
    episode[0], episode[1], episode[2] = state, total, length
    return ended
