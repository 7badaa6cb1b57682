"""Defines `train` and `resume`."""

import logging
import warnings
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import Field

from rlplug.api.plugins import Sources, use_plugins
from rlplug.config.options import Count, Options
from rlplug.config.reader import ConfigSource, listed_settings, user_path
from rlplug.config.run import COMPONENTS, PLURALS, Component, RunConfig, merged_settings
from rlplug.config.stored import same_data
from rlplug.contracts.agent import Agent
from rlplug.diagnostics.finding import log_findings
from rlplug.errors import RlplugError, short_path
from rlplug.plans.problems import Problems
from rlplug.plans.resolving import resolve
from rlplug.plans.run_plan import RunPlan, modules_named_by
from rlplug.plans.stored_run import StoredConfig
from rlplug.runs.files import fresh_folder
from rlplug.runs.folder import RunFolder, move_aside
from rlplug.runs.record import Record
from rlplug.training.options import Progress, RunOptions
from rlplug.training.resuming import is_done, last_checkpoint, resume_run, train_into
from rlplug.training.run import Run
from rlplug.training.trainer import Trainer

Out = str | PathLike[str] | bool | None


class _Limits(Options):
    """The counts of steps that `train` and `resume` take as arguments."""

    steps: Count | None = Field(None, ge=1)
    stop_at: Count | None = Field(None, ge=1)


def out_path(out: Out, *names: str) -> Path | None:
    """Return the folder that `out` names. For True, make a new one under `runs/`, which is named after `names`."""
    if isinstance(out, bool):
        return fresh_folder(*names) if out else None
    return None if out is None else user_path(out, "out")


def train(
    config: ConfigSource = None,
    *,
    out: Out = None,
    overwrite: bool = False,
    stop_at: int | None = None,
    plugins: Sources = (),
    overrides: Iterable[str] = (),
    progress: Progress | None = None,
    **settings: Any,
) -> Run:
    """Train an agent and evaluate it.

    `settings` are the keys of a config, such as `env`, `agent`, `exploration`, `steps` and `init`. They
    are laid over `config`, a file or a dict, and `overrides` such as "agent.gamma=0.9" over both.
    `config` may also be a run's folder, whose stored config then trains that run anew.
    `out` is a folder to save to, or True for a fresh one under `runs/`. If it holds this very run,
    unfinished, that goes on. With `overwrite`, a run that is there is first moved aside, to `NAME-earlier-N`.
    `stop_at` pauses the run at the first end of an episode from that step on.
    """
    imports, stop_at = use_plugins(plugins), _Limits.parse({"stop_at": stop_at}, "train").stop_at
    if not isinstance(out, bool):
        out = out_path(out)  # before an environment can change the working folder
    run_config, plan = _config_and_plan(config, settings, overrides)
    if isinstance(plan.agent.agent.source, Agent):
        raise RlplugError(
            "This agent is trained already, and train would teach it nothing. To start a new run from it, give it "
            "as init=. To extend its own run, call rlplug.resume(folder, steps=TOTAL). To score it, call "
            "rlplug.evaluate(agent, env) or compare."
        )
    options = RunOptions(stop_at=stop_at, progress=progress, trains_given_env=True)
    path = out_path(out, plan.problems.training.name, plan.agent.agent.name)
    if path is None:
        return _with_findings_logged(Trainer(plan, options).run())
    record = plan.new_record([*imports, *modules_named_by(run_config)])
    if overwrite and (aside := move_aside(path)):
        logging.getLogger("rlplug").warning(
            "The run that was in %s is now in %s.", *map(short_path, (path, aside))
        )
    folder = RunFolder(path)
    with folder.claimed():
        return _with_findings_logged(train_into(plan, folder, record, options))


def resolved_config(
    config: ConfigSource = None, *, plugins: Sources = (), overrides: Iterable[str] = (), **settings: Any
) -> dict[str, Any]:
    """Give the config that `train` would store for these arguments, which `train` takes as it is."""
    use_plugins(plugins)
    run_config, plan = _config_and_plan(config, settings, overrides)
    data = {key: plan.config[key] for key in COMPONENTS} | plan.config  # these three read best at the top
    data["test_envs"] = {
        name: _with_module(stored, run_config.test_envs[name]) for name, stored in data["test_envs"].items()
    }
    return data | {
        key: _with_module(data[key], getattr(run_config, key)) for key in ("env", "eval_env", "test_env")
    }


