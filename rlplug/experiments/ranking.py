"""Ranks the agents on each environment, as a table and in words."""

from collections import defaultdict
from functools import cached_property
from itertools import pairwise
from typing import Any

from rlplug.config.criteria import RETURN, Criteria
from rlplug.diagnostics.finding import shared_findings
from rlplug.evaluation.evaluator import HORIZON
from rlplug.experiments.judging import WRAPPED, ranked_label
from rlplug.experiments.labels import setting_words
from rlplug.experiments.results import AgentResult, RunResult
from rlplug.experiments.reuse import NOT_REPLAYED
from rlplug.experiments.robustness import Profile, profiles_of, robustness_table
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
        self.criteria = self.scored[0].judgement.criteria if self.scored else Criteria()
        self.ranked_name = self.score_name if self.criteria.ranked == RETURN else ranked_label(self.criteria)
        summaries = [
            summary
            for agent in self.scored
            for own in agent.judgement.summaries
            for summary in (own, *own.get("test_envs", {}).values())
        ]
        self._missing_keys = {
            key: message
            for key, message in (summaries[0].get("missing_keys", {}) if summaries else {}).items()
            if all(key in summary.get("missing_keys", {}) for summary in summaries)
        }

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
                "chance": chance_to_beat(first.judgement.merit, second.judgement.merit),
                "clear": is_clearly_better(first.judgement.merit, second.judgement.merit),
            }
            for place, first in enumerate(self.scored)
            for second in self.scored[place + 1 : None if len(self.scored) <= MAX_PAIRED else place + 2]
            if not second.judgement.excess  # which ranks by its costs, and not by its merit
        ]

    @cached_property
    def kpis(self) -> list[dict[str, Any]]:
        """Return each KPI of each agent, with its interval over seeds and its extreme episodes."""
        return [
            {"env": self.env, "kpi": label, "agent": agent.label, "mean": measure.scores.estimate}
            | dict(zip(("low", "high"), measure.scores.interval() or (None, None)))
            | {
                "lowest": measure.lowest,
                "highest": measure.highest,
                "limit": agent.judgement.limits.get(label),
            }
            for label in dict.fromkeys(label for agent in self.scored for label in agent.judgement.kpis)
            if label.rpartition(" (")[0] not in self._missing_keys
            for agent in self.scored
            if (measure := agent.judgement.kpis.get(label))
        ]

    @cached_property
    def profiles(self) -> list[Profile]:
        return [profile for agent in self.scored for profile in profiles_of(agent, self.ranked_name)]

    def tables(self) -> list[Table]:
        """Return the ranking, and where there are any, the KPIs and the scores on the `test_envs`."""
        kpis = [
            {"KPI": kpi["kpi"], "agent": kpi["agent"], "mean": kpi["mean"], "95% interval": _interval(kpi)}
            | {"lowest episode": kpi["lowest"], "highest episode": kpi["highest"], "limit": kpi["limit"]}
            for kpi in self.kpis
        ]
        tables = [
            self.table(),
            Table.from_records(kpis).without_empty_columns(),
            robustness_table(self.profiles),
        ]
        return [table for table in tables if table.rows]

    def table(self) -> Table:
        following = {pair["first"]: f"{pair['chance']:.0%}" for pair in reversed(self.pairs)}
        rows = [self._shown_row(agent.row, following.get(agent.label)) for agent in self.agents]
        return Table.from_records(rows).without_empty_columns()

    def _shown_row(self, row: dict[str, Any], beats_next: str | None) -> dict[str, Any]:
        return {
            "agent": row["agent"],
            "exploration": row["exploration"] or "its own",
            "keeps limits": self._keeps(row),
            self.ranked_name: row.get("ranked"),
            self.score_name: row["return"],
            "95% interval": _interval(row),
            WRAPPED: row.get("ranked") if self.ranked_name == WRAPPED else row.get("wrapped_return"),
            "beats next": beats_next,
            "regret": row["regret"],
            "in training": row["training_return"],
            "steps": row["steps"],
            "seconds": row["seconds"] and round(row["seconds"], 2),
            "steps to goal": row["steps_to_threshold"],
            "seconds to goal": row["seconds_to_threshold"] and round(row["seconds_to_threshold"], 2),
            "masks": row["masks"],
            "failed": row["failed"] or None,
        }

    def _keeps(self, row: dict[str, Any]) -> str | None:
        if "keeps_limits" not in row:
            return None
        if row["keeps_limits"] and self._missing_keys.keys() & self.criteria.limits.keys():
            return "unknown"
        return (
            f"{'yes' if row['keeps_limits'] else 'NO'} ({row['runs_within_limits']} of {row['seeds']} runs)"
        )

    @property
    def caution(self) -> str | None:
        """Say why the winner is not known to keep the limits, if it is not."""
        if not (self.scored and self.criteria.limits):
            return None
        if unseen := sorted(self._missing_keys.keys() & self.criteria.limits.keys()):
            return f"No run reported {', '.join(unseen)}, so that limit was not tested."
        winner = self.scored[0]
        best = winner.judgement.each_run[winner.finished.index(winner.best)]
        if best.excess:
            return "The best run does not keep the limits. It only comes nearest to them."
        if best.broken_variants:
            return f"The best run does not keep the limits on {', '.join(best.broken_variants)}."
        return None

    def notes(self) -> list[str]:
        notes = self._about_the_scores() if self.scored else []
        notes += [*self._about_the_criteria(), *self._missing_keys.values()]
        for agent in self.scored:
            notes += self._about(agent)
        if any(run.unchecked for agent in self.agents for run in agent.runs):
            notes.append(NOT_REPLAYED)
        failed = [(agent.label, run) for agent in self.agents for run in agent.runs if run.error]
        notes += [f"FAILED: {label}, seed {run.seed}: {run.error}" for label, run in failed[:10]]
        if len(failed) > 10:
            notes.append(f"FAILED: {len(failed) - 10} more runs.")
        return notes

    def _about_the_criteria(self) -> list[str]:
        order = f"the {'lowest' if self.criteria.sign < 0 else 'highest'} {self.ranked_name}"
        if not self.criteria.limits:
            is_usual = self.criteria.ranked == RETURN and self.criteria.sign > 0
            return [] if is_usual else [f"Agents rank by {order}."]
        notes = [
            f"Agents whose mean costs keep the limits come first, by {order}. The others rank by their excess."
        ]
        for kpi in self.kpis:
            if None not in (kpi["limit"], kpi["low"]) and kpi["low"] < kpi["limit"] < kpi["high"]:
                notes.append(
                    f"These seeds do not tell whether {kpi['agent']} keeps the limit on {kpi['kpi']}."
                )
        return [*notes, self.caution] if self.caution else notes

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


def _interval(row: dict[str, Any]) -> str | None:
    return None if row["low"] is None else f"{shown(row['low'])} to {shown(row['high'])}"
