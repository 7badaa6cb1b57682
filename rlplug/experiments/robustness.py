"""Sets out how each agent fares on each of the `test_envs`, and where it fares worst."""

from dataclasses import dataclass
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
    broken: tuple[str, ...] = ()
    """The variants on which the mean exceeds the limit."""

    @property
    def worst(self) -> str:
        return min(self.scores, key=lambda name: self.sign * self.scores[name].estimate)

    def records(self) -> list[dict[str, Any]]:
        return [
            {"agent": self.agent, "measure": self.label, "variant": name, "score": scores.estimate}
            | dict(zip(("low", "high"), scores.interval() or (None, None)))
            | {"limit": self.limit, "is_worst": name == self.worst}
            for name, scores in self.scores.items()
        ]


def profiles_of(agent: AgentResult, ranked_name: str) -> list[Profile]:
    """Return the profile of what the agent is ranked by, and of each cost that has a limit."""
    judged = agent.judgement
    variants = {name: judged.on(name) for name in judged.summaries[0].get("test_envs", {})}
    ranked = {name: variant.ranked for name, variant in variants.items() if variant.ranked}
    found = (
        []
        if ranked_name in judged.limits
        else [Profile(agent.label, ranked_name, ranked, judged.criteria.sign)]
    )
    for label, limit in judged.limits.items():
        costs = {name: variant.cost(label) for name, variant in variants.items()}
        broken = tuple(name for name, variant in variants.items() if variant.excesses[label])
        found.append(Profile(agent.label, label, costs, -1, limit, broken))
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
            ", ".join(profile.broken),
        ]
        for profile in profiles
    ]
    return Table(
        ["agent", "test_envs", *names, "worst case", "on", "over the limit on"], rows
    ).without_empty_columns()
