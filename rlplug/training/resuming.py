"""Resumes the run in a folder, and records what has changed since it was saved."""

from dataclasses import replace

from rlplug.config.stored import same_data
from rlplug.config.values import decode
from rlplug.envs.fingerprint import Changes
from rlplug.envs.snapshot import name_of
from rlplug.errors import RlplugError
from rlplug.plans.run_plan import RunPlan
from rlplug.plans.stored_run import returned_checkpoint
from rlplug.registry.catalog import lookup
from rlplug.runs.checkpoint import Checkpoint
from rlplug.runs.folder import BEST, RECORD, RunFolder, reporting_damage
from rlplug.runs.record import Record, Resume
from rlplug.runs.tensors import FORMAT
from rlplug.spaces.matching import check_spaces
from rlplug.training.options import ResumePoint, RunOptions
from rlplug.training.run import Run
from rlplug.training.trainer import Trainer

_PROBLEM_KEYS = ("env", "eval_env", "wrappers")


def train_into(plan: RunPlan, folder: RunFolder, record: Record, options: RunOptions) -> Run:
    """Start a run in a claimed folder or, if that holds this very run unfinished, resume it."""
    if (folder.path / RECORD).exists() and same_data((stored := folder.read_record()).config, record.config):
        last = last_checkpoint(folder)
        if not (is_done(stored, last) or _env_changes(plan, stored, last).is_another_problem):
            return resume_run(plan, folder, stored, last, options)
    folder.require_free()
    return Trainer(plan, options, folder, record).run()


def last_checkpoint(folder: RunFolder) -> Checkpoint | None:
    return folder.read_checkpoint(resumable=True) if folder.step_checkpoints() else None


def is_done(record: Record, last: Checkpoint | None) -> bool:
    """Say if nothing is left to do. A finished run whose last checkpoint was deleted has work again."""
    return record.is_finished and last is not None and last.trainer.step == record.summary["steps"]


def resume_run(
    plan: RunPlan, folder: RunFolder, record: Record, last: Checkpoint | None, options: RunOptions
) -> Run:
    """Train on from the checkpoint `last`, or from the beginning if there is none, and record the resume."""
    env_changes = _env_changes(plan, record, last)
    changed = [*env_changes.changed, *_code_changes(plan, record)]
    step, inexact = (last.trainer.step, last.trainer.inexact) if last else (0, None)
    new_problem = last is not None and env_changes.is_another_problem
    entry = Resume(
        step=step,
        exact=False if inexact or changed else True if plan.provenance.model else None,
        inexact=inexact if step < plan.steps else None,
        changed=changed,
        new_problem=new_problem,
    )
    updates = {"config": plan.config, "format": FORMAT, "resumes": [*record.resumes, entry]}
    resume_point = _resume_point(plan, folder, record, last, keep_best=not new_problem) if last else None
    trainer = Trainer(
        plan, options, folder, record.model_copy(update=dict(plan.provenance) | updates), resume_point
    )
    # The folder changes only now, since building the trainer may refuse the resume.
    if last and is_done(record, last):
        _keep_finished_policy(folder, record, last)
    if new_problem and BEST in folder.checkpoints():
        folder.rename_policy(BEST, f"best-before-{step}")
    return trainer.run()


def _resume_point(
    plan: RunPlan, folder: RunFolder, record: Record, last: Checkpoint, *, keep_best: bool
) -> ResumePoint:
    """Check that the plan can train on from `last`, and gather what the trainer restores."""
    problem, resume = plan.problems.training, last.trainer.resume
    with reporting_damage(folder.path):
        check_spaces(last.stored_task(lookup).env_spaces, problem, problem.name)
        same_strategy = same_data(record.config["exploration"], plan.config["exploration"])
        strategy_name = last.summary["exploration"] if same_strategy else plan.strategy_name
    if resume is None:
        raise RlplugError(
            f"The last checkpoint in {folder.path} holds only a policy. Start a new run from it, with init."
        )
    if not same_data(record.config["env"], plan.config["env"]):
        # The old environment's state may not fit the new one.
        last = replace(last, trainer=replace(last.trainer, resume=replace(resume, envs=[])))
    best = folder.read_checkpoint(BEST) if keep_best and BEST in folder.checkpoints() else None
    return ResumePoint(last, best, strategy_name)


def _keep_finished_policy(folder: RunFolder, record: Record, last: Checkpoint) -> None:
    """Save the policy that the finished run returned, with that run's metrics and scores."""
    returned = folder.read_checkpoint(BEST) if returned_checkpoint(folder, record) == BEST else last
    finished = replace(returned, trainer=last.trainer, summary=record.summary)
    folder.write_policy(f"finished-{last.trainer.step}", finished)


def _env_changes(plan: RunPlan, record: Record, last: Checkpoint | None) -> Changes:
    """Find how the environments differ from those that the run was trained and validated on."""
    changed = [f"the {key}" for key in _PROBLEM_KEYS if not same_data(record.config[key], plan.config[key])]
    if plan.provenance.model != record.model:
        changed.append("the environment's model")
    if changed:
        return Changes(changed, repeats=True, is_another_problem=True)
    # An instance that is given again has moved on in whatever training changes.
    resume = last.trainer.resume if last and plan.problems.training.builder.given else None
    states = [saved.state for saved in resume.envs if saved] if resume else []
    changed_by_training = [
        name_of(decode(entry["path"])) for state in states for entry in (*state.changes, *state.unkept)
    ]
    stored = {role: found for role, found in record.fingerprints.items() if role != "test_env"}
    return plan.problems.changes_since(stored, changed_by_training)


def _code_changes(plan: RunPlan, record: Record) -> list[str]:
    """List the code and the packages that differ from those that the run was trained with."""
    now = plan.provenance
    return [
        *(f"the code of the {role}" for role in now.changed_sources(record)),
        *(f"{name} {record.versions[name]} to {now.versions[name]}" for name in now.changed_versions(record)),
    ]
