"""Defines what `compare` returns."""

from pathlib import Path
from typing import Any

from rlplug.errors import RlplugError, suggest
from rlplug.experiments.ranking import rankings
from rlplug.experiments.results import RunResult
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
    def failures(self) -> list[RunResult]:
        return [run for run in self.runs if run.error]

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

        if env and env not in self.rankings:
            raise RlplugError(f"This comparison has no environment {env!r}. {suggest(env, self.rankings)}")
        return ranking_figure(self.rankings[env or next(iter(self.rankings))])

    def __repr__(self) -> str:
        parts = [
            f"{env}\n{ranking.table()}\n\n" + "\n".join(ranking.notes())
            for env, ranking in self.rankings.items()
        ]
        return printable("\n\n".join(parts))

    def _repr_html_(self) -> str:
        from rlplug.experiments.report import as_html

        return as_html(self, "notebook.html")
