"""Builds a run's summary: the facts of its training, and its notes."""

from collections.abc import Iterator
from typing import Any

from rlplug.contracts.agent import Agent
from rlplug.envs.counter import StepCounter
from rlplug.evaluation.evaluator import HORIZON
from rlplug.evaluation.result import BROKEN, KEPT, Evaluation
from rlplug.plans.run_plan import RunPlan
from rlplug.runs.checkpoint import Standing
from rlplug.runs.record import Resume, Status
from rlplug.seeding import owns_global_generators
from rlplug.training.metrics import Metrics


def training_summary(
    plan: RunPlan,
    agent: Agent,
    counter: StepCounter,
    metrics: Metrics,
    exploration: str | None,
    status: Status,
    best: Standing | None,
) -> dict[str, Any]:
    """Return the part of a run's summary that is known without any test episode."""
    problem, (episodes, training_return) = plan.problems.training, metrics.totals()
    heeds_masks = agent.uses_masks and not counter.swapped_actions
    return {
        "env": problem.name,
        "agent": plan.agent.agent.name,
        "exploration": exploration,
        "seed": plan.run_config.seed,
        "gamma": problem.gamma,
        "threshold": problem.builder.reward_threshold,
        "status": status.value,
        "learns": agent.learns,
        "steps": counter.step,
        "episodes": episodes,
        "seconds": metrics.clock.seconds,
        "training_return": training_return,
        # The best policy's return is known only once it has been tested.
        "best": {"return": None, "step": best.step} if best else None,
        "masks": ("used" if heeds_masks else "swapped") if problem.masked else None,
        "swapped_actions": counter.swapped_actions,
        "findings": [],
        **agent.summary(),
    }


def kept_limits(best: Standing | None, test: Evaluation) -> bool | None:
    """Say whether the run's policy keeps its limits: by its validation or, if it had none, by its test.

    Without limits, or where the test cannot tell, that is None.
    """
    if best and best.excess:
        return best.keeps_limits
    verdicts = {found["verdict"] for found in test.constraints.values()}
    return True if verdicts == {KEPT} else False if BROKEN in verdicts else None


def _limit_notes(summary: dict[str, Any]) -> Iterator[str]:
    if summary.get("kept_limits") is False and summary["learns"]:
        which = "the one that came nearest" if summary["best"] else "its last"
        yield (
            f"No policy was shown to keep the limits, and the run gives {which}. They may be out of reach, "
            "or need more steps."
        )
    for key, found in summary.get("constraints", {}).items():
        if found["verdict"] == BROKEN:
            mean = summary["info"][found["kpi"]]
            yield f"In the test, {key} adds up to {mean:.4g} an episode, above its limit of {found['limit']:g}."


def run_notes(plan: RunPlan, agent: Agent, summary: dict[str, Any], resumes: list[Resume]) -> list[str]:
    """Say in words what a user should know about how the run went."""
    problems, notes = plan.problems, [*plan.notes]
    if (start := agent.task.started_from) and start["how"] == "took over":
        notes.append(f"It started from what {start['source']} had learned.")
    elif start:
        because = f" It could not take over its weights: {start['because']}." if "because" in start else ""
        notes.append(
            f"It first imitated {start['steps']:,} steps of {start['source']}, apart from its budget.{because}"
        )
    if summary.get("updates") == 0:
        notes.append("The agent made no update, so it is as it began. A run may end within its warm-up.")
    if summary["swapped_actions"]:
        notes.append(
            f"{summary['swapped_actions']:,} illegal actions were swapped for legal ones in training."
        )
    notes += [*summary.get("missing_keys", {}).values(), *_limit_notes(summary)]
    if summary.get("capped") and not summary["endless"]:
        notes.append(
            f"{summary['capped']} evaluation episodes did not end. Each counts as {HORIZON:,} steps."
        )
    if problems.test.factory.is_single_instance and summary["learns"]:
        notes.append(
            f"{problems.test.name} is one instance that cannot be copied, so it was scored as training left it."
        )
    if not owns_global_generators():
        notes.append(
            "Other threads are running, so the global generators of Python, NumPy and torch were not seeded. "
            "What draws from them does not repeat."
        )
    for resume in resumes:
        at = f"step {resume.step:,}"
        if resume.inexact:
            notes.append(f"Resumed at {at} from fresh episodes, because {resume.inexact}.")
        if resume.unkept:
            notes.append(
                f"The resume at {at} could not keep {', '.join(resume.unkept)}. If that matters between episodes, "
                "give the environment state_dict() and load_state_dict(state)."
            )
        if resume.changed:
            notes.append(f"Before the resume at {at}, this changed: {', '.join(resume.changed)}.")
        if resume.new_problem:
            notes.append(
                f"From {at} on it is another problem: the agent went on from what it had learned, and the best "
                "policy is chosen anew."
            )
    return notes
