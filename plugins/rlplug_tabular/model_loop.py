"""The whole training loop, compiled, for an environment that has an exact model."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numba import njit, typeof, types

from rlplug import RlplugError, Training
from rlplug.kernels import STRATEGY, interpolate
from rlplug_tabular.rule import update

if TYPE_CHECKING:
    from rlplug_tabular.q_learning import TabularQ

_STRIDE = 1 << 18  # about ten milliseconds, so that Ctrl-C and the progress bar stay prompt


def learn_on_model(agent: "TabularQ", training: Training) -> None:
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
    episode = np.array([-1.0, 0.0, 0.0])  # its state, return and length
    ends, returns, lengths = np.empty((3, _STRIDE))
    while training.sync():
        steps = training.stride(_STRIDE)
        ended = _run(
            rule.kernel, rule.schedules, rule.options, rule.memory, rule.rng, agent.explorer.strategy().needs_counts,
            world, generator, training.time_limit or -1,
            table.q, table.visits, config.gamma, agent.rate_terms, config.exponent, agent.trace,
            agent.steps, steps, episode, ends, returns, lengths,
        )  # fmt: skip
        if ended < 0:
            raise RlplugError(
                f"The kernel of {type(agent.explorer.strategy()).__name__} chose an illegal action."
            )
        agent.explorer.step = agent.steps = agent.steps + steps
        training.record(steps, ends[:ended], returns[:ended], lengths[:ended])


_f8, _i8, _f8s, _i4s, _i8s = (
    types.float64,
    types.int64,
    types.float64[::1],
    types.int32[::1],
    types.int64[::1],
)
_grid = types.float64[:, ::1]
_WORLD = types.Tuple((_f8s, _i4s, _i8s, _f8s, _i4s, _f8s, types.boolean[:, ::1], _i8s))
# With the strategy declared as a function type, this one cached loop serves every plugin's kernel.
_SIGNATURE = _i8(
    types.FunctionType(STRATEGY), _grid, _f8s, _f8s, types.uint64[::1], types.boolean,
    _WORLD, typeof(np.random.default_rng()), _i8,
    types.float64[:, :, ::1], _grid, _f8, types.UniTuple(_f8, 4), _f8, _grid,
    _i8, _i8, _f8s, _f8s, _f8s, _f8s,
)  # fmt: skip


@njit(_SIGNATURE, cache=True, error_model="numpy")
def _run(
    strategy: Any, schedules: Any, options: Any, memory: Any, rng: Any, counts_wanted: bool,
    world: Any, generator: Any, time_limit: int,
    q: Any, visits: Any, gamma: float, rate_terms: Any, exponent: float, trace: Any,
    first_step: int, steps: int, episode: Any, ends: Any, returns: Any, lengths: Any,
) -> int:  # fmt: skip
    """Take `steps` steps. Returns how many episodes ended, or -1 if the strategy chose an illegal action."""
    start_totals, start_state, offsets, probability, next_state, rewards, masks, rows = world
    n_actions = masks.shape[1]
    values, counts, mask = np.zeros(n_actions), np.zeros(n_actions), np.ones(n_actions, np.bool_)
    masked = not masks.all()
    state, total, length, ended = int(episode[0]), episode[1], int(episode[2]), 0
    for step in range(first_step, first_step + steps):
        if state < 0:
            state = start_state[np.searchsorted(start_totals[:-1], generator.random(), side="right")]
        row = rows[state]
        for a in range(n_actions):
            values[a] = (q[row, 0, a] + q[row, -1, a]) / 2
            if masked:
                mask[a] = masks[state, a]
            if counts_wanted:
                counts[a] = visits[row, a]
        for i in range(len(options)):
            options[i] = interpolate(schedules[i, 0], schedules[i, 1], schedules[i, 2], schedules[i, 3], step)
        action = strategy(values, mask, counts, options, memory, rng)
        if not (0 <= action < n_actions and masks[state, action]):
            return -1

        draw, chance = generator.random(), 0.0
        outcome = offsets[state * n_actions + action]
        for passed in range(outcome, offsets[state * n_actions + action + 1] - 1):
            chance += probability[passed]
            outcome += chance <= draw
        state, reward = next_state[outcome], rewards[outcome]
        if masked and state >= 0:
            for a in range(n_actions):
                mask[a] = masks[state, a]
        rate = interpolate(rate_terms[0], rate_terms[1], rate_terms[2], rate_terms[3], step)
        next_row = rows[state] if state >= 0 else -1
        update(q, visits, row, action, reward, next_row, mask, gamma, rate, exponent, trace, step)

        total, length = total + reward, length + 1
        if state < 0 or length == time_limit:
            ends[ended], returns[ended], lengths[ended] = step + 1 - first_step, total, length
            state, total, length, ended = -1, 0.0, 0, ended + 1
            memory[:] = 0
    episode[0], episode[1], episode[2] = state, total, length
    return ended
