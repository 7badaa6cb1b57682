"""Turns a run into what its folder holds, and back, without importing anything that the folder names."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from rlplug.api.offers import Sources, use_plugins
from rlplug.api.plan import Plan
from rlplug.api.problem import lookup
from rlplug.api.run import Run
from rlplug.config.run import Component, RunConfig
from rlplug.contracts.agent import Agent
from rlplug.contracts.task import Task
from rlplug.envs.builder import object_name
from rlplug.errors import RlplugError, suggest
from rlplug.registry.catalog import catalog
from rlplug.runs.folder import RunFolder
from rlplug.spaces.storage import space_from_state, space_state
from rlplug.training.curve import Curve

_TASK_FIELDS = ("gamma", "steps", "seed", "masks", "mask_source", "value_bound", "n_states")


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


def agent_state(agent: Agent) -> dict[str, Any]:
    task = agent.task
    return {
        "task": {name: getattr(task, name) for name in _TASK_FIELDS},
        "spaces": [space_state(task.observation_space), space_state(task.action_space)],
        "masks": task.known_masks.state_dict(),
        "agent": agent.state_dict(),
        "rng": agent.rng.bit_generator.state,
        "explorer": task.explorer.state_dict() if task.explorer else None,
    }


def stored_task(state: dict[str, Any]) -> Task:
    observation_space, action_space = map(space_from_state, state["spaces"])
    return Task(observation_space, action_space, **{k: state["task"][k] for k in _TASK_FIELDS}, lookup=lookup)


def restore_agent(agent: Agent, state: dict[str, Any]) -> None:
    agent.load_state_dict(state["agent"])
    agent.rng.bit_generator.state = state["rng"]
    agent.task.known_masks.load_state_dict(state["masks"])
    if agent.task.explorer:
        agent.task.explorer.load_state_dict(state["explorer"])


@contextmanager
def naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        AssertionError,
        ArithmeticError,
        RuntimeError,
    ) as error:
        raise RlplugError(f"The run in {path} is damaged, or its agent has changed: {error!r}") from error


def run_summary(record: dict[str, Any], state: dict[str, Any]) -> dict[str, Any]:
    """The record is written after the checkpoint and adds the scores, but a crash can leave it behind."""
    same = all(record["summary"].get(key) == state["summary"][key] for key in ("steps", "status"))
    return record["summary"] if same else state["summary"]


def run_metrics(state: dict[str, Any]) -> list[Any]:
    curve = Curve(state["task"]["steps"])
    curve.load_state_dict(state["session"]["curve"])
    return curve.rows()


def load(
    path: str | PathLike[str], *, checkpoint: str = "last", plugins: Sources = (), **objects: Any
) -> Run:
    """Open a run folder. No replay is read, and the environment is built only when it is needed.

    `checkpoint` is "last", "previous", "best" or "finished-N". An `env`, `agent`, `exploration` or
    `wrappers` that was a Python object in training must be given again, and so must plugin files.
    """
    use_plugins(plugins)
    folder = RunFolder(Path(path).expanduser())
    record, state = folder.read_record(), folder.read_checkpoint(checkpoint)
    stored = StoredConfig(folder.path, record, objects)
    with naming_damage(folder.path):
        task = stored_task(state)
        summary = run_summary(record, state)
        plan = Plan(task, summary["env"], stored.component("agent"), stored.component("exploration"))
        agent = plan.build(task.steps, task.seed)
        restore_agent(agent, state)
        return Run(
            agent, record["config"], summary, run_metrics(state), folder.path, stored.setup, record["model"]
        )


class StoredConfig:
    """A stored config, completed by what the caller gave."""

    _KINDS = {
        "env": "env",
        "agent": "agent",
        "exploration": "exploration",
        "wrappers": "wrapper",
        "observers": "observer",
    }

    def __init__(self, path: Path, record: dict[str, Any], given: dict[str, Any]) -> None:
        for key in given.keys() - self._KINDS.keys():
            raise RlplugError(f"Unknown argument {key!r}. {suggest(key, self._KINDS)}")
        self._path, self._record = path, record
        self._given = {key: value for key, value in given.items() if value is not None}

    def component(self, key: str) -> Any:
        stored = self._record["config"][key]
        if key in self._given:
            if key in ("wrappers", "observers"):
                return self._given[key]
            given = Component.parse(self._given[key])
            # A class or a factory gets the options that it had in training. A built object has them.
            built = not isinstance(given.target, type) and hasattr(given.target, "step")
            options = {} if built or stored is None else Component.parse(stored).options
            return Component(given.target, {**options, **given.options})
        if key in self._record["python_objects"]:
            raise RlplugError(
                f"The {key} of the run in {self._path} came from Python, and no code is stored. "
                f"Give it again, as in rlplug.load(path, {key}=...)."
            )
        if isinstance(stored, list):
            return [self._known(self._KINDS[key], item) for item in stored]
        return stored and self._known(self._KINDS[key], stored)

    def setup(self, *, training: bool = False) -> RunConfig:
        with naming_damage(self._path):
            keys = self._KINDS if training else ("env", "wrappers")
            return RunConfig.parse(
                {**self._record["config"], **{k: self.component(k) for k in keys}}, str(self._path)
            )

    def _known(self, kind: str, stored: Any) -> Component:
        component = Component.parse(stored)
        # `matches` imports nothing, whereas `find` would import the module in "module:Env-v0".
        if ":" not in component.target and catalog().matches(kind, component.target):
            return component
        if imports := self._record["imports"]:
            flags = " ".join(f"--plugin {source}" for source in imports)
            fix = f"It was trained with {flags}. If you trust that code, name it again (plugins= in Python)."
        else:
            fix = "Install or register its plugin. 'rlplug list plugins' shows any that failed."
        raise RlplugError(
            f"The run in {self._path} needs the {kind} {component.target!r}, which is not here. {fix}"
        )
