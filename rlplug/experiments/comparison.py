"""Defines what `compare` returns."""

import warnings
from functools import cached_property
from pathlib import Path
from typing import Any

from rlplug.errors import RlplugError, suggest
from rlplug.experiments.ranking import Ranking, rankings
from rlplug.experiments.results import RunResult
from rlplug.training.run import Run
from rlplug.views.side_by_side import side_by_side
from rlplug.views.text import Table, printable

_SCORES = ("mean_return", "reward_per_step", "value", "regret", "training_return")


class Comparison:
    """`rows` has one entry for each agent, best first within each environment. `runs` has every run."""

    def __init__(self, runs: list[RunResult], path: Path | None = None) -> None:
        self.runs, self.path = runs, path
        self.earlier: Path | None = None
        """The folder's previous report was moved here, if it had runs that this one lacks."""
        self.rankings = rankings(runs)

    @property
    def rows(self) -> list[dict[str, Any]]:
        return [agent.row for ranking in self.rankings.values() for agent in ranking.agents]

    @property
    def pairs(self) -> list[dict[str, Any]]:
        return [pair for ranking in self.rankings.values() for pair in ranking.pairs]

    @property
    def kpis(self) -> list[dict[str, Any]]:
        """Return an entry for each KPI and agent."""
        return [kpi for ranking in self.rankings.values() for kpi in ranking.kpis]

    @property
    def test_envs(self) -> list[dict[str, Any]]:
        """Return an entry for each agent, measure and variant."""
        return [
            {"env": env} | record
            for env, ranking in self.rankings.items()
            for profile in ranking.profiles
            for record in profile.records()
        ]

    @property
    def failures(self) -> list[RunResult]:
        return [run for run in self.runs if run.error]

    @cached_property
    def best(self) -> Run:
        """Return the winner: the best run of the agent that ranks first."""
        if len(self.rankings) > 1:
            lines = ["This comparison has a winner for each environment. Name its run, or call best_on(env)."]
            lines += [f"  {env}: {path}" for env, path in self._best_paths().items() if path]
            raise RlplugError("\n".join(lines))
        return self.best_on(next(iter(self.rankings)))

    def best_on(self, env: str) -> Run:
        """Return the winner on one of the environments."""
        ranking = self._ranking(env)
        if ranking.best is None:
            raise RlplugError(f"There is no winner on {env}, as every run failed.")
        if ranking.caution:
            warnings.warn(ranking.caution, stacklevel=2)
        return ranking.best.open()

    def _best_paths(self) -> dict[str, str | None]:
        paths = {env: ranking.best and ranking.best.path for env, ranking in self.rankings.items()}
        return {env: str(path) if path else None for env, path in paths.items()}

    def run_table(self) -> Table:
        info_keys = dict.fromkeys(key for run in self.runs for key in run.summary.get("info", {}))
        return Table.from_records(
            [
                {"env": run.env, "agent": run.agent, "exploration": run.exploration, "seed": run.seed}
                | {key: run.summary.get(key) for key in (*_SCORES, "steps", "seconds", "capped")}
                | {f"info.{key}": run.summary.get("info", {}).get(key) for key in info_keys}
                | {"error": run.error, "folder": str(run.path) if run.path else None}
                for run in self.runs
            ]
        )

    def as_data(self) -> dict[str, Any]:
        runs = self.run_table().records()
        return {
            "path": str(self.path) if self.path else None,
            "rows": self.rows,
            "pairs": self.pairs,
            "kpis": self.kpis,
            "test_envs": self.test_envs,
            "best": self._best_paths(),
            "thresholds": {run.env: run.threshold for run in self.runs},
            "notes": {env: ranking.notes() for env, ranking in self.rankings.items()},
            "runs": [
                row | {"new_scores": run.new_scores} if run.new_scores else row
                for row, run in zip(runs, self.runs)
            ],
        }

    def figure(self, env: str | None = None) -> Any:
        """Return a matplotlib figure of the learning curves, by steps and by time, and the final scores."""
        from rlplug.experiments.figures import ranking_figure

        return ranking_figure(self._ranking(env))

    def test_figure(self, env: str | None = None) -> Any:
        """Return a matplotlib figure of each agent on each of the `test_envs`, and of its worst case."""
        from rlplug.experiments.figures import robustness_figure

        if not self._ranking(env).profiles:
            raise RlplugError("This comparison has no test_envs.")
        return robustness_figure(self._ranking(env))

    def table(self, show: str = "policy", *, env: str | None = None, seed: int | None = None) -> Table:
        """Put the agents' greedy actions, or their "q" or "visits", side by side next to the exact optimum.

        It shows the runs of one seed, by default the first. "(!)" marks a choice that is not optimal.
        """
        ranking = self._ranking(env)
        runs = [(agent.label, run) for agent in ranking.scored for run in agent.finished]
        seed = min((run.seed for _, run in runs), default=0) if seed is None else seed
        chosen = [(label, run) for label, run in runs if run.seed == seed]
        if not chosen:
            raise RlplugError(f"This comparison has no finished run of seed {seed} on {ranking.env}.")
        chosen.sort(key=lambda pair: ranking.labels.index(pair[0]))
        return side_by_side(((label, run.open()) for label, run in chosen), show)

    def _ranking(self, env: str | None) -> Ranking:
        if env and env not in self.rankings:
            raise RlplugError(f"This comparison has no environment {env!r}. {suggest(env, self.rankings)}")
        return self.rankings[env or next(iter(self.rankings))]

    def __repr__(self) -> str:
        parts = [
            f"{env}\n" + "\n\n".join([*map(str, ranking.tables()), "\n".join(ranking.notes())])
            for env, ranking in self.rankings.items()
        ]
        return printable("\n\n".join(parts))

    def _repr_html_(self) -> str:
        from rlplug.experiments.report import as_html

        return as_html(self, "notebook.html")
