"""Opens a run's folder, without importing anything that the folder names."""

import shutil
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from rlplug.api.offers import Sources, use_plugins
from rlplug.config.run import Component, RunConfig
from rlplug.config.stored import KINDS, is_left_out, left_out_options
from rlplug.config.values import decode
from rlplug.errors import RlplugError, suggest
from rlplug.plans.agent_plan import AgentPlan
from rlplug.registry.catalog import catalog, lookup
from rlplug.runs.folder import BEST, RunFolder, naming_damage
from rlplug.runs.record import Record
from rlplug.training.curve import Curve
from rlplug.training.run import Origin, Run


def load(
    path: str | PathLike[str], *, checkpoint: str | None = None, plugins: Sources = (), **objects: Any
) -> Run:
    """Open a run folder. No replay is read, and the environment is built only when it is needed.

    `checkpoint` is "last", "previous", "best" or "finished-N". By default it is the last or, with an
    `eval_env`, the best. What was a Python object in training must be given again, as in `env=MyEnv` or
    `env={"prices": frame}`, and so must plugin files.
    """
    use_plugins(plugins)
    folder = RunFolder(Path(path).expanduser())
    record, found = folder.read_record(), folder.read_checkpoint(checkpoint or "last")
    stored = StoredConfig(folder.path, record, objects)
    with naming_damage(folder.path):
        selected = record.config["eval_env"] is not None and BEST in folder.checkpoints()
        policy = folder.read_checkpoint(BEST) if selected and not checkpoint else found
        # The record's scores are those of the agent that the run returned.
        is_returned = not checkpoint or (checkpoint == "last" and not selected)
        summary = folder.summary(record, found) if is_returned else found.summary
        task = replace(policy.stored_task(lookup), has_stored_run=True)
        plan = AgentPlan(
            lambda cls: task, summary["env"], stored.component("agent"), stored.component("exploration")
        )
        policy.restore(agent := plan.build(task.steps, task.seed))
        origin = Origin(stored.setup, record.model, record.data, partial(_copy_folder, folder.path))
        return Run(agent, decode(record.config), summary, Curve.of(found).rows(), folder.path, origin)


def _copy_folder(source: Path, target: RunFolder) -> None:
    shutil.copytree(source, target.path, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)


class StoredConfig:
    """A stored config, completed by what the caller gave."""

    def __init__(self, path: Path, record: Record, given: dict[str, Any]) -> None:
        for key in given.keys() - KINDS.keys():
            raise RlplugError(f"Unknown argument {key!r}. {suggest(key, KINDS)}")
        self._path, self._record = path, record
        self._given = {key: value for key, value in given.items() if value is not None}

    def setup(self, *, training: bool = False) -> RunConfig:
        """Without `training`, only what scoring needs has to be there."""
        with naming_damage(self._path):
            keys = KINDS if training else ("env", "test_env", "wrappers")
            completed = {key: self.component(key) for key in keys}
            return RunConfig.parse(self._record.config | completed, str(self._path))

    def component(self, key: str) -> Any:
        stored, given = self._record.config[key], self._given.get(key)
        if isinstance(stored, list):
            return (
                given if given is not None else [self._usable(key, Component.parse(item)) for item in stored]
            )
        if given is None:
            return None if stored is None else self._usable(key, Component.parse_nameless(stored))
        given = Component.parse_nameless(given)
        if stored is None:
            return given
        stored = Component.parse_nameless(stored)
        if given.target is None:
            return self._usable(key, stored.under(given))
        # A class or a factory gets the options that it had in training. A built object has them.
        built = not isinstance(given.target, type) and hasattr(given.target, "step")
        kept = {name: value for name, value in stored.options.items() if not built or name == "reset_options"}
        return self._with_all_options(key, Component(given.target, kept | given.options))

    def _with_all_options(self, key: str, component: Component) -> Component:
        for name in left_out_options(component.options):
            again = "[...]" if isinstance(self._record.config[key], list) else f"{{{name!r}: ...}}"
            raise RlplugError(
                f"The option {name} of the {key} of the run in {self._path} was a Python object, which is not "
                f"stored. Give it again, as in rlplug.load(path, {key}={again})."
            )
        return component

    def _usable(self, key: str, component: Component) -> Component:
        name, kind = component.target, KINDS[key]
        if is_left_out(name):
            raise RlplugError(
                f"The {key} of the run in {self._path} came from Python, and no code is stored. "
                f"Give it again, as in rlplug.load(path, {key}=...)."
            )
        # `matches` imports nothing, whereas `find` would import the module in "module:Env-v0".
        if name is None or (":" not in name and catalog().matches(kind, name)):
            return self._with_all_options(key, component)
        if imports := self._record.imports:
            flags = " ".join(f"--plugin {source}" for source in imports)
            fix = f"It was trained with {flags}. If you trust that code, name it again (plugins= in Python)."
        else:
            fix = "Install or register its plugin. 'rlplug list plugins' shows any that failed."
        raise RlplugError(f"The run in {self._path} needs the {kind} {name!r}, which is not here. {fix}")
