"""The learning curve: episodes pooled into a bounded number of rows."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlplug.diagnostics.returns import Returns, TrainingReturns
from rlplug.runs.checkpoint import Checkpoint
from rlplug.training.metric_logger import MetricLogger

ROWS = 500
_STEPS_TO_SEEM_ENDLESS = 10_000
_EARLY, _LATE, _LEAST_EPISODES = 0.02, 0.1, 10  # shares of the steps, and what each part holds in any case
COLUMNS = ("step", "episodes", "mean_return", "mean_length", "eval_return", "seconds", "reward_per_step")

Row = dict[str, Any]


@dataclass
class _Pool:
    """One row in the making."""

    step: int = 0
    episodes: int = 0
    returns: float = 0.0
    lengths: int = 0
    eval_return: float | None = None
    seconds: float = 0.0
    reward_per_step: float | None = None
    squares: float = 0.0
    """The sum of the returns' squares."""

    def row(self) -> Row:
        return {
            "step": self.step,
            "episodes": self.episodes,
            "mean_return": self.returns / self.episodes if self.episodes else None,
            "mean_length": self.lengths / self.episodes if self.episodes else None,
            "eval_return": self.eval_return,
            "seconds": round(self.seconds, 4),
            "reward_per_step": self.returns / self.lengths if self.episodes else self.reward_per_step,
        }


