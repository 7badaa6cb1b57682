"""What a comparison found: who beats whom, as tables and notes."""

from collections import defaultdict
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from rlplug.experiments.results import Contender, Result
from rlplug.experiments.statistics import MIN_SEEDS, chance_to_beat
from rlplug.views.text import Table, printable, shown

MAX_PAIRED = 12  # contenders on one environment, beyond which only neighbours in the ranking are paired


class Comparison:
    """`rows` has one entry for each cell, best first within each environment. `runs` has every run."""

    def __init__(self, runs: list[Result], path: Path | None = None) -> None:
        self.runs, self.path = runs, path
        self.earlier: Path | None = None
        """Where the folder's previous report was moved to, if it had runs that this one lacks."""
        cells = defaultdict(list)
        for run in runs:
            cells[run.env, run.agent, run.exploration].append(run)
        ways = defaultdict(set)
        for _, agent, exploration in cells:
            ways[agent].add(exploration)
        self.ranking: dict[str, list[Contender]] = defaultdict(list)
        for (env, agent, exploration), members in cells.items():
            label = f"{agent} + {exploration}" if len(ways[agent]) > 1 and exploration else agent
            self.ranking[env].append(Contender(env, agent, exploration, members, label))
        self.labels = list(dict.fromkeys(c.label for contenders in self.ranking.values() for c in contenders))
        for contenders in self.ranking.values():
            contenders.sort(key=lambda contender: -contender.row["return"] if contender.scores else np.inf)

    @property
    def rows(self) -> list[dict[str, Any]]:
        return [contender.row for contenders in self.ranking.values() for contender in contenders]

    @property
    def failures(self) -> list[Result]:
        return [run for run in self.runs if run.error]

    @cached_property
    def pairs(self) -> list[dict[str, Any]]:
        """For each pair on an environment, the chance that a run of the first beats a run of the second."""
        found = []
        for env, contenders in self.ranking.items():
            scored = [contender for contender in contenders if contender.scores]
            for place, first in enumerate(scored):
                for second in scored[place + 1 : None if len(scored) <= MAX_PAIRED else place + 2]:
                    chance, clear = chance_to_beat(first.scores, second.scores)
                    found.append(
                        {
                            "env": env,
                            "first": first.label,
                            "second": second.label,
                            "chance": chance,
                            "clear": clear,
                        }
                    )
        return found

    def table(self, env: str) -> Table:
        following = {pair["first"]: pair["chance"] for pair in reversed(self.pairs) if pair["env"] == env}
        rows = []
        for contender in self.ranking[env]:
            row = contender.row
            spread = None if row["low"] is None else f"{shown(row['low'])} to {shown(row['high'])}"
            rows.append(
                {
                    "agent": row["agent"],
                    "exploration": row["exploration"] or "its own",
                    "return": row["return"],
                    "95% interval": spread,
                    "beats next": f"{following[contender.label]:.0%}"
                    if contender.label in following
                    else None,
                    "regret": row["regret"],
                    "in training": row["training_return"],
                    "steps": row["steps"],
                    "seconds": row["seconds"] and round(row["seconds"], 2),
                    "steps to goal": row["steps_to_threshold"],
                    "seconds to goal": row["seconds_to_threshold"] and round(row["seconds_to_threshold"], 2),
                    "masks": row["masks"],
                    "failed": row["failed"] or None,
                    **{
                        key.removeprefix("info."): value
                        for key, value in row.items()
                        if key.startswith("info.")
                    },
                }
            )
        columns = list(dict.fromkeys(key for row in rows for key in row))
        return Table(columns, [[row.get(key) for key in columns] for row in rows]).without_empty_columns()

    def notes(self, env: str) -> list[str]:
        contenders = [contender for contender in self.ranking[env] if contender.scores]
        notes = []
        if contenders:
            seeds, first = (
                sorted({len(contender.scores) for contender in contenders}),
                contenders[0].finished[0],
            )
            counted = f"{seeds[0]}" if len(seeds) == 1 else f"{seeds[0]} to {seeds[-1]}"
            notes.append(f"Scores are interquartile means over {counted} seed{'s' * (seeds[-1] > 1)}.")
            if (optimum := first.summary.get("optimal_value")) is not None:
                notes[0] += (
                    f" Regret is the gap to the optimal value, {shown(optimum)} at gamma {first.summary['gamma']:g}."
                )
            if any(contender.row["steps_to_threshold"] for contender in contenders):
                notes[0] += f" The goal is a return of {shown(first.threshold)}."
            if seeds[0] < MIN_SEEDS:
                notes.append(
                    f"With fewer than {MIN_SEEDS} seeds no interval holds, so the order may be chance."
                )
        neighbours = {(first.label, second.label) for first, second in pairwise(contenders)}
        close = [
            p
            for p in self.pairs
            if p["env"] == env and (p["first"], p["second"]) in neighbours and not p["clear"]
        ]
        if close and seeds[0] >= MIN_SEEDS:
            listed = "; ".join(f"{pair['first']} from {pair['second']}" for pair in close[:5])
            notes.append(f"These seeds do not tell {listed}{'; and others' * (len(close) > 5)}.")
        for contender in contenders:
            summaries = [run.summary for run in contender.finished]
            if capped := sum(summary["capped"] for summary in summaries):
                played = sum(summary["eval_episodes"] for summary in summaries)
                notes.append(
                    f"{contender.label}: {capped:,} of {played:,} episodes did not end, and were cut off."
                )
            if (
                any(other.agent.startswith(f"{summaries[0]['agent']} (") for other in contenders)
                and contender.runs[0].path
            ):
                notes.append(
                    f"{contender.label} is {contender.runs[0].path}{' and others' * (len(summaries) > 1)}."
                )
        idle = [c.label for c in contenders if any(run.summary.get("updates") == 0 for run in c.finished)]
        notes += [f"{label} made no update: its runs ended within the warm-up." for label in idle]
        failed = [(c.label, run) for c in self.ranking[env] for run in c.runs if run.error]
        notes += [f"FAILED: {label}, seed {run.seed}: {run.error}" for label, run in failed[:10]]
        return notes + [f"FAILED: {len(failed) - 10} more runs."] * (len(failed) > 10)

    def run_table(self) -> Table:
        keys = ("mean_return", "value", "regret", "training_return", "steps", "seconds", "capped")
        infos = list(dict.fromkeys(key for run in self.runs for key in run.summary.get("info", {})))
        rows = [
            [
                *(run.env, run.agent, run.exploration, run.seed),
                *(run.summary.get(key) for key in keys),
                *(run.summary.get("info", {}).get(key) for key in infos),
                *(run.error, str(run.path) if run.path else None),
            ]
            for run in self.runs
        ]
        return Table(
            [
                "env",
                "agent",
                "exploration",
                "seed",
                *keys,
                *(f"info.{key}" for key in infos),
                "error",
                "folder",
            ],
            rows,
        )

    def as_data(self) -> dict[str, Any]:
        return {
            "path": str(self.path) if self.path else None,
            "rows": self.rows,
            "pairs": self.pairs,
            "thresholds": {run.env: run.threshold for run in self.runs},
            "notes": {env: self.notes(env) for env in self.ranking},
            "runs": self.run_table().records(),
        }

    def figure(self, env: str | None = None) -> Any:
        """Learning curves against steps and against time, and the final scores, as a matplotlib figure."""
        from rlplug.experiments.figures import comparison_figure

        return comparison_figure(self, env or next(iter(self.ranking)))

    def __repr__(self) -> str:
        parts = [f"{env}\n{self.table(env)}\n\n" + "\n".join(self.notes(env)) for env in self.ranking]
        return printable("\n\n".join(parts))

    def _repr_html_(self) -> str:
        from rlplug.experiments.report import notebook_html

        return notebook_html(self)
