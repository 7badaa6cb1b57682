"""Holds the results of single runs, and of one row of a comparison over its seeds."""

import warnings
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from rlplug.api.loading import load
from rlplug.config.criteria import RETURN, Criteria
from rlplug.config.run import RunConfig
from rlplug.config.stored import config_as_data, keys_with_objects
from rlplug.config.values import decode
from rlplug.evaluation.evaluator import HORIZON
from rlplug.experiments.judging import WRAPPED, Judgement
from rlplug.experiments.statistics import Scores, interquartile_mean
from rlplug.plans.problems import Problems
from rlplug.plans.run_plan import RunPlan
from rlplug.training.options import RunOptions
from rlplug.training.run import Run
from rlplug.training.trainer import Trainer

_EPISODES_FOR_THRESHOLD = 20


@dataclass(frozen=True)
class RunResult:
    """This is one run of a comparison, without its agent. It has an `error` if it failed."""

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
    new_scores: dict[str, Any] | None = field(default=None, repr=False)
    """These replace the run's own scores in `summary`, if it was evaluated on a variant."""
    unchecked: bool = False
    """It is True if the run was reused without a replay, because its environment never repeats itself."""
    run_config: RunConfig | None = field(default=None, repr=False)
    """This is the config with its Python objects, if the comparison was trained in this process."""

    def open(self) -> Run:
        """Load the run with its agent. One that was not saved is trained again, with its seed."""
        if self.path:
            objects = keys_with_objects(config_as_data(self.run_config)) if self.run_config else []
            return load(self.path, **{key: getattr(self.run_config, key) for key in objects})
        assert self.run_config
        config = self.run_config.model_copy(update={"seed": self.seed, "observers": []})
        run = Trainer(RunPlan.of(Problems.of(config.env, config), config), RunOptions()).run()
        if run.summary["mean_return"] != self.summary["mean_return"]:
            warnings.warn(
                f"{self.agent} was trained again, and has another score than in the comparison. "
                "To keep a comparison's own runs, give it out=.",
                stacklevel=3,
            )
        return run

    @property
    def criteria(self) -> Criteria:
        return Criteria.in_config(self.config | (self.new_scores or {}).get("judged_by", {}))

    @property
    def held_out(self) -> dict[str, Any] | None:
        """Return the `test_env` on which it was evaluated, if any."""
        if self.new_scores:
            return decode(self.new_scores["test_env"]) or None
        return self.config.get("test_env")

    def _rows(self, per_step: bool) -> tuple[str, list[Any], list[float]]:
        """Return the kind, rows and returns of the greedy curve, or else of the training curve."""
        if rows := [row for row in self.metrics if row["eval_return"] is not None]:
            return "greedy", rows, [row["eval_return"] / (HORIZON if per_step else 1) for row in rows]
        column = "reward_per_step" if per_step else "mean_return"
        rows = [row for row in self.metrics if row[column] is not None]
        return "training", rows, [row[column] for row in rows]

    def curve(self, x: str, per_step: bool) -> tuple[str, np.ndarray, np.ndarray]:
        kind, rows, returns = self._rows(per_step)
        return kind, np.array([row[x] for row in rows], np.float64), np.array(returns)

    def reached_threshold(self, per_step: bool) -> tuple[float, float]:
        """Return the step and the second from which its curve stays at the threshold, on the whole."""
        final = self.summary
        if self.threshold is None or not final["learns"]:
            return np.inf, np.inf
        kind, rows, returns = self._rows(per_step)
        weights = np.array([row["episodes"] or 1 for row in rows])
        # The best place to split the curve into a part below the threshold and a part above it.
        surplus = np.cumsum((weights * (np.array(returns) - self.threshold))[::-1])[::-1]
        enough = np.cumsum(weights[::-1])[::-1] >= (1 if kind == "greedy" else _EPISODES_FOR_THRESHOLD)
        if (enough & (surplus >= 0)).any():
            row = rows[int(np.where(enough, surplus, -np.inf).argmax())]
            return row["step"], row["seconds"]
        reached = final["reward_per_step" if per_step else "mean_return"] >= self.threshold
        return (final["steps"], final["seconds"]) if reached else (np.inf, np.inf)