class Curve:
    """Each row pools the episodes that ended within one stretch of the budget.

    For as long as no episode has ended, each stretch has a row with its reward per step instead.
    """

    def __init__(self, budget: int) -> None:
        self._width = max(1, -(-budget // ROWS))
        self._pools: dict[int, _Pool] = {}
        self._lowest, self._highest = math.inf, -math.inf
        self._evaluations: list[_Pool] = []
        self.logger = MetricLogger(self._width, COLUMNS)
        self.actions = MetricLogger(self._width, COLUMNS)
        """The use of actions. It makes no rows of its own, so each row has what has come since the one before."""
        self._unfinished: list[_Pool] = []
        self._unfinished_until: tuple[int, float] | None = None
        self._began = time.perf_counter()

    @classmethod
    def of(cls, checkpoint: Checkpoint, budget: int | None = None) -> "Curve":
        """Rows are pooled anew, so a run that is extended to a larger `budget` has no more of them."""
        curve, state = cls(budget or checkpoint.task["steps"]), checkpoint.session.curve
        pools = state["episodes"].reshape(-1, 5)
        # Of a run that was stored without them, the rows' means are all that is known of the spread.
        means = pools[:, 2] / pools[:, 1]
        squares = state.get("squares", pools[:, 1] * means**2)
        curve._widen(state.get("extremes", means))
        for (step, episodes, returns, lengths, seconds), square in zip(pools.tolist(), squares.tolist()):
            curve._pool(int(step), int(episodes), returns, square, int(lengths)).seconds = seconds
        for step, mean_return, seconds in state["evaluations"].tolist():
            curve._evaluations.append(_Pool(int(step), eval_return=mean_return, seconds=seconds))
        for step, rate, seconds in state["unfinished"].tolist():
            curve._unfinished.append(_Pool(int(step), reward_per_step=rate, seconds=seconds))
        curve.logger.load_state_dict(state["logged"])
        curve.actions.load_state_dict(state.get("actions", []))
        curve.leave_out(-state["seconds"])
        return curve

    @property
    def has_episodes(self) -> bool:
        return bool(self._pools)

    @property
    def last_evaluated(self) -> int:
        return self._evaluations[-1].step if self._evaluations else 0

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._began

    def leave_out(self, seconds: float) -> None:
        """Take time that was not spent on training off the clock."""
        self._began += seconds

    @contextmanager
    def leaving_out_compilation(self) -> Iterator[None]:
        """Else a worker's first run would seem seconds slower than its others."""
        if "numba" not in sys.modules:
            yield
            return
        from numba.core import event

        leave_out, starts = self.leave_out, []

        class Stopwatch(event.Listener):
            """Times numba's outermost compilations."""

            def on_start(self, event: Any) -> None:
                starts.append(time.perf_counter())

            def on_end(self, event: Any) -> None:
                if len(starts) == 1:
                    leave_out(time.perf_counter() - starts[0])
                del starts[-1:]

        with event.install_listener("numba:compiler_lock", Stopwatch()):
            yield

    def add(self, step: int, episode_return: float, length: int) -> int:
        """Add an episode that ended at `step`. Gives how many its stretch now has."""
        if not self._lowest <= episode_return <= self._highest:
            self._widen(np.array([episode_return]))
        return self._pool(step, 1, episode_return, episode_return * episode_return, length).episodes

    def _widen(self, returns: np.ndarray) -> None:
        self._lowest = float(returns.min(initial=self._lowest))
        self._highest = float(returns.max(initial=self._highest))

    def _pool(self, step: int, episodes: int, returns: float, squares: float, lengths: int) -> _Pool:
        """Add the totals of episodes in one stretch, the last of which ended at `step`."""
        stretch = (step - 1) // self._width
        pool = self._pools.get(stretch) or self._pools.setdefault(stretch, _Pool())
        pool.step, pool.seconds = step, self.seconds
        self._unfinished.clear()
        pool.episodes += episodes
        pool.returns += returns
        pool.squares += squares
        pool.lengths += lengths
        return pool

    def add_many(self, ends: np.ndarray, returns: np.ndarray, lengths: np.ndarray) -> None:
        self._widen(returns)
        first = 0
        while first < len(ends):
            after = int(ends.searchsorted(self.next_edge(int(ends[first]) - 1), "right"))
            paid = returns[first:after]
            totals = float(paid.sum()), float(paid.dot(paid)), int(lengths[first:after].sum())
            self._pool(int(ends[after - 1]), after - first, *totals)
            first = after

    def add_evaluation(self, step: int, mean_return: float, seconds: float) -> None:
        self._evaluations.append(_Pool(step, eval_return=mean_return, seconds=seconds))

    def next_edge(self, step: int) -> int:
        """The step at which the stretch after `step` ends."""
        return (step // self._width + 1) * self._width

    def add_unfinished(self, step: int, paid: float) -> None:
        """`paid` is the sum of all rewards since the first call, with no episode ended."""
        since, paid_before = self._unfinished_until or (step, paid)
        if step >= self.next_edge(since):
            rate = (paid - paid_before) / (step - since)
            self._unfinished.append(_Pool(step, reward_per_step=rate, seconds=self.seconds))
            since, paid_before = step, paid
        self._unfinished_until = since, paid_before

    def recent_return(self) -> float | None:
        recent = list(self._pools.values())[-10:]
        return (
            sum(pool.returns for pool in recent) / sum(pool.episodes for pool in recent) if recent else None
        )

    def totals(self) -> tuple[int, float | None]:
        """The number of episodes, and their mean return."""
        episodes = sum(pool.episodes for pool in self._pools.values())
        return episodes, sum(pool.returns for pool in self._pools.values()) / episodes if episodes else None

    def history(self) -> TrainingReturns | None:
        """While no episode has ended, each stretch stands for one, and its reward per step for a return."""
        pools, lowest, highest = [*self._pools.values()], self._lowest, self._highest
        if not pools and (rates := [pool.reward_per_step or 0.0 for pool in self._unfinished]):
            pools = [_Pool(episodes=1, returns=rate, squares=rate * rate, lengths=1) for rate in rates]
            lowest, highest = min(rates), max(rates)
        if not pools:
            return None
        (early, _), (late, late_length) = _first(pools, _EARLY), _first(pools[::-1], _LATE)
        return TrainingReturns(
            sum(pool.episodes for pool in pools), early, late, late_length, lowest, highest
        )

    def settled(self, step: int) -> int:
        """The step up to which no row can change any more."""
        if self._unfinished and step < _STEPS_TO_SEEM_ENDLESS:
            return 0
        return (step - 1) // self._width * self._width  # more may yet be logged at `step` itself

    @property
    def columns(self) -> list[str]:
        return [*COLUMNS, *dict.fromkeys(self.logger.names + self.actions.names)]

    def rows(self, after: int = 0, until: float = math.inf) -> list[Row]:
        """What was logged joins its stretch's row, or has one of its own, without seconds, where there is none."""
        blank: Row = dict.fromkeys(self.columns)
        pools = self._pools or {(pool.step - 1) // self._width: pool for pool in self._unfinished}
        logged, rows = self.logger.stretches, []
        last = max([0, *pools, *logged]) if until == math.inf else int(until - 1) // self._width
        since = first = after // self._width
        while since and since - 1 not in pools and since - 1 not in logged:
            since -= 1
        for number in range(first, last + 1):
            pool, stretch = pools.get(number), logged.get(number)
            if pool:
                row = blank | pool.row()
            elif stretch:
                row = blank | {"step": stretch.step, "episodes": 0}
            else:
                continue
            row.update(self.actions.means(since, number))
            if stretch:
                row.update(self.logger.means(number, number))
            rows.append(row)
            since = number + 1
        rows += [blank | pool.row() for pool in self._evaluations if after < pool.step <= until]
        return sorted((row for row in rows if after < row["step"] <= until), key=lambda row: row["step"])

    def state_dict(self) -> dict[str, Any]:
        return {
            "episodes": np.array(
                [(p.step, p.episodes, p.returns, p.lengths, p.seconds) for p in self._pools.values()]
            ),
            "squares": np.array([pool.squares for pool in self._pools.values()]),
            "extremes": np.array([self._lowest, self._highest] if self._pools else []),
            "evaluations": np.array([(p.step, p.eval_return, p.seconds) for p in self._evaluations]),
            "unfinished": np.array([(p.step, p.reward_per_step, p.seconds) for p in self._unfinished]),
            "logged": self.logger.state_dict(),
            "actions": self.actions.state_dict(),
            "seconds": self.seconds,
        }


def _first(pools: list[_Pool], share: float) -> tuple[Returns, float]:
    """The returns and the mean length of the episodes in this share of the steps, and in no more than half."""
    steps, joined = sum(pool.lengths for pool in pools), _Pool()
    for pool in pools:
        joined.episodes += pool.episodes
        joined.returns += pool.returns
        joined.squares += pool.squares
        joined.lengths += pool.lengths
        if joined.lengths >= steps * (share if joined.episodes >= _LEAST_EPISODES else 0.5):
            break
    return Returns.of_sums(joined.episodes, joined.returns, joined.squares), joined.lengths / joined.episodes