def _with_module(stored: Any, given: Component | None) -> Any:
    """Keep a name of the form `module:Env-v0`, which would be unknown without its module."""
    has_module = given and isinstance(given.target, str) and ":" in given.target
    return stored | {"name": given.target} if given and has_module else stored


def _config_and_plan(
    config: ConfigSource, settings: dict[str, Any], overrides: Iterable[str]
) -> tuple[RunConfig, RunPlan]:
    """Return the config as the caller gave it, and the plan that resolves it."""
    overrides, record = listed_settings(overrides), None
    if isinstance(config, str | PathLike) and (path := user_path(config, "config")).is_dir():
        record = RunFolder(path).read_record()
        run_config = StoredConfig(path, record, {}).with_settings(settings, overrides)
    else:
        data = merged_settings(config, settings, overrides)
        if plural := sorted(data.keys() & {*PLURALS, "seeds"}):
            raise RlplugError(f"{plural[0]} is a setting of compare. train takes one {plural[0][:-1]}.")
        data.pop("tune", None)  # a config for tune trains its untuned start
        run_config = RunConfig.parse(data, "config")
    plan = RunPlan.of(Problems.of(run_config.env, run_config), run_config)
    if record and (changes := ", ".join(_changes_since(record, plan))):
        warnings.warn(f"This may not repeat the run in {config}. What has changed: {changes}.", stacklevel=3)
    return run_config, plan


def _changes_since(record: Record, plan: RunPlan) -> list[str]:
    """List what has changed, besides the config, since the run that is being trained anew."""
    now = plan.provenance
    changes = [f"the version of {name}" for name in now.changed_versions(record)]
    if same_data(record.config, plan.config):
        changes += [f"the {role}" for role in now.changed_sources(record)]
        if plan.source and (init := record.summary.get("init")) and init["digest"] != plan.source.digest():
            changes.append("the init")
    return changes


def _with_findings_logged(run: Run) -> Run:
    """Log the run's findings, and return the run."""
    log_findings(run.summary)
    return run


def resume(
    path: str | PathLike[str],
    *,
    steps: int | None = None,
    stop_at: int | None = None,
    plugins: Sources = (),
    progress: Progress | None = None,
    **objects: Any,
) -> Run:
    """Continue a run from its last checkpoint. `steps` is a new total, which extends a finished run.

    `objects` and `plugins` are as for `load`.
    """
    use_plugins(plugins)
    limits = _Limits.parse({"steps": steps, "stop_at": stop_at}, "resume")
    folder = RunFolder(user_path(path, "The run's folder"))
    folder.read_record()  # before the lock, which would create the folder
    with folder.claimed():
        record, last = folder.read_record(), last_checkpoint(folder)
        run_config = StoredConfig(folder.path, record, objects).run_config(training=True)
        done = last.trainer.step if last else 0
        if limits.steps is not None and limits.steps != run_config.steps:
            if limits.steps <= done:
                raise RlplugError(
                    f"The run has taken {done:,} steps already. steps is the new total, so give more."
                )
            run_config = _with_total(
                run_config, limits.steps, drop_target=bool(last and last.trainer.reached_target)
            )
        elif is_done(record, last):
            raise RlplugError(
                f"The run is finished, after {done:,} steps. To extend it, give a new total of steps."
            )
        plan = RunPlan.of(Problems.of(run_config.env, run_config), run_config, stored_format=record.format)
        options = RunOptions(stop_at=limits.stop_at, progress=progress, trains_given_env=True)
        return _with_findings_logged(resume_run(plan, folder, record, last, options))


def _with_total(run_config: RunConfig, total: int, *, drop_target: bool) -> RunConfig:
    """Give the config a new total. Schedules stay, except a step size that would be zero from here on."""
    options = dict(run_config.agent.options)
    for name in resolve("agent", run_config.agent.target).cls.step_sizes:
        if isinstance(schedule := options.get(name), dict) and schedule.get("end") == 0:
            options[name] = {**schedule, "steps": total}
    target = None if drop_target else run_config.target_return
    return run_config.model_copy(
        update={"steps": total, "agent": Component(run_config.agent.target, options), "target_return": target}
    )
