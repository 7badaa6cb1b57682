"""Sets out how each agent fares on each of the `test_envs`, and where it fares worst."""

from dataclasses import dataclass, field
from typing import Any

from rlplug.experiments.results import AgentResult
from rlplug.experiments.statistics import Scores
from rlplug.views.text import Table, shown


@dataclass(frozen=True)
class Profile:
    """One quantity of one agent, on each variant."""

    agent: str
    label: str
    scores: dict[str, Scores]
    sign: int
    """It is -1 if less is better."""
    limit: float | None = None
    runs_over: dict[str, int] = field(default_factory=dict)
    """How many runs exceed the limit on each variant. A mean over seeds would hide a few."""

    @property
    def worst(self) -> str:
        return min(self.scores, key=lambda name: self.sign * self.scores[name].estimate)

    def records(self) -> list[dict[str, Any]]:
        return [
            {"agent": self.agent, "measure": self.label, "variant": name, "score": scores.estimate}
            | dict(zip(("low", "high"), scores.interval() or (None, None)))
            | {
                "limit": self.limit,
                "runs_over_limit": self.runs_over.get(name),
                "is_worst": name == self.worst,
            }
            for name, scores in self.scores.items()
        ]


def profiles_of(agent: AgentResult, ranked_name: str) -> list[Profile]:
    """Return the profile of what the agent is ranked by, and of each cost that has a limit."""
    judged, variants = agent.judgement, agent.judgement.variants
    ranked = {name: variant.ranked for name, variant in variants.items() if variant.ranked}
    found = (
        []
        if ranked_name in judged.limits
        else [Profile(agent.label, ranked_name, ranked, judged.criteria.sign)]
    )
    for label, limit in judged.limits.items():
        costs = {name: variant.cost(label) for name, variant in variants.items()}
        over = {name: sum(run.excesses[label] > 0 for run in own.each_run) for name, own in variants.items()}
        found.append(Profile(agent.label, label, costs, -1, limit, over))
    return [profile for profile in found if profile.scores]


def robustness_table(profiles: list[Profile]) -> Table:
    names = [*dict.fromkeys(name for profile in profiles for name in profile.scores)]
    rows = [
        [
            profile.agent,
            profile.label if profile.limit is None else f"{profile.label}, at most {shown(profile.limit)}",
            *(profile.scores[name].estimate if name in profile.scores else None for name in names),
            profile.scores[profile.worst].estimate,
            profile.worst if len({scores.estimate for scores in profile.scores.values()}) > 1 else "any",
            ", ".join(
                f"{name} ({count} of {len(profile.scores[name].values)})"
                for name, count in profile.runs_over.items()
                if count
            ),
        ]
        for profile in profiles
    ]
    return Table(
        ["agent", "test_envs", *names, "worst case", "on", "runs over the limit"], rows
    ).without_empty_columns()
