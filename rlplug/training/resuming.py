"""Resumes the run in a folder, and records what has changed since it was saved."""

from dataclasses import replace

from rlplug.config.stored import same_data
from rlplug.config.values import decode
from rlplug.envs.fingerprint import Changes
from rlplug.envs.snapshot import name_of
from rlplug.errors import RlplugError
from rlplug.plans.run_plan import RunPlan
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
    """Start a run in a claimed folder or, if that holds this very run unfinished, go on with it."""
    if not (folder.path / RECORD).exists():
        folder.require_free()
        return Trainer(plan, options, folder, record).run()
    earlier = folder.read_record()
    is_same = same_data(earlier.config, record.config)
    last = last_checkpoint(folder) if is_same else None
    if not is_same or is_done(earlier, last) or _changes(plan, earlier, last).is_another_problem:
        folder.require_free()
    return resume_run(plan, folder, earlier, last, options)


def last_checkpoint(folder: RunFolder) -> Checkpoint | None:
    return folder.read_checkpoint(resumable=True) if folder.step_checkpoints() else None


def is_done(record: Record, last: Checkpoint | None) -> bool:
    """Say if nothing is left to do. A finished run whose last checkpoint was deleted has work again."""
    return record.is_finished and last is not None and last.trainer.step == record.summary["steps"]


def resume_run(
    plan: RunPlan, folder: RunFolder, record: Record, last: Checkpoint | None, options: RunOptions
) -> Run:
    problem, now = plan.problems.training, plan.provenance
    changes = _changes(plan, record, last)
    other_problem, changed = changes.is_another_problem, [*changes.changed, *_changed_code(plan, record)]
    resume_point, inexact = None, None
    if last:
        with reporting_damage(folder.path):
            check_spaces(last.stored_task(lookup).env_spaces, problem, problem.name)
            resume = last.trainer.resume
            if resume is None:
                raise RlplugError(
                    f"The last checkpoint in {folder.path} holds only a policy. Start a new run from it, with init."
                )
            inexact = last.trainer.inexact
            same_strategy = same_data(record.config["exploration"], plan.config["exploration"])
            strategy_name = last.summary["exploration"] if same_strategy else plan.strategy_name
        if is_done(record, last):
            folder.write_policy(f"finished-{last.trainer.step}", replace(last, summary=record.summary))
        if other_problem and BEST in folder.checkpoints():
            folder.rename_policy(BEST, f"best-before-{last.trainer.step}")
        # The old environment's state may not fit the new one.
        if not same_data(record.config["env"], plan.config["env"]):
            last = replace(last, trainer=replace(last.trainer, resume=replace(resume, envs=[])))
        resume_point = ResumePoint(
            last, folder.read_checkpoint(BEST) if BEST in folder.checkpoints() else None, strategy_name
        )
    entry = Resume(
        step=last.trainer.step if last else 0,
        exact=False if inexact or changed else True if now.model else None,
        inexact=inexact if last and last.trainer.step < plan.steps else None,
        changed=changed,
        new_problem=bool(other_problem and last),
    )
    record = record.model_copy(
        update=dict(now) | {"config": plan.config, "format": FORMAT, "resumes": [*record.resumes, entry]}
    )
    return Trainer(plan, options, folder, record, resume_point).run()


def _changes(plan: RunPlan, record: Record, last: Checkpoint | None) -> Changes:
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


def _changed_code(plan: RunPlan, record: Record) -> list[str]:
    now = plan.provenance
    code = [role for role, mark in now.sources.items() if record.sources.get(role) != mark]
    upgraded = [name for name, number in now.versions.items() if record.versions.get(name, number) != number]
    return [
        *(f"the code of the {role}" for role in code),
        *(f"{name} {record.versions[name]} to {now.versions[name]}" for name in upgraded),
    ]
