"""Defines the findings that diagnostics report."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong. `name` is its kind, `seen` the evidence, and `fix` what most likely helps."""

    name: str
    seen: str
    fix: str

    def __str__(self) -> str:
        return f"{self.seen} {self.fix}"


def findings_in(summary: Mapping[str, Any]) -> list[Finding]:
    return [Finding(**stored) for stored in summary.get("findings", ())]


def shared_findings(label: str, summaries: Sequence[Mapping[str, Any]]) -> list[str]:
    """Give one line for each kind of finding among the runs of one agent, in the words of the first to have it."""
    kinds: dict[str, list[Finding]] = {}
    for found in (found for summary in summaries for found in findings_in(summary)):
        kinds.setdefault(found.name, []).append(found)
    return [f"{label}, in {len(same)} of {len(summaries)} runs: {same[0]}" for same in kinds.values()]


def log_findings(summary: Mapping[str, Any]) -> None:
    """Log a run's findings, which go to standard error unless a program has set logging up."""
    for found in findings_in(summary):
        logging.getLogger("rlplug.findings").warning("%s on %s: %s", summary["agent"], summary["env"], found)


FROZEN = Finding(
    "frozen-observation",
    "The observation never changed.",
    "See that reset and step build it from the present state. If there is nothing to observe, as in a bandit, "
    "make the space Discrete(1).",
)
IGNORED_ACTIONS = Finding(
    "ignored-actions",
    "Actions change nothing: from the same start, other actions gave the very same observations and rewards.",
    "See that step applies its action, and compares it with values that the action space really has.",
)
