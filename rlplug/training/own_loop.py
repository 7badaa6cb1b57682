"""Writes an agent alone as a run, without what a resume would need."""

from contextlib import closing
from dataclasses import replace
from typing import Any

from rlplug.contracts.agent import Agent
from rlplug.envs.counter import StepCounter
from rlplug.envs.normalization import Statistics, statistics_of
from rlplug.errors import RlplugError
from rlplug.plans.run_plan import RunPlan
from rlplug.runs.checkpoint import Checkpoint, SessionState
from rlplug.runs.folder import RunFolder
from rlplug.runs.record import Record
from rlplug.training.curve import Curve
from rlplug.training.saving import write_metrics
from rlplug.training.summary import training_summary


def loop_statistics(plan: RunPlan, agent: Agent, env: Any) -> Statistics:
    """The statistics of each `NormalizeObservation` behind which the user's loop has stepped `env`, if known."""
    with closing(plan.problems.training.factory.open()) as fresh:
        expected = len(fresh.statistics())
    found = [] if env is None else statistics_of(env)
    if len(found) >= expected:
        if all(statistics["count"] >= 1 for statistics in found):
            return found
        if len(found) == len(agent.task.wrapper_statistics):  # no loop has run since `init` brought these
            return agent.task.wrapper_statistics
    raise RlplugError(
        "This agent cannot act without the statistics of NormalizeObservation, which are in the environment that "
        "your loop stepped. Give that one, with all its wrappers: rlplug.save(agent, path, env=env)."
    )


def save_as_run(
    plan: RunPlan, agent: Agent, statistics: Statistics, folder: RunFolder, record: Record
) -> None:
    """It has no curve and no score, and holds only the policy, since the loop's state is its user's."""
    counter, curve = StepCounter(), Curve(plan.steps)
    counted = agent.task.explorer.step if agent.task.explorer else getattr(agent, "steps", 0)
    counter.step = counted if isinstance(counted, int) else 0
    summary = training_summary(plan, agent, counter, curve, plan.strategy_name, "saved", None)
    summary |= {"init": agent.task.started_from, "notes": []}
    state = SessionState(
        step=counter.step,
        swapped_actions=0,
        best=None,
        reached_target=False,
        reward_range=[0.0, 0.0],
        curve=curve.state_dict(),
        inexact=None,
    )
    checkpoint = replace(Checkpoint.of(agent, state, summary), wrapper_statistics=statistics)
    write_agent(folder, checkpoint, record.model_copy(update={"fingerprints": plan.problems.fingerprints}))


def write_agent(folder: RunFolder, checkpoint: Checkpoint, record: Record) -> None:
    """Write a run whose only checkpoint is this policy."""
    folder.write_last(checkpoint.policy_only())
    write_metrics(folder, checkpoint)
    folder.write_record(record.model_copy(update={"summary": checkpoint.summary}))
