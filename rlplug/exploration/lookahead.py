"""Learns what each action is worth in future bonuses, which draws a strategy to what is unknown far ahead.

With Q for the rewards and B for the bonuses, a strategy sees Q + weight * B. After each step,

    B(s, a) moves towards bonus + discount * B(s', the best action there by Q + weight * B),

and at an episode's end that is done again from the last step to the first, so that news reaches the start at once.
B is a table of its own, so the agent's Q-values stay those of the true reward.

In the kernels, `table` is (rows, 3, actions), `q` and `mask` are (actions,), and `trail` is (steps + 1, 3).
Its first line has its length and `_STAYING`, and the others have the row, action and bonus of each recent step.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from rlplug.contracts.exploration import count_bonus
from rlplug.contracts.task import Task
from rlplug.exploration.visit_counts import VisitCounts
from rlplug.kernels import LEAN, FixedTypes, lean, njit

UNTRIED = 10_000.0
"""B of an action that was never tried: enough to outweigh a small sure reward from a hundred steps away."""
_VISITS, _AHEAD, _LATEST_Q = range(3)
_TRAIL_STEPS, _MOST_DISCOUNT, _LEAST_RATE = 256, 0.99, 0.3
_STAYING = 0.5
"""A further discount for idling: a step that stays in its cell, although another action is worth as much.

Without it, idling collects a hundred steps' bonuses, and outbids every action that ends the episode.
"""
_count_bonus = lean(count_bonus)


@lean
def _ahead(table: ndarray, row: int, action: int) -> float:
    return table[row, _AHEAD, action] if table[row, _VISITS, action] else UNTRIED


@lean
def _is_best(table: ndarray, row: int, action: int) -> bool:
    """Say whether the action's latest Q-value is above that of every other."""
    as_good = 0
    for other in range(table.shape[2]):
        as_good += table[row, _LATEST_Q, other] >= table[row, _LATEST_Q, action]
    return as_good == 1


@njit(**LEAN)
def _back_up(
    table: ndarray, trail: ndarray, first: int, next_row: int, weight: float, discount: float
) -> None:
    """Update the trail's steps from the last, which led to `next_row` or with -1 to the end, back to `first`."""
    for step in range(int(trail[0, 0]), first - 1, -1):
        row, action, bonus = int(trail[step, 0]), int(trail[step, 1]), trail[step, 2]
        best, later = -np.inf, 0.0
        for candidate in range(table.shape[2] if next_row >= 0 else 0):
            ahead = _ahead(table, next_row, candidate)
            score = table[next_row, _LATEST_Q, candidate] + weight * ahead
            if score > best:
                best, later = score, ahead
        if next_row == row and not _is_best(table, row, action):
            later *= trail[0, 1]
        # B falls as the agent learns, so old targets are soon forgotten.
        rate = max(20 / (19 + table[row, _VISITS, action]), _LEAST_RATE)
        table[row, _AHEAD, action] += rate * (bonus + discount * later - table[row, _AHEAD, action])
        next_row = row


@lean
def _arrive(
    table: ndarray, trail: ndarray, row: int, q: ndarray, mask: ndarray, weight: float, discount: float
) -> None:
    """Learn that the latest step led to `row`, and add the weighted B to `q`."""
    for action in range(len(q)):
        table[row, _LATEST_Q, action] = q[action] if mask[action] else -np.inf
    length = int(trail[0, 0])
    if length:
        is_full = length == len(trail) - 1
        _back_up(table, trail, 1 if is_full else length, row, weight, discount)
        trail[0, 0] = 0 if is_full else length
    for action in range(len(q)):
        q[action] += weight * _ahead(table, row, action)


@lean
def _depart(table: ndarray, trail: ndarray, row: int, action: int) -> None:
    """Count the action that was chosen after `_arrive`, and note its bonus."""
    table[row, _VISITS, action] += 1
    trail[0, 0] = step = int(trail[0, 0]) + 1
    trail[step, 0], trail[step, 1], trail[step, 2] = row, action, _count_bonus(table[row, _VISITS, action])


