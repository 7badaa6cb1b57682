"""Starts a run, or goes on with one."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import Field

from rlplug.api.job import Job
from rlplug.api.offers import Sources, use_plugins
from rlplug.api.plan import resolve
from rlplug.api.problem import Problem
from rlplug.api.run import Run
from rlplug.api.storage import StoredConfig, naming_damage, stored_task
from rlplug.config.options import Count, Options
from rlplug.config.reader import ConfigSource
from rlplug.config.run import Component, RunConfig, merged_settings
from rlplug.errors import RlplugError
from rlplug.runs.files import fresh_folder, locked
from rlplug.runs.folder import RunFolder
from rlplug.spaces.outline import check_spaces
from rlplug.training.session import DONE, Progress

Out = str | PathLike[str] | bool | None


class _Limits(Options):
    steps: Count | None = Field(None, ge=1)
    stop_at: Count | None = Field(None, ge=1)


def out_path(out: Out, *names: str) -> Path | None:
    if isinstance(out, bool):
        return fresh_folder(*names) if out else None
    return None if out is None else Path(out).expanduser()


def train(
    config: ConfigSource = None,
    *,
    out: Out = None,
    stop_at: int | None = None,
    plugins: Sources = (),
    overrides: Iterable[str] = (),
    progress: Progress | None = None,
    **settings: Any,
) -> Run:
    """Train an agent and evaluate it.

    `settings` are the keys of a config, such as `env`, `agent`, `exploration`, `steps` and `seed`. They
    are laid over `config`, a file or a dict, and `overrides` such as "agent.gamma=0.9" over both.
    `out` is a folder to save to, or True for a fresh one under `runs/`. `stop_at` pauses the run at the
    first end of an episode from that step on.
    """
    imports, stop_at = use_plugins(plugins), _Limits.parse({"stop_at": stop_at}, "train").stop_at
    data = merged_settings(config, settings, overrides)
    if plural := sorted(data.keys() & {"envs", "agents", "explorations", "seeds"}):
        raise RlplugError(f"{plural[0]} is a setting of compare. train takes one {plural[0][:-1]}.")
    data.pop("tune", None)  # a config for tune trains its untuned start
    setup = RunConfig.parse(data, "config")
    with Problem(setup.env, setup) as problem:
        job = Job(problem, setup)
        path = out_path(out, problem.name, job.plan.agent.name)
        if path is None:
            return job.run(problem.env, stop_at=stop_at, progress=progress)
        folder = RunFolder(path)
        with folder.claimed():
            return job.run(problem.env, folder, job.new_record(imports), stop_at=stop_at, progress=progress)


def resume(
    path: str | PathLike[str],
    *,
    steps: int | None = None,
    stop_at: int | None = None,
    plugins: Sources = (),
    progress: Progress | None = None,
    **objects: Any,
) -> Run:
    """Go on from a run's last checkpoint. `steps` is a new total, which extends a finished run.

    `objects` and `plugins` are as for `load`.
    """
    use_plugins(plugins)
    limits = _Limits.parse({"steps": steps, "stop_at": stop_at}, "resume")
    folder = RunFolder(Path(path).expanduser())
    folder.read_record()  # before the lock, which would create the folder
    with locked(folder.path):
        record = folder.read_record()
        setup = StoredConfig(folder.path, record, objects).setup(training=True)
        saved = folder.read_checkpoint(resumable=True) if folder.steps_saved() else None
        with naming_damage(folder.path):
            done, status = (saved["session"]["step"], saved["summary"]["status"]) if saved else (0, None)
        if limits.steps is not None and limits.steps != setup.steps:
            if limits.steps <= done:
                raise RlplugError(
                    f"The run has taken {done:,} steps already. steps is the new total, so give more."
                )
            setup = _with_total(setup, limits.steps, drop_target=status == "reached target")
        elif record["summary"].get("status") in DONE:
            raise RlplugError(
                f"The run is finished, after {done:,} steps. To extend it, give a new total of steps."
            )
        with Problem(setup.env, setup) as problem:
            job = Job(problem, setup)
            if saved:
                with naming_damage(folder.path):
                    check_spaces(stored_task(saved), problem.env, problem.name)
                    if objects.get("exploration") is None:  # a default's name says more than the config does
                        job.strategy_name = saved["summary"]["exploration"]
            if saved and record["summary"].get("status") in DONE:
                folder.write_policy(f"finished-{done}", {**saved, "summary": record["summary"]})
            record = _resumed_record(job, record, saved)
            return job.run(
                problem.env, folder, record, saved=saved, stop_at=limits.stop_at, progress=progress
            )


def _with_total(setup: RunConfig, total: int, *, drop_target: bool) -> RunConfig:
    """Schedules stay as they are, except a step size that would be zero for the rest of the run."""
    options = dict(setup.agent.options)
    for name in resolve("agent", setup.agent.target).cls.step_sizes:
        if isinstance(schedule := options.get(name), dict) and schedule.get("end") == 0:
            options[name] = {**schedule, "steps": total}
    target = None if drop_target else setup.target_return
    return setup.model_copy(
        update={"steps": total, "agent": Component(setup.agent.target, options), "target_return": target}
    )


def _resumed_record(job: Job, record: dict[str, Any], saved: dict[str, Any] | None) -> dict[str, Any]:
    now = job.provenance
    changed = [
        f"the {role}" if role == "registration" else f"the code of the {role}"
        for role, mark in now["sources"].items()
        if record["sources"].get(role) != mark
    ]
    changed += [
        f"{name} {record['versions'][name]} to {number}"
        for name, number in now["versions"].items()
        if record["versions"].get(name, number) != number
    ]
    if now["model"] != record["model"]:
        changed.append("the environment's model")
    inexact = saved["session"]["inexact"] if saved else None
    entry = {
        "step": saved["session"]["step"] if saved else 0,
        # Without a model, nothing rules out state that the environment keeps between episodes.
        "exact": False if inexact or changed else True if now["model"] else None,
        "inexact": inexact,
        "changed": changed,
    }
    return {**record, **now, "config": job.config, "summary": {}, "resumes": [*record["resumes"], entry]}
