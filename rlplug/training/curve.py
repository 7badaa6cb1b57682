"""The learning curve: episodes pooled into a bounded number of rows."""

import time
from dataclasses import dataclass

import numpy as np

ROWS = 500
COLUMNS = ("step", "episodes", "mean_return", "mean_length", "eval_return", "seconds")

Row = dict[str, float | None]


@dataclass
class _Pool:
    step: int = 0
    episodes: int = 0
    returns: float = 0.0
    lengths: int = 0
    eval_return: float | None = None
    seconds: float = 0.0


class Curve:
    """Each row pools the episodes that ended within one stretch of the budget."""

    def __init__(self, budget: int) -> None:
        self._width = max(1, -(-budget // ROWS))
        self._pools: dict[int, _Pool] = {}
        self._evaluations: list[_Pool] = []
        self._began = time.perf_counter()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._began

    def leave_out(self, seconds: float) -> None:
        """Take time that was not spent on training off the clock."""
        self._began += seconds

    def add(self, step: int, episodes: int, returns: float, lengths: int) -> None:
        """Add the totals of episodes in one stretch, the last of which ended at `step`."""
        stretch = (step - 1) // self._width
        pool = self._pools.get(stretch) or self._pools.setdefault(stretch, _Pool())
        pool.step, pool.seconds = step, self.seconds
        pool.episodes += episodes
        pool.returns += returns
        pool.lengths += lengths

    def add_many(self, ends: np.ndarray, returns: np.ndarray, lengths: np.ndarray) -> None:
        first = 0
        while first < len(ends):
            stretch_end = ((int(ends[first]) - 1) // self._width + 1) * self._width
            after = int(np.searchsorted(ends, stretch_end, side="right"))
            totals = float(returns[first:after].sum()), int(lengths[first:after].sum())
            self.add(int(ends[after - 1]), after - first, *totals)
            first = after

    def add_evaluation(self, step: int, mean_return: float) -> None:
        self._evaluations.append(_Pool(step, eval_return=mean_return, seconds=self.seconds))

    def recent_return(self) -> float | None:
        recent = list(self._pools.values())[-10:]
        return sum(pool.returns for pool in recent) / sum(pool.episodes for pool in recent) if recent else None

    def rows(self) -> list[Row]:
        return [
            {
                "step": pool.step,
                "episodes": pool.episodes,
                "mean_return": pool.returns / pool.episodes if pool.episodes else None,
                "mean_length": pool.lengths / pool.episodes if pool.episodes else None,
                "eval_return": pool.eval_return,
                "seconds": round(pool.seconds, 4),
            }
            for pool in sorted([*self._pools.values(), *self._evaluations], key=lambda pool: pool.step)
        ]