@lean
def _finish(
    table: ndarray, trail: ndarray, terminated: bool, next_row: int, weight: float, discount: float
) -> None:
    """End the episode. After a truncation, `next_row` is where it stood, or -1 if that has no row."""
    last, visits = int(trail[0, 0]), 0.0
    for action in range(table.shape[2] if next_row >= 0 and not terminated else 0):
        visits += table[next_row, _VISITS, action]
    if last and not (visits or terminated):
        # A cell that only ever comes as time runs out cannot be explored, so its lure must fade.
        tries = table[int(trail[last, 0]), _VISITS, int(trail[last, 1])]
        trail[last, 2] += discount * UNTRIED * 0.9**tries
    _back_up(table, trail, 1, next_row if visits else -1, weight, discount)
    trail[0, 0] = 0


_arrive_typed, _depart_typed, _finish_typed = map(FixedTypes, (_arrive, _depart, _finish))


class Lookahead:
    """The table of B, and a trail for each parallel environment. It is provisional, as kernels are."""

    KERNELS = _arrive, _depart, _finish
    """What a compiled loop calls in place of the methods of those names."""

    def __init__(self, task: Task, *, seeks_novelty: bool) -> None:
        self._staying = _STAYING if seeks_novelty else 1.0  # a strategy's own bonus may be paid for staying
        self.counts = VisitCounts(task, layers=3)
        self.discount = float(min(task.gamma, _MOST_DISCOUNT))
        self._trails: list[ndarray] = []
        self._unconfirmed: set[int] = set()

    def trail(self, env_index: int) -> ndarray:
        while len(self._trails) <= env_index:
            self._trails.append(np.zeros((_TRAIL_STEPS + 1, 3)))
            self._trails[-1][0, 1] = self._staying
        return self._trails[env_index]

    def values(self, row: int | None) -> ndarray | float:
        """Return B for each action in a row of `counts`."""
        if row is None:
            return UNTRIED
        return np.where(self.counts.array[row, _VISITS] > 0, self.counts.array[row, _AHEAD], UNTRIED)

    def renumber(self, moved: ndarray) -> None:
        """Follow the rows of `counts` to where `make_room` moved them."""
        for steps in map(_steps_of, self._trails):
            steps[:, 0] = moved[steps[:, 0].astype(np.intp)]

    def arrive(self, env_index: int, row: int, q: ndarray, mask: ndarray, weight: float) -> None:
        if env_index in self._unconfirmed:  # an action that was chosen and never observed led nowhere
            self._trails[env_index][0, 0] -= 1
            self._unconfirmed.discard(env_index)
        _arrive_typed.call(self.counts.array, self.trail(env_index), row, q, mask, weight, self.discount)

    def depart(self, env_index: int, row: int, action: int) -> None:
        _depart_typed.call(self.counts.array, self._trails[env_index], row, action)
        self._unconfirmed.add(env_index)

    def confirm(self, env_index: int) -> bool:
        """Note that the environment's latest choice was played. False if there was none."""
        was_chosen = env_index in self._unconfirmed
        self._unconfirmed.discard(env_index)
        return was_chosen

    def latest_visits(self, env_index: int) -> int:
        """Return how often the environment's latest action was taken in its cell."""
        row, action, _ = _steps_of(self._trails[env_index])[-1]
        return int(self.counts.array[int(row), _VISITS, int(action)])

    def pay(self, env_index: int, bonus: float) -> None:
        """Replace the bonus of the environment's latest step."""
        _steps_of(self._trails[env_index])[-1, 2] = bonus

    def finish(self, env_index: int, terminated: bool, next_obs: Any, weight: float) -> None:
        row = None if terminated else self.counts.find(next_obs)
        trail, next_row = self.trail(env_index), -1 if row is None else row
        _finish_typed.call(self.counts.array, trail, bool(terminated), next_row, weight, self.discount)

    def state_dict(self) -> dict[str, Any]:
        return {"trails": [_steps_of(trail).copy() for trail in self._trails]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Load `counts` first."""
        self._trails, self._unconfirmed = [], set()
        for env_index, steps in enumerate(state.get("trails", [])):
            # Kernels do not check their indices.
            if not ((steps[:, :2] >= 0) & (steps[:, :2] < self.counts.array.shape[::2])).all():
                raise ValueError("a stored step of the lookahead is outside its table")
            trail = self.trail(env_index)
            trail[0, 0], trail[1 : len(steps) + 1] = len(steps), steps


def _steps_of(trail: ndarray) -> ndarray:
    return trail[1 : int(trail[0, 0]) + 1]
