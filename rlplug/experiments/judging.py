"""Judges the runs of one agent by their KPIs, their constraints and `rank_by`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rlplug.config.criteria import RETURN, WRAPPED_RETURN, Criteria
from rlplug.evaluation.evaluator import HORIZON
from rlplug.evaluation.result import KEPT
from rlplug.experiments.statistics import Scores

WRAPPED = "return after the wrappers"
_ROUNDING = 1e-6  # costs in float32 may add up to this share more than a limit that they meet
_ZERO = {"mean": 0.0, "standard_error": 0.0, "min": 0.0, "max": 0.0}


def ranked_label(criteria: Criteria) -> str:
    """Return the label of what `rank_by` names."""
    labels = {kpi.name: f"{kpi.key} ({kpi.reduction})" for kpi in criteria.kpis}
    return (labels | {RETURN: RETURN, WRAPPED_RETURN: WRAPPED})[criteria.ranked]


@dataclass(frozen=True)
class Measure:
    """One quantity over an agent's runs, with its extremes over all their test episodes."""

    scores: Scores
    lowest: float | None = None
    highest: float | None = None


@dataclass(frozen=True)
class Judgement:
    """The test scores of an agent's finished runs on one problem."""

    summaries: Sequence[dict[str, Any]]
    criteria: Criteria
    failures: int = 0
    per_step: bool = False

    @cached_property
    def returns(self) -> Scores:
        key, unit = ("reward_per_step", HORIZON) if self.per_step else ("mean_return", 1)
        return Scores.of(self.summaries, key, self.failures, unit)

    @cached_property
    def limits(self) -> dict[str, float]:
        """Return each limit under the label of its KPI."""
        return {f"{key} (sum)": limit for key, limit in self.criteria.limits.items()}

    @cached_property
    def kpis(self) -> dict[str, Measure]:
        """Return each KPI under its label. It is a plain mean, since a limit holds for rare episodes too."""
        each = [*map(self._samples, self.summaries)]
        found = {}
        for label in dict.fromkeys(label for samples in each for label in samples):
            absent = _ZERO if "=" in label else None  # a word that one run met, and another did not
            own = {s["seed"]: samples.get(label, absent) for s, samples in zip(self.summaries, each)}
            found[label] = self._measure({seed: sample for seed, sample in own.items() if sample})
        return found

    def _samples(self, summary: dict[str, Any]) -> dict[str, dict[str, Any]]:
        if "kpis" not in summary:  # formats 1 and 2 kept only the mean of the last steps
            means = summary.get("info", {})
            return {f"{key} (last)": {"mean": mean} for key, mean in means.items() if mean is not None}
        # A cost may be reported only when it arises, and so never by a safe policy.
        never = [kpi for kpi in self.criteria.kpis if kpi.key in summary["missing_keys"]]
        samples = {sample["label"]: sample for sample in summary["kpis"].values()}
        samples |= {f"{kpi.key} ({kpi.reduction})": _ZERO for kpi in never if kpi.reduction == "sum"}
        if any(other.get(WRAPPED_RETURN) for other in self.summaries):
            plain = {"mean": summary["mean_return"], "standard_error": summary["standard_error"]}
            samples[WRAPPED] = summary[WRAPPED_RETURN] or plain
        return samples

    def _measure(self, samples: dict[int, dict[str, Any]]) -> Measure:
        error = np.sqrt(np.mean([(sample.get("standard_error") or 0.0) ** 2 for sample in samples.values()]))
        means = {seed: sample["mean"] for seed, sample in samples.items()}
        extremes = [sample[end] for sample in samples.values() for end in ("min", "max") if end in sample]
        scores = Scores(means, float(error), failures=self.failures, trims=False)
        return Measure(scores, min(extremes, default=None), max(extremes, default=None))

    @cached_property
    def ranked(self) -> Scores | None:
        """Return what `rank_by` names, or None if no episode reported it."""
        label = ranked_label(self.criteria)
        if label in self.kpis:
            return self.kpis[label].scores
        return self.returns if self.summaries and label in (RETURN, WRAPPED) else None

    @cached_property
    def merit(self) -> Scores:
        """Return `ranked` with the sign that makes more better. A run that lacks it counts as failed."""
        scores, sign = self.ranked or Scores({}), self.criteria.sign
        return replace(
            scores,
            by_seed={seed: sign * score for seed, score in scores.by_seed.items()},
            allowance=scores.allowance if sign > 0 else scores.allowance[::-1],
            failures=self.failures + len(self.summaries) - len(scores.by_seed),
        )

    def cost(self, label: str) -> Scores:
        """Return a cost that has a limit. It is 0 if no episode reported a number for it."""
        return (self.kpis.get(label) or self._measure({s["seed"]: _ZERO for s in self.summaries})).scores

    @cached_property
    def excesses(self) -> dict[str, float]:
        """Return the share of each limit by which the mean cost exceeds it, or for a limit of 0 that cost."""
        found = {}
        for label, limit in self.limits.items() if self.summaries else ():
            over = self.cost(label).estimate - limit
            found[label] = over / (abs(limit) or 1) if over > _ROUNDING * abs(limit) else 0.0
        return found

    @property
    def excess(self) -> float:
        return sum(self.excesses.values())

    @property
    def rank_key(self) -> tuple[float, float]:
        """Those that keep the limits come first, by merit, and then those that are nearest to them."""
        return self.excess, -self.merit.estimate if self.merit.by_seed else np.inf

    @cached_property
    def each_run(self) -> list[Judgement]:
        return [replace(self, summaries=[summary], failures=0) for summary in self.summaries]

    @property
    def runs_within_limits(self) -> int:
        return sum(not run.excess for run in self.each_run)

    @property
    def clearly_keeps(self) -> bool:
        """Say whether each run's episodes show, beyond chance, that it keeps every limit."""
        return all(
            found["verdict"] == KEPT for s in self.summaries for found in s.get("constraints", {}).values()
        )

    @cached_property
    def variants(self) -> dict[str, Judgement]:
        """Judge the same runs on each of their `test_envs`."""
        return {
            name: replace(self, summaries=[own | own["test_envs"][name] for own in self.summaries])
            for name in self.summaries[0].get("test_envs", {})
        }

    @property
    def broken_variants(self) -> list[str]:
        return [name for name, variant in self.variants.items() if variant.excess]
