"""The results of single runs, and of one cell of a grid over its seeds."""

from collections import deque
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from rlplug.experiments.statistics import interquartile_mean, interval

_EPISODES_FOR_THRESHOLD = 20


@dataclass(frozen=True)
class Result:
    """One run. It has an `error` if it failed."""

    env: str
    agent: str
    exploration: str | None
    seed: int
    config: dict[str, Any] = field(repr=False)
    summary: dict[str, Any] = field(default_factory=dict, repr=False)
    metrics: list[Any] = field(default_factory=list, repr=False)
    threshold: float | None = None
    path: Path | None = None
    reused: bool = False
    error: str | None = None
    details: str | None = field(default=None, repr=False)

    @property
    def _was_evaluated(self) -> bool:
        return any(row["eval_return"] is not None for row in self.metrics)

    def curve(self, x: str) -> tuple[str, np.ndarray, np.ndarray]:
        """The greedy curve if the run has one, else the training curve."""
        kind, column = ("greedy", "eval_return") if self._was_evaluated else ("training", "mean_return")
        points = [(row[x], row[column]) for row in self.metrics if row[column] is not None]
        xs, ys = np.reshape(points, (-1, 2)).T
        return kind, xs, ys

    def reached_threshold(self) -> tuple[float, float]:
        """The steps and seconds until an evaluation, or the last 20 training episodes, reached it."""
        greedy = self._was_evaluated
        recent: deque[tuple[int, float]] = deque()
        for row in self.metrics if self.threshold is not None else ():
            level = row["eval_return"]
            if not greedy:
                recent.append((row["episodes"], row["mean_return"]))
                while (episodes := sum(n for n, _ in recent)) - recent[0][0] >= _EPISODES_FOR_THRESHOLD:
                    recent.popleft()
                level = (
                    sum(n * mean for n, mean in recent) / episodes
                    if episodes >= _EPISODES_FOR_THRESHOLD
                    else None
                )
            if level is not None and level >= self.threshold:
                return row["step"], row["seconds"]
        final = self.summary
        if self.threshold is not None and final["learns"] and final["mean_return"] >= self.threshold:
            return final["steps"], final["seconds"]
        return np.inf, np.inf


@dataclass(frozen=True)
class Contender:
    """One cell of the grid, over its seeds."""

    env: str
    agent: str
    exploration: str | None
    runs: list[Result]
    label: str

    @cached_property
    def finished(self) -> list[Result]:
        return [run for run in self.runs if not run.error]

    @cached_property
    def scores(self) -> list[float]:
        return [run.summary["mean_return"] for run in self.finished]

    @cached_property
    def row(self) -> dict[str, Any]:
        summaries = [run.summary for run in self.finished]

        def typical(values: list[Any]) -> float | None:
            return interquartile_mean(values) if values and None not in values else None

        def of(key: str) -> float | None:
            return typical([summary.get(key) for summary in summaries])

        low, high = interval(self.scores) or (None, None)
        reached = np.median([run.reached_threshold() for run in self.finished] or [(np.inf, np.inf)], axis=0)
        steps_to, seconds_to = (None if np.isinf(value) else float(value) for value in reached)
        keys = summaries[0].get("info", {}) if summaries else ()
        masks = {summary["masks"] for summary in summaries}
        return {
            "env": self.env,
            "agent": self.agent,
            "exploration": self.exploration,
            "seeds": len(summaries),
            "failed": len(self.runs) - len(summaries),
            "return": typical(self.scores),
            "low": low,
            "high": high,
            "value": of("value"),
            "regret": of("regret"),
            "training_return": of("training_return"),
            "steps": round(of("steps") or 0),
            "seconds": of("seconds"),
            "steps_to_threshold": steps_to and round(steps_to),
            "seconds_to_threshold": seconds_to,
            "masks": "swapped" if "swapped" in masks else next(iter(masks), None),
            **{
                f"info.{key}": _mean_where_given([s.get("info", {}).get(key) for s in summaries])
                for key in keys
            },
        }


def _mean_where_given(values: list[float | None]) -> float | None:
    return (
        None if all(value is None for value in values) else float(np.mean([value or 0.0 for value in values]))
    )
