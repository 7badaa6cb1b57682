"""The learning curve: episodes pooled into a bounded number of rows."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlplug.runs.checkpoint import Checkpoint
from rlplug.training.logbook import Logbook

ROWS = 500
_STEPS_TO_SEEM_ENDLESS = 10_000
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
        self._evaluations: list[_Pool] = []
        self.logbook = Logbook(self._width, COLUMNS)
        self._unfinished: list[_Pool] = []
        self._unfinished_until: tuple[int, float] | None = None
        self._began = time.perf_counter()

    @classmethod
    def of(cls, checkpoint: Checkpoint, budget: int | None = None) -> "Curve":
        """Rows are pooled anew, so a run that is extended to a larger `budget` has no more of them."""
        curve, state = cls(budget or checkpoint.task["steps"]), checkpoint.session.curve
        for step, episodes, returns, lengths, seconds in state["episodes"].tolist():
            curve.add(int(step), int(episodes), returns, int(lengths)).seconds = seconds
        for step, mean_return, seconds in state["evaluations"].tolist():
            curve._evaluations.append(_Pool(int(step), eval_return=mean_return, seconds=seconds))
        for step, rate, seconds in state["unfinished"].tolist():
            curve._unfinished.append(_Pool(int(step), reward_per_step=rate, seconds=seconds))
        curve.logbook.load_state_dict(state["logged"])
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

    def add(self, step: int, episodes: int, returns: float, lengths: int) -> _Pool:
        """Add the totals of episodes in one stretch, the last of which ended at `step`."""
        stretch = (step - 1) // self._width
        pool = self._pools.get(stretch) or self._pools.setdefault(stretch, _Pool())
        pool.step, pool.seconds = step, self.seconds
        self._unfinished.clear()
        pool.episodes += episodes
        pool.returns += returns
        pool.lengths += lengths
        return pool

    def add_many(self, ends: np.ndarray, returns: np.ndarray, lengths: np.ndarray) -> None:
        first = 0
        while first < len(ends):
            stretch_end = ((int(ends[first]) - 1) // self._width + 1) * self._width
            after = int(np.searchsorted(ends, stretch_end, side="right"))
            totals = float(returns[first:after].sum()), int(lengths[first:after].sum())
            self.add(int(ends[after - 1]), after - first, *totals)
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

    def settled(self, step: int) -> int:
        """The step up to which no row can change any more."""
        return 0 if self._unfinished and step < _STEPS_TO_SEEM_ENDLESS else step // self._width * self._width

    @property
    def columns(self) -> list[str]:
        return [*COLUMNS, *self.logbook.names]

    def rows(self, after: int = 0, until: float = math.inf) -> list[Row]:
        """What was logged joins its stretch's row, or has one of its own, without seconds, where there is none."""
        blank: Row = dict.fromkeys(self.columns)
        pools = [*self._pools.values(), *self._unfinished]
        stretches = {(pool.step - 1) // self._width: blank | pool.row() for pool in pools}
        for stretch, (step, means) in self.logbook.stretches().items():
            stretches[stretch] = stretches.get(stretch, blank | {"step": step, "episodes": 0}) | means
        rows = [*stretches.values(), *(blank | pool.row() for pool in self._evaluations)]
        return sorted((row for row in rows if after < row["step"] <= until), key=lambda row: row["step"])

    def state_dict(self) -> dict[str, Any]:
        return {
            "episodes": np.array(
                [(p.step, p.episodes, p.returns, p.lengths, p.seconds) for p in self._pools.values()]
            ),
            "evaluations": np.array([(p.step, p.eval_return, p.seconds) for p in self._evaluations]),
            "unfinished": np.array([(p.step, p.reward_per_step, p.seconds) for p in self._unfinished]),
            "logged": self.logbook.state_dict(),
            "seconds": self.seconds,
        }
