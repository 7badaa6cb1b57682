"""Says what a name stands for, and which options it takes."""

import inspect
import json
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rlplug.api.plugins import Sources, use_plugins
from rlplug.config.options import Options
from rlplug.config.reader import user_path
from rlplug.config.run import Component, ProblemConfig
from rlplug.contracts.agent import Agent
from rlplug.contracts.task import Task
from rlplug.envs.builder import env_spec
from rlplug.envs.problem import Problem
from rlplug.envs.signatures import keyword_parameters
from rlplug.errors import RlplugError, closest, short_path
from rlplug.plans.resolving import resolve
from rlplug.registry.catalog import catalog, lookup
from rlplug.registry.entry import Entry
from rlplug.registry.hooks import KINDS
from rlplug.runs.folder import RunFolder
from rlplug.runs.inventory import overview


def describe(name: str | PathLike[str], plugins: Sources = ()) -> dict[str, Any]:
    """Say what `name` is, which package provides it, and which options it takes.

    For a run's folder, give its summary, config and checkpoints. A name comes before a folder of that name.
    """
    use_plugins(plugins)
    if not isinstance(name, str) or (
        Path(name).is_dir() and not any(catalog().matches(kind, name) for kind in KINDS)
    ):
        return _run_details(user_path(name, "The run's folder"))
    entry = find_any(name)
    plugin = catalog().plugins.loaded.get(entry.plugin)
    details = _env_details(entry) if entry.kind == "env" else _class_details(entry)
    return {
        "name": entry.name,
        "kind": entry.kind,
        "plugin": entry.plugin,
        "package": f"{plugin.package} {plugin.version}".strip() if plugin else entry.plugin,
        "summary": entry.summary,
        **details,
    }


def _run_details(path: Path) -> dict[str, Any]:
    folder = RunFolder(short_path(path))
    record, facts = folder.read_record(), overview(folder.path)
    if error := facts.pop("error"):
        raise RlplugError(error)
    stored = record.model_dump(include={"summary", "config", "versions", "imports", "resumes"})
    return {"kind": "run", **facts, "checkpoints": [*folder.checkpoints()], **stored}


def find_any(name: str) -> Entry:
    described = [kind for kind in KINDS if kind != "command"]  # a command has --help
    for kind in described:
        if catalog().matches(kind, name):
            return catalog().find(kind, name)
    if catalog().matches("command", name):
        raise RlplugError(f"{name} is a command. 'rlplug {name} --help' describes it.")
    kinds = {entry.name: kind for kind in described for entry in catalog().entries(kind)}
    close = closest(name, kinds)
    if not close and ":" not in name and not name.endswith(".py"):
        raise RlplugError(
            f"Nothing is named {name!r}. Install the package that offers it, or add --plugin FILE."
        )
    return catalog().find(kinds[close[0]] if close and ":" not in name else "env", name)


def _class_details(entry: Entry) -> dict[str, Any]:
    if entry.kind in ("wrapper", "network"):
        return {"options": _signature_options(entry.load(), skip=1 if entry.kind == "wrapper" else 2)}
    cls = resolve(entry.kind, entry.qualified_name).cls
    if entry.kind == "observer":
        return {"options": _config_options(cls.Config)}
    if entry.kind == "exploration":
        return {"compiled": cls.is_compiled(), "options": _config_options(cls.Config)}
    return {
        **_fitting_spaces(cls),
        "uses_masks": cls.uses_masks,
        "uses_exploration": cls.uses_exploration,
        "default_exploration": cls.default_exploration,
        "default_steps": cls.default_steps,
        "options": _config_options(cls.Config),
    }


def _env_details(entry: Entry) -> dict[str, Any]:
    spec = env_spec(entry)
    config = getattr(spec.entry_point, "Config", None)
    if isinstance(config, type) and issubclass(config, Options):
        options = _config_options(config)
    else:
        options = _signature_options(spec.entry_point)
    for option in options:
        option["default"] = spec.kwargs.get(option["name"], option["default"])
    if any(option["required"] and option["name"] not in spec.kwargs for option in options):
        return {"options": options}
    problem = Problem(Component(entry.qualified_name), ProblemConfig.parse({}, ""))
    return {
        "observations": str(problem.observation_space),
        "actions": str(problem.action_space),
        "time_limit": problem.time_limit,
        "masks": problem.masked,
        "model_states": problem.model.n_states if problem.model else None,
        "options": options,
    }


def _config_options(config: type[Options]) -> list[dict[str, Any]]:
    return [
        _option(name, field.is_required(), field.get_default(call_default_factory=True), field.description)
        for name, field in config.model_fields.items()
    ]


def _signature_options(target: Any, skip: int = 0) -> list[dict[str, Any]]:
    return [
        _option(parameter.name, parameter.default is inspect.Parameter.empty, parameter.default, None)
        for parameter in keyword_parameters(target, skip)[0]
    ]


def _option(name: str, required: bool, default: Any, meaning: str | None) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        return value.model_dump() if isinstance(value, Options) else repr(value)

    shown = None if required else json.loads(json.dumps(default, default=plain))
    return {"name": name, "required": required, "default": shown, "meaning": meaning or ""}


def sample_spaces() -> dict[str, spaces.Space[Any]]:
    return {
        "Discrete": spaces.Discrete(3, start=-1),
        "MultiDiscrete": spaces.MultiDiscrete([2, 3]),
        "MultiBinary": spaces.MultiBinary(2),
        "Box": spaces.Box(-1, 1, (2,)),
        "image": spaces.Box(0, 255, (48, 48, 3), np.uint8),
        "Tuple": spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]),
        "Dict": spaces.Dict({"b": spaces.Discrete(2), "a": spaces.Dict({"c": spaces.MultiBinary(1)})}),
    }


def _fitting_spaces(agent: type[Agent]) -> dict[str, list[str]]:
    """Find the kinds of space that an agent fits, by asking its `unfit`."""
    config, samples = agent.Config.model_construct(), sample_spaces()
    action_kinds = [kind for kind in samples if kind != "image"]
    pairs = [
        (seen, done)
        for seen in samples
        for done in action_kinds
        if not agent.unfit(Task(samples[seen], samples[done], value_bound=0.0, lookup=lookup), config)
    ]
    return {
        "observations": [kind for kind in samples if any(seen == kind for seen, _ in pairs)],
        "actions": [kind for kind in action_kinds if any(done == kind for _, done in pairs)],
    }