@dataclass(frozen=True)
class AgentResult:
    """This is a row of a comparison: one agent and strategy on one environment, over its seeds."""

    env: str
    agent: str
    exploration: str | None
    runs: list[RunResult]
    label: str
    per_step: bool
    """It is True if the task is endless, so that its scores are rewards per step."""

    @cached_property
    def finished(self) -> list[RunResult]:
        return [run for run in self.runs if not run.error]

    @cached_property
    def judgement(self) -> Judgement:
        criteria = self.finished[0].criteria if self.finished else Criteria()
        summaries = [run.summary for run in self.finished]
        return Judgement(summaries, criteria, len(self.runs) - len(summaries), self.per_step)

    @property
    def scores(self) -> Scores:
        return self.judgement.returns

    @property
    def best(self) -> RunResult:
        """Return the best run. Keeping the limits, on the `test_envs` too and beyond chance, comes before merit."""
        keys = [
            (run.excess, len(run.broken_variants), not run.clearly_keeps, run.rank_key)
            for run in self.judgement.each_run
        ]
        return self.finished[keys.index(min(keys))]

    @property
    def rank_key(self) -> tuple[Any, ...]:
        """Keeping the limits comes first. An agent that fails cannot be ranked by the runs that happened to finish."""
        judged = self.judgement
        return not self.finished, judged.excess > 0, judged.merit.failures / len(self.runs), *judged.rank_key

    def _time_to_threshold(self) -> tuple[float | None, float | None]:
        """Return the median steps and seconds to the threshold, if the final scores clearly reach it."""
        threshold, scores = self.runs[0].threshold, self.scores
        if not self.finished or threshold is None or scores.estimate - scores.margin < threshold:
            return None, None
        reached = [run.reached_threshold(self.per_step) for run in self.finished]
        steps, seconds = np.median(reached + [(np.inf, np.inf)] * scores.failures, axis=0).tolist()
        return (None, None) if np.isinf(steps) else (round(steps), seconds)

    @cached_property
    def row(self) -> dict[str, Any]:
        summaries = [run.summary for run in self.finished]

        def iqm(key: str) -> float | None:
            values: list[Any] = [summary.get(key) for summary in summaries]
            return float(interquartile_mean(values)) if values and None not in values else None

        low, high = self.scores.interval() or (None, None)
        steps_to, seconds_to = self._time_to_threshold()
        keys = dict.fromkeys(key for summary in summaries for key in summary.get("info", {}))
        masks = {summary["masks"] for summary in summaries}
        return {
            "env": self.env,
            "agent": self.agent,
            "exploration": self.exploration,
            "seeds": len(summaries),
            "failed": self.scores.failures,
            "return": self.scores.estimate if summaries else None,
            "low": low,
            "high": high,
            "per_step": self.per_step,
            **self._by_criteria(),
            "value": iqm("value"),
            "regret": iqm("regret"),
            "training_return": iqm("training_return"),
            "steps": round(iqm("steps") or 0),
            "seconds": iqm("seconds"),
            "steps_to_threshold": steps_to,
            "seconds_to_threshold": seconds_to,
            "masks": "swapped" if "swapped" in masks else next(iter(masks), None),
            **{
                f"info.{key}": _mean_where_given([s.get("info", {}).get(key) for s in summaries])
                for key in keys
            },
        }

    def _by_criteria(self) -> dict[str, Any]:
        """Return the row's entries for both returns, `rank_by` and the limits, where those apply."""
        judged = self.judgement
        entries: dict[str, Any] = {}
        if WRAPPED in judged.kpis:
            entries["wrapped_return"] = judged.kpis[WRAPPED].scores.estimate
        if judged.criteria.ranked != RETURN:
            entries["ranked"] = judged.ranked and judged.ranked.estimate
        if judged.limits:
            entries |= {"keeps_limits": not judged.excess, "runs_within_limits": judged.runs_within_limits}
        return entries


def _mean_where_given(values: list[float | None]) -> float | None:
    return (
        None if all(value is None for value in values) else float(np.mean([value or 0.0 for value in values]))
    )
