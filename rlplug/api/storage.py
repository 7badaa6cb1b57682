"""Saves a run, and opens one without importing anything that the folder names."""

import json
import platform
import sys
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

from rlplug.api.offers import Sources, use_plugins
from rlplug.api.plan import Plan
from rlplug.api.problem import lookup
from rlplug.api.recipes import object_name
from rlplug.api.run import Run
from rlplug.config.run import Component, RunConfig
from rlplug.contracts.task import Task
from rlplug.errors import RlplugError
from rlplug.registry.catalog import catalog
from rlplug.runs.folder import read_run, write_run
from rlplug.spaces.storage import space_from_state, space_state
from rlplug.training.curve import COLUMNS

_LIBRARIES = ("rlplug", "gymnasium", "numpy", "numba", "torch", "stable_baselines3", "sb3_contrib")
_TASK_FIELDS = ("gamma", "steps", "seed", "mask_source", "value_bound")


def config_as_data(config: RunConfig) -> tuple[dict[str, Any], list[str]]:
    """The config as JSON values, and the keys under which a Python object had to be left out."""
    data: dict[str, Any] = {}
    objects: list[str] = []

    def plain(value: Any) -> Any:
        if isinstance(value, Component):
            return {"name": value.target, **value.options}
        if hasattr(value, "tolist") and not isinstance(value, type):
            return value.tolist()
        if isinstance(value, PathLike):
            return str(value)
        objects.append(key)
        return f"<{object_name(value)}>"

    for key, value in config:
        data[key] = json.loads(json.dumps(value, default=plain))
    return data, sorted(set(objects))


def save(run: Run, path: Path, objects: list[str], imports: list[str]) -> None:
    agent, task = run.agent, run.agent.task
    packages = {name: version(name) for name in _LIBRARIES if name in sys.modules}
    packages |= {p.package: p.version for p in catalog().plugins.loaded.values() if p.version}
    record = {
        "config": run.config,
        "python_objects": objects,
        "imports": imports,
        "model_fingerprint": run._fingerprint,
        "versions": {"python": platform.python_version(), **packages},
        "summary": run.summary,
    }
    state = {
        "task": {name: getattr(task, name) for name in _TASK_FIELDS},
        "spaces": [space_state(task.observation_space), space_state(task.action_space)],
        "agent": agent.state_dict(),
        "rng": agent.rng.bit_generator.state,
        "explorer": task.explorer.state_dict() if task.explorer else None,
    }
    write_run(path, record, run.metrics, COLUMNS, state)


def load(
    path: str | PathLike[str],
    *,
    env: Any = None,
    agent: Any = None,
    exploration: Any = None,
    wrappers: Any = None,
    plugins: Sources = (),
) -> Run:
    """Open a run folder. The environment is built only when it is needed.

    Whatever was a Python object in training, or came from a plugin file, must be given here again.
    """
    use_plugins(plugins)
    folder = Path(path).expanduser()
    record, metrics, state = read_run(folder)
    given = {"env": env, "agent": agent, "exploration": exploration, "wrappers": wrappers}
    try:
        stored = _Stored(folder, record, given)
        observation_space, action_space = map(space_from_state, state["spaces"])
        task = Task(observation_space, action_space, **{k: state["task"][k] for k in _TASK_FIELDS}, lookup=lookup)
        strategy = stored.component("exploration") if state["explorer"] else None
        plan = Plan(task, record["summary"]["env"], stored.component("agent"), strategy)
        loaded = plan.build(task.steps, task.seed)
        loaded.load_state_dict(state["agent"])
        loaded.rng.bit_generator.state = state["rng"]
        if loaded.task.explorer:
            loaded.task.explorer.load_state_dict(state["explorer"])
        summary, fingerprint = record["summary"], record["model_fingerprint"]
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise RlplugError(f"The run in {folder} is damaged, or its agent has changed: {error!r}") from error
    return Run(loaded, record["config"], summary, metrics, folder, stored.setup, fingerprint)


class _Stored:
    """A stored config, completed by what the caller gave."""

    def __init__(self, folder: Path, record: dict[str, Any], given: dict[str, Any]) -> None:
        self._folder, self._given = folder, given
        self._config, self._objects, self._imports = record["config"], record["python_objects"], record["imports"]

    def component(self, key: str) -> Component:
        stored = Component.parse(self._config[key])
        if self._given[key] is None:
            self._require_no_object(key)
            return self._known(key, stored)
        given = Component.parse(self._given[key])
        # A class or a factory gets the options that it had in training. A built environment has them.
        built = hasattr(given.target, "step") and not isinstance(given.target, type)
        return given if built else Component(given.target, {**stored.options, **given.options})

    def setup(self) -> RunConfig:
        wrappers = self._given["wrappers"]
        if wrappers is None:
            self._require_no_object("wrappers")
            wrappers = [self._known("wrapper", Component.parse(item)) for item in self._config["wrappers"]]
        settings = {**self._config, "env": self.component("env"), "wrappers": wrappers}
        return RunConfig.parse(settings, str(self._folder))

    def _require_no_object(self, key: str) -> None:
        if key in self._objects:
            raise RlplugError(
                f"The {key} of the run in {self._folder} came from Python, and no code is stored. "
                f"Give it again: rlplug.load(path, {key}=...)."
            )

    def _known(self, kind: str, stored: Component) -> Component:
        # `matches` imports nothing, whereas `find` would import the module in "module:Env-v0".
        if ":" not in stored.target and catalog().matches(kind, stored.target):
            return stored
        if self._imports:
            flags = " ".join(f"--plugin {source}" for source in self._imports)
            fix = f"It was trained with {flags}. If you trust that code, name it again."
        else:
            fix = "Install or register its plugin. 'rlplug list plugins' shows any that failed."
        raise RlplugError(f"The run in {self._folder} needs the {kind} {stored.target!r}, which is not here. {fix}")
