"""Writes an agent that no session has trained as a run."""

from rlplug.contracts.agent import Agent
from rlplug.envs.tally import Tally
from rlplug.plans.run_plan import RunPlan
from rlplug.runs.checkpoint import Checkpoint, SessionState
from rlplug.runs.folder import RunFolder
from rlplug.runs.record import Record
from rlplug.training.curve import Curve
from rlplug.training.saving import write_metrics
from rlplug.training.summary import training_summary


def save_as_run(plan: RunPlan, agent: Agent, folder: RunFolder, record: Record) -> None:
    """It has no curve and no score, and holds only the policy, since the loop's state is its user's."""
    tally, curve = Tally(), Curve(plan.steps)
    counted = agent.task.explorer.step if agent.task.explorer else getattr(agent, "steps", 0)
    tally.step = counted if isinstance(counted, int) else 0
    summary = training_summary(plan, agent, tally, curve, plan.strategy_name, "saved", None)
    summary |= {"init": agent.task.started_from, "notes": []}
    state = SessionState(
        step=tally.step,
        swapped_actions=0,
        best=None,
        reached_target=False,
        reward_range=[0.0, 0.0],
        curve=curve.state_dict(),
        inexact=None,
    )
    checkpoint = Checkpoint.of(agent, state, summary).policy_only()
    folder.write_last(checkpoint)
    write_metrics(folder, checkpoint)
    folder.write_record(record.model_copy(update={"summary": summary, "data": plan.problems.data_digests()}))
