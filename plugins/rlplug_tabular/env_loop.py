"""Q-learning around `env.step`, with all of the agent's work for a step in one compiled call.

Handing numba its twenty arguments would take longer than that work. So the kernel is a generator, which is given
them once, and reads each step's outcome from an array.
"""

from functools import cache
from typing import Any

import numpy as np
from numba import types

from rlplug import Lookahead
from rlplug.kernels import LEAN, STRATEGY, njit
from rlplug_tabular.model_loop import CHOICE, LAYERS, LEARNER, TERMS, copy_row, is_zero, value_at
from rlplug_tabular.table import QTable, update

_arrive, _depart, _finish = Lookahead.KERNELS

ROW, PLAN_ROW, REWARD, EVENT, STEP, LAST_ROW, LAST_ACTION = range(7)
"""These are the places in `news`. The kernel keeps the last three current, and sets the event back to `GOES_ON`."""
GOES_ON, CHOOSES, PAUSES, TRUNCATED, TERMINATED = range(5)
"""These are the events. The kernel learns and then chooses for the first, only chooses for the second, and only
learns for the others, after which the agent's state is whole for a checkpoint."""


class Stepper:
    """This resumes the generator at each `step()`, and starts another whenever one of its arrays has moved."""

    def __init__(self, settings: tuple[Any, ...], explorer: Any, table: QTable) -> None:
        self._settings, self._explorer, self._table = settings, explorer, table
        n_actions = table.visits.shape[1]
        self._choice = np.zeros(n_actions), np.zeros(n_actions), np.ones(n_actions, np.bool_)
        self.news, self.next_mask = np.zeros(LAST_ACTION + 1), np.ones(n_actions, np.bool_)
        self.rows: dict[Any, tuple[int, int]] = {}
        """For each key that was met, these are its row in the table and that for planning ahead."""
        self.inputs = explorer.kernel_inputs([])
        self._sizes: tuple[int, int] | None = None
        self.step: Any = None

    def add(self, key: Any, obs: Any) -> tuple[int, int]:
        """Give an observation its rows."""
        table, plan, plan_row = self._table, None, 0
        if self.inputs.lookahead:
            ahead, trail, [plan_row], *more = self._explorer.kernel_inputs([obs]).lookahead
            plan = ahead, trail, *more
        self.rows[key] = table.row(key), int(plan_row)
        if self._sizes != (sizes := (len(table.q), len(plan[0]) if plan else 0)):
            self._sizes, inputs = sizes, self.inputs
            self.step = _compiled(plans=plan is not None)(
                *inputs.rule, self._choice, inputs.needs_counts, inputs.largest_reward, plan,
                table.q, table.visits, table.rewards, *self._settings, self.news, self.next_mask,
            ).__next__  # fmt: skip
        return self.rows[key]

    def latest_choice(self) -> tuple[int, np.ndarray]:
        """Return the row and the mask of the latest choice."""
        return int(self.news[LAST_ROW]), self._choice[2]


@cache
def _compiled(plans: bool) -> Any:
    """Return `_steps`, compiled with or without planning ahead."""
    f8, f8s, grid = types.float64, types.float64[::1], types.float64[:, ::1]
    signature = (
        types.FunctionType(STRATEGY), grid, f8s, f8s, types.uint64[::1],
        CHOICE, types.boolean, f8s, types.Tuple((LAYERS, grid, TERMS, f8)) if plans else types.none,
        *LEARNER, f8s, types.boolean[::1],
    )  # fmt: skip
    return njit(signature, **LEAN)(_steps)


def _steps(
    strategy: Any, schedules: Any, options: Any, memory: Any, rng: Any,
    choice: Any, counted: bool, largest: Any, plan: Any,
    q: Any, visits: Any, means: Any, skips_unvisited: bool, gamma: float, rate_terms: Any, exponent: float,
    settling: Any, sums: Any, trace: Any, news: Any, next_mask: Any,
) -> Any:  # fmt: skip
    """Learn from the event in `news`, and yield the next action, or -1 if there is none or it is illegal.

    The other arguments are as in the model's loop. The caller must keep all arrays alive.
    """
    values, counts, mask = choice
    while True:
        row, plan_row, event, step = int(news[ROW]), int(news[PLAN_ROW]), int(news[EVENT]), int(news[STEP])
        if event != CHOOSES:
            reward, last_row, action = news[REWARD], int(news[LAST_ROW]), int(news[LAST_ACTION])
            skipped = event == TRUNCATED and skips_unvisited and is_zero(visits, row)
            next_row = -1 if event == TERMINATED else last_row if skipped else row
            rate, left = value_at(rate_terms, step), (settling[0] - step) * settling[1]
            legal = mask if skipped else next_mask
            update(
                q, visits, means, last_row, action, reward, next_row, legal,
                gamma, rate, exponent, left, sums, trace, step,
            )  # fmt: skip
            step += 1
            if len(largest) and abs(reward) > largest[0]:
                largest[0] = abs(reward)
        action = -1
        if event >= TRUNCATED:
            if plan is not None:
                _finish(plan[0], plan[1], event == TERMINATED, plan_row, value_at(plan[2], step), plan[3])
            memory[:] = 0
        elif event != PAUSES:
            per_unit = 1 / largest[0] if len(largest) and largest[0] else 1.0
            for a in range(len(values)):
                values[a] = (
                    (q[row, 0, a] + q[row, 1, a]) / 2 if q.shape[1] == 2 else q[row, 0, a]
                ) * per_unit
                mask[a] = next_mask[a]
            if plan is not None:
                _arrive(plan[0], plan[1], plan_row, values, mask, value_at(plan[2], step), plan[3])
            if counted:
                copy_row(visits, row, counts)
            for i in range(len(options)):
                options[i] = value_at(schedules[i], step)
            action = strategy(values, mask, counts, options, memory, rng)
            if not (0 <= action < len(mask) and mask[action]):
                action = -1
            elif plan is not None:
                _depart(plan[0], plan[1], plan_row, np.int64(action))
            news[LAST_ROW], news[LAST_ACTION] = row, action
        news[EVENT], news[STEP] = GOES_ON, step
        yield action
