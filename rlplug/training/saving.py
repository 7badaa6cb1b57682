"""Writes a run to its folder, while it trains or afterwards."""

from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from rlplug.config.run import RunConfig
from rlplug.contracts.agent import Agent
from rlplug.envs.counter import StepCounter
from rlplug.envs.normalization import Statistics, statistics_of
from rlplug.errors import RlplugError
from rlplug.plans.problems import Problems
from rlplug.plans.run_plan import RunPlan
from rlplug.registry.catalog import catalog
from rlplug.runs.checkpoint import Checkpoint, TrainerState
from rlplug.runs.folder import BEST, RunFolder
from rlplug.runs.record import Record, Status
from rlplug.runs.tensors import FORMAT
from rlplug.training.metrics import Metrics
from rlplug.training.summary import training_summary


@dataclass
class RunWriter:
    """Writes a run's checkpoints, metrics and record, and holds the latest record."""

    folder: RunFolder
    record: Record
    has_failed: bool = False
    """This is True if the latest checkpoint could not be written."""

    def update(self, **fields: Any) -> None:
        """Write the record, with these fields changed."""
        self.record = self.record.model_copy(update=fields)
        self.folder.write_record(self.record)

    def write_last(self, checkpoint: Checkpoint) -> None:
        """Write the checkpoint, and then the metrics and the summary that follow from it."""
        self.has_failed = True
        self.folder.write_last(checkpoint)
        self.has_failed = False
        metrics = Metrics.of(checkpoint)
        self.folder.write_metrics(metrics.rows(), metrics.columns)
        self.update(summary=checkpoint.summary)

    def note_inexact(self, **reasons: Any) -> None:
        """Note that the latest resume has turned out not to be exact."""
        *earlier, latest = self.record.resumes
        latest = latest.model_copy(update={"exact": False, **reasons})
        self.record = self.record.model_copy(update={"resumes": [*earlier, latest]})


def save_trained(
    run_config: RunConfig,
    record: Record | None,
    agent: Agent,
    state: TrainerState | None,
    best: Checkpoint | None,
    summary: dict[str, Any],
    folder: RunFolder,
) -> None:
    """Write a run that was trained in this process. It is given no plan, whose model could be large to hold."""
    if state is None or state.step != summary["steps"]:
        raise RlplugError(
            "This run ended in a state that is not worth saving. Its folder has the last good one."
        )
    if record is None:
        plan = RunPlan.of(Problems.of(run_config.env, run_config), run_config, stored_format=FORMAT)
        record = plan.new_record(catalog().plugins.sources)
        record = record.model_copy(update={"fingerprints": plan.problems.fingerprints})
    if best:
        folder.write_policy(BEST, best)
    RunWriter(folder, record).write_last(Checkpoint.of(agent, state, summary))


def save_from_own_loop(
    plan: RunPlan, agent: Agent, statistics: Statistics, folder: RunFolder, record: Record
) -> None:
    """Write an agent's policy as a run. It has no metrics and no score, since the loop is its user's."""
    counter, metrics = StepCounter(), Metrics(plan.steps)
    counted = agent.task.explorer.step if agent.task.explorer else getattr(agent, "steps", 0)
    counter.step = counted if isinstance(counted, int) else 0
    summary = training_summary(plan, agent, counter, metrics, plan.strategy_name, Status.SAVED, None)
    summary |= {"init": agent.task.started_from, "notes": []}
    state = TrainerState(step=counter.step, metrics=metrics.state_dict())
    checkpoint = replace(Checkpoint.of(agent, state, summary), wrapper_statistics=statistics)
    record = record.model_copy(update={"fingerprints": plan.problems.fingerprints})
    RunWriter(folder, record).write_last(checkpoint.policy_only())


def loop_statistics(plan: RunPlan, agent: Agent, env: Any) -> Statistics:
    """Give the statistics of each `NormalizeObservation` behind which the user's loop has stepped `env`, if known."""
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
