"""Makes a config and an agent of what a run's folder holds, without importing anything that it names."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlplug.config.run import COMPONENTS, Component, RunConfig, merged_settings, returns_best
from rlplug.config.secrets import with_secrets
from rlplug.config.stored import KINDS, entries_of, is_left_out, left_out_options
from rlplug.contracts.agent import Agent
from rlplug.errors import RlplugError, suggest
from rlplug.plans.agent_plan import AgentPlan
from rlplug.registry.catalog import catalog, lookup
from rlplug.runs.checkpoint import Checkpoint
from rlplug.runs.folder import BEST, RunFolder, reporting_damage
from rlplug.runs.record import Record
from rlplug.runs.tensors import FORMAT


def returned_checkpoint(folder: RunFolder, record: Record) -> str:
    """Return the name of the run's own policy: "best" or "last"."""
    return BEST if returns_best(record.config) and BEST in folder.checkpoints() else "last"


def _name(entry: Any) -> Any:
    if isinstance(entry, Component):
        return entry.target
    return entry.get("name") if isinstance(entry, Mapping) else entry


def _completes(stored_name: Any, given: Any) -> bool:
    """Say whether `given` only adds options or a Python object to a stored entry, instead of replacing it."""
    name = _name(given)
    return given is not None and (name is None or (is_left_out(stored_name) and not isinstance(name, str)))


class StoredConfig:
    """A run's stored config, completed with the Python objects and options that the caller gave again."""

    def __init__(self, path: Path, record: Record, given: dict[str, Any]) -> None:
        for key in given.keys() - KINDS.keys():
            raise RlplugError(f"Unknown argument {key!r}. {suggest(key, KINDS)}")
        self._path, self._record = path, record
        self._config = with_secrets(record.config, record.secrets)
        self._given = {key: value for key, value in given.items() if value is not None}

    def run_config(self, *, training: bool = False) -> RunConfig:
        """Return the completed config. Without `training`, only what scoring needs must have been given."""
        with reporting_damage(self._path):
            keys = KINDS if training else ("env", "test_env", "wrappers")
            completed = {key: self.component(key) for key in keys}
            return RunConfig.parse(self._config | completed, str(self._path))

    def with_settings(self, settings: dict[str, Any], overrides: list[str]) -> RunConfig:
        """Return the config for training anew, with `train`'s arguments and overrides laid over it."""
        typed = merged_settings(None, settings, overrides)
        with reporting_damage(self._path):
            data = {key: self._config[key] for key in RunConfig.model_fields if key in self._config}
            if self._record.format < FORMAT and not is_left_out(name := data["agent"]["name"]):
                migrated = self.agent(RunFolder(self._path).read_checkpoint()).config
                data["agent"] = {"name": name, **migrated.as_given()}
            for key in (*COMPONENTS, "eval_env", "test_env"):
                if data[key] and _completes(data[key].get("name"), settings.get(key)):
                    data[key] = self._completed(key, settings[key])
                    settings = settings | {key: None}
        run_config = RunConfig.parse(merged_settings(data, settings, overrides), "config")
        for key in KINDS.keys() - {"init"}:  # opening an init imports nothing
            typed_names = [_name(entry) for entry in entries_of(key, typed.get(key))]
            for component in entries_of(key, getattr(run_config, key)):
                is_stored_name = isinstance(component.target, str) and component.target not in typed_names
                (self._require_registered if is_stored_name else self._require_options)(key, component)
        return run_config

    def agent(self, checkpoint: Checkpoint) -> Agent:
        """Build the run's agent, and load the checkpoint into it. No environment is built."""
        with reporting_damage(self._path):
            task = replace(checkpoint.stored_task(lookup), stored_format=self._record.format)
            named = self.component("agent"), self.component("exploration")
            plan = AgentPlan(lambda cls: task, checkpoint.summary["env"], *named)
            checkpoint.restore(agent := plan.build(task.steps, task.seed))
        return agent

    def component(self, key: str) -> Any:
        """Return the config's entry under `key`, completed with what the caller gave for it."""
        stored, given = self._config[key], self._given.get(key)
        if key == "init":  # a run that has a checkpoint never opens it again
            return stored if given is None else given
        if key == "test_envs":
            own = {name: Component.parse_nameless(item) for name, item in stored.items()}
            again = given or {}
            return {name: again.get(name) or self._require_registered(key, own[name]) for name in own} | again
        if isinstance(stored, list):
            return (
                given
                if given is not None
                else [self._require_registered(key, Component.parse(item)) for item in stored]
            )
        if given is None:
            return None if stored is None else self._require_registered(key, Component.parse_nameless(stored))
        if stored is None:
            return Component.parse_nameless(given)
        completed = self._completed(key, given)
        return (self._require_registered if _name(given) is None else self._require_options)(key, completed)

    def _completed(self, key: str, given: Any) -> Component:
        """Merge what the caller gave again with the stored options. The caller's options win."""
        stored, given = Component.parse_nameless(self._config[key]), Component.parse_nameless(given)
        if given.target is None:
            return stored.under(given)
        # A class or a factory gets the options that it had in training. A built object has them.
        built = not isinstance(given.target, type) and hasattr(given.target, "step")
        kept = {name: value for name, value in stored.options.items() if not built or name == "reset_options"}
        return Component(given.target, kept | given.options)

    def _require_options(self, key: str, component: Component) -> Component:
        """Refuse a component with an option that was a Python object and was not given again."""
        for name in left_out_options(component.options):
            again = "[...]" if isinstance(self._config[key], list) else f"{{{name!r}: ...}}"
            raise RlplugError(
                f"The option {name} of the {key} of the run in {self._path} was a Python object, which is not "
                f"stored. Give it again, as in rlplug.load(path, {key}={again}), and likewise for resume and train."
            )
        return component

    def _require_registered(self, key: str, component: Component) -> Component:
        """Refuse a stored component whose name is not registered, or that lacks an option."""
        name, kind = component.target, KINDS[key]
        if is_left_out(name):
            raise RlplugError(
                f"The {key} of the run in {self._path} came from Python, and no code is stored. "
                f"Give it again, as in rlplug.load(path, {key}=...), and likewise for resume and train."
            )
        # `matches` imports nothing, whereas `find` would import the module in "module:Env-v0".
        if name is None or (":" not in name and catalog().matches(kind, name)):
            return self._require_options(key, component)
        if imports := self._record.imports:
            flags = " ".join(f"--plugin {source}" for source in imports)
            fix = f"It was trained with {flags}. If you trust that code, name it again (plugins= in Python)."
        else:
            fix = "Install or register its plugin. 'rlplug list plugins' shows any that failed."
        raise RlplugError(f"The run in {self._path} needs the {kind} {name!r}, which is not here. {fix}")
