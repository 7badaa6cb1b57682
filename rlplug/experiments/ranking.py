"""Ranks the agents on each environment, as a table and in words."""

from collections import defaultdict
from functools import cached_property
from itertools import pairwise
from typing import Any

from rlplug.diagnostics.finding import shared_findings
from rlplug.evaluation.evaluator import HORIZON
from rlplug.experiments.labels import setting_words
from rlplug.experiments.results import AgentResult, RunResult
from rlplug.experiments.reuse import NOT_REPLAYED
from rlplug.experiments.statistics import MIN_SEEDS, chance_to_beat, is_clearly_better
from rlplug.views.text import Table, shown

MAX_PAIRED = 12  # agents on one environment, beyond which only neighbours in the ranking are paired


def rankings(runs: list[RunResult]) -> dict[str, Ranking]:
    grouped: dict[str, dict[Any, list[RunResult]]] = defaultdict(lambda: defaultdict(list))
    strategies = defaultdict(set)
    for run in runs:
        grouped[run.env][run.agent, run.exploration].append(run)
        strategies[run.agent].add(run.exploration)
    labels = {
        (run.agent, run.exploration): f"{run.agent} + {run.exploration}"
        if len(strategies[run.agent]) > 1 and run.exploration
        else run.agent
        for run in runs
    }
    found = {}
    for env, groups in grouped.items():
        summaries = [run.summary for members in groups.values() for run in members if not run.error]
        endless = bool(summaries) and all(summary.get("endless") for summary in summaries)
        agents = [
            AgentResult(env, agent, strategy, members, labels[agent, strategy], endless)
            for (agent, strategy), members in groups.items()
        ]
        found[env] = Ranking(env, agents, [*labels.values()])
    return found


class Ranking:
    """`agents` are best first. `labels` are those of the whole comparison, so that each keeps its colour."""

    def __init__(self, env: str, agents: list[AgentResult], labels: list[str]) -> None:
        self.env, self.labels = env, labels
        self.agents = sorted(agents, key=lambda agent: agent.rank_key)
        self.scored = [agent for agent in self.agents if agent.finished]
        self.score_name = "reward per step" if agents[0].per_step else "return"

    @property
    def best(self) -> RunResult | None:
        """Return the best run of the best agent, unless every run failed."""
        return self.scored[0].best if self.scored else None

    @cached_property
    def pairs(self) -> list[dict[str, Any]]:
        """Return for each pair the probability of improvement, and whether the lead is significant."""
        return [
            {
                "env": self.env,
                "first": first.label,
                "second": second.label,
                "chance": chance_to_beat(first.scores, second.scores),
                "clear": is_clearly_better(first.scores, second.scores),
            }
            for place, first in enumerate(self.scored)
            for second in self.scored[place + 1 : None if len(self.scored) <= MAX_PAIRED else place + 2]
        ]

    def table(self) -> Table:
        following = {pair["first"]: f"{pair['chance']:.0%}" for pair in reversed(self.pairs)}
        rows = [self._shown_row(agent.row, following.get(agent.label)) for agent in self.agents]
        return Table.from_records(rows).without_empty_columns()

    def _shown_row(self, row: dict[str, Any], beats_next: str | None) -> dict[str, Any]:
        return {
            "agent": row["agent"],
            "exploration": row["exploration"] or "its own",
            self.score_name: row["return"],
            "95% interval": None if row["low"] is None else f"{shown(row['low'])} to {shown(row['high'])}",
            "beats next": beats_next,
            "regret": row["regret"],
            "in training": row["training_return"],
            "steps": row["steps"],
            "seconds": row["seconds"] and round(row["seconds"], 2),
            "steps to goal": row["steps_to_threshold"],
            "seconds to goal": row["seconds_to_threshold"] and round(row["seconds_to_threshold"], 2),
            "masks": row["masks"],
            "failed": row["failed"] or None,
            **{key.removeprefix("info."): value for key, value in row.items() if key.startswith("info.")},
        }

    def notes(self) -> list[str]:
        notes = self._about_the_scores() if self.scored else []
        for agent in self.scored:
            notes += self._about(agent)
        if any(run.unchecked for agent in self.agents for run in agent.runs):
            notes.append(NOT_REPLAYED)
        failed = [(agent.label, run) for agent in self.agents for run in agent.runs if run.error]
        notes += [f"FAILED: {label}, seed {run.seed}: {run.error}" for label, run in failed[:10]]
        if len(failed) > 10:
            notes.append(f"FAILED: {len(failed) - 10} more runs.")
        return notes

    def _about_the_scores(self) -> list[str]:
        seeds, first = sorted({len(agent.finished) for agent in self.scored}), self.scored[0].finished[0]
        counted = f"{seeds[0]}" if len(seeds) == 1 else f"{seeds[0]} to {seeds[-1]}"
        episodes = first.summary["eval_episodes"]
        notes = [
            f"Scores lie between the IQM and the mean of {counted} seed{'s' if seeds[-1] > 1 else ''}, "
            f"each evaluated on {episodes:,} episode{'s' if episodes > 1 else ''}"
        ]
        if first.held_out:
            options = {key: value for key, value in first.held_out.items() if key != "reset_options"}
            notes[0] += (
                f" of test_env ({' '.join(setting_words(options)):.100})" if options else " of test_env"
            )
        notes[0] += "."
        if first.summary.get("optimal_value") is not None:
            notes[0] += (
                " Regret is exactly what a policy loses against the best one, with rewards discounted by gamma "
                f"{first.summary['gamma']:g}; 0 is optimal."
            )
        if any(agent.row["steps_to_threshold"] for agent in self.scored):
            notes[0] += f" The goal is a {self.score_name} of {shown(first.threshold)}."
        if seeds[0] < MIN_SEEDS:
            return [
                *notes,
                f"With fewer than {MIN_SEEDS} seeds no interval holds, so the order may be chance.",
            ]
        neighbours = {(first.label, second.label) for first, second in pairwise(self.scored)}
        if close := [p for p in self.pairs if (p["first"], p["second"]) in neighbours and not p["clear"]]:
            listed = "; ".join(f"{pair['first']} from {pair['second']}" for pair in close[:5])
            notes.append(f"These seeds do not tell {listed}{'; and others' if len(close) > 5 else ''}.")
        return notes

    def _about(self, agent: AgentResult) -> list[str]:
        notes, summaries = [], [run.summary for run in agent.finished]
        if (capped := sum(summary["capped"] for summary in summaries)) and not agent.per_step:
            played = sum(summary["eval_episodes"] for summary in summaries)
            counted = f" Each counts as {HORIZON:,} steps." if "endless" in summaries[0] else ""
            notes.append(f"{agent.label}: {capped:,} of {played:,} episodes did not end.{counted}")
        if (
            any(other.agent.startswith(f"{summaries[0]['agent']} (") for other in self.scored)
            and agent.runs[0].path
        ):
            notes.append(
                f"{agent.label} is {agent.runs[0].path}{' and others' if len(summaries) > 1 else ''}."
            )
        if any(summary.get("updates") == 0 for summary in summaries):
            notes.append(f"{agent.label} made no update: its runs ended within the warm-up.")
        notes += shared_findings(agent.label, summaries)
        if agent.scores.failures:
            notes.append(f"{agent.label} ranks below the agents that finished more of their runs.")
        return notes
