"""Opens what `init` names, and refuses it if its spaces or its units are not the problem's."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from rlplug.config.options import Options
from rlplug.config.run import Component, ProblemConfig, RunConfig, object_name
from rlplug.config.stored import config_as_data, is_left_out
from rlplug.contracts.agent import Agent, StepAgent
from rlplug.contracts.task import Spaces
from rlplug.envs.problem import Problem
from rlplug.errors import RlplugError, closest
from rlplug.plans.agent_plan import AgentPlan
from rlplug.plans.provenance import source_fingerprint
from rlplug.plans.resolving import resolve
from rlplug.plans.stored_run import StoredConfig, returned_checkpoint
from rlplug.plans.units import bounds_difference, other_units, wrappers_difference
from rlplug.registry.catalog import catalog
from rlplug.runs.datasets import Dataset, data_folder, is_dataset
from rlplug.runs.folder import RunFolder
from rlplug.runs.logs import SUFFIXES, Log, LogOptions, is_data_frame
from rlplug.spaces.leaves import leaves
from rlplug.spaces.matching import check_playable, check_spaces


@dataclass(frozen=True)
class InitSource:
    """The agent or the dataset that `init` names."""

    given: Component
    """This opens the source again, in another process too."""
    name: str
    digest: Callable[[], str | None] = lambda: None
    """This returns a digest that tells the source from another of its name, or None if there is none."""
    agent: Agent | None = None
    dataset: Dataset | Log | None = None
    wrappers: list[Any] | None = None
    """For a run, these are the wrappers in its stored config."""
    has_same_units: bool = False
    """This says whether the user has declared that its numbers mean what the problem's do."""


class _UnitsOption(Options):
    """The option that `init` takes beside any source."""

    same_units: bool = False


class _CheckpointOption(Options):
    """The option that `init` takes beside a run's folder."""

    checkpoint: str | None = None


def open_source(init: Component, problem: Problem) -> InitSource:
    """Open what `init` names, and check that its spaces match the problem's."""
    try:
        options = dict(init.options)
        same_units = _UnitsOption.parse({"same_units": options.pop("same_units", False)}, "init").same_units
        source = (_named if isinstance(init.target, str) else _given)(
            Component(init.target, options), problem
        )
        spaces = source.agent.task.env_spaces if source.agent else source.dataset and source.dataset.spaces
        if source.agent and source.agent.task.env_set:  # it may go on among another number of rows
            check_playable(source.agent.task, problem, problem.name)
        elif spaces and (difference := space_difference(spaces, problem.task(0).env_spaces)):
            raise RlplugError(f"{source.name} does not fit {problem.name}: {difference}.")
        if spaces and not same_units and (difference := _units_difference(source, spaces, problem)):
            raise other_units(source.name, difference)
    except RlplugError as error:
        raise RlplugError(f"init: {error}") from None
    return replace(source, given=Component(source.given.target, init.options), has_same_units=same_units)


def _units_difference(source: InitSource, spaces: Spaces, problem: Problem) -> str | None:
    builder = problem.builder
    if source.wrappers is not None:
        ours = config_as_data(RunConfig.model_construct(wrappers=builder.wrappers))["wrappers"]
        if difference := wrappers_difference(source.wrappers, ours, builder.wrapper_classes):
            return difference
    return bounds_difference(spaces, problem.task(0).env_spaces)


def run_gamma(config: ProblemConfig, problem: Problem, source: InitSource | None) -> float:
    """Return the discount that was given, or else that of the source's run, or else the problem's."""
    if config.gamma is not None:
        return config.gamma
    return source.agent.task.gamma if source and source.agent else problem.gamma


def _named(init: Component, problem: Problem) -> InitSource:
    name, path = init.target, Path(init.target).expanduser()
    if is_left_out(name):
        raise RlplugError(f"{name} came from Python. Give it again, as in rlplug.resume(path, init=...).")
    if path.suffix.lower() in SUFFIXES and not path.is_dir():
        return InitSource(init, name, partial(_digest_of_files, path), dataset=_log(path, init, problem))
    if path.is_file():
        raise RlplugError(
            f"{name} is a file, and no log, whose name would end in .csv. Name a run's folder or a dataset's. "
            "Another library's model can be given from Python, once you have loaded it."
        )
    is_offered = bool(catalog().matches("agent", name))
    if is_offered and not RunFolder(path).holds_results:
        return _baseline(init, problem)
    if data := data_folder(name):
        Options.parse(init.options, name)
        return InitSource(init, name, partial(_digest_of_files, data), dataset=Dataset(data))
    if path.is_dir():
        return _run(init, RunFolder(path))
    close = closest(name, [entry.name for entry in catalog().entries("agent")])
    hint = f"Did you mean {close[0]}?" if close else "A function needs rlplug.register and --plugin."
    raise RlplugError(f"{name!r} is no folder, no baseline's name and no local Minari dataset. {hint}")


def _log(given: Any, init: Component, problem: Problem) -> Log:
    return Log(given, LogOptions.parse(init.options, "the log"), problem.task(0).env_spaces)


def _run(init: Component, folder: RunFolder) -> InitSource:
    record = folder.read_record()
    name = _CheckpointOption.parse(init.options, init.target).checkpoint or returned_checkpoint(
        folder, record
    )
    checkpoint = folder.read_checkpoint(name)
    agent = StoredConfig(folder.path, record, {}).agent(checkpoint)
    return InitSource(
        init,
        init.target,
        partial(_digest_of_files, folder.checkpoints()[name]),
        agent,
        wrappers=record.config["wrappers"],
    )


def _given(init: Component, problem: Problem) -> InitSource:
    given = init.target
    if is_data_frame(given):
        log = _log(given, init, problem)
        return InitSource(init, log.name, dataset=log)
    if isinstance(agent := getattr(given, "agent", None), Agent):  # a run
        source = _given(Component(agent, init.options), problem)
        return replace(
            source,
            name=str(getattr(given, "path", None) or source.name),
            wrappers=getattr(given, "config", {}).get("wrappers"),
        )
    Options.parse(init.options, object_name(given))
    if is_dataset(given):
        return InitSource(init, given.id, dataset=Dataset(given))
    if agent := given if isinstance(given, Agent) else catalog().plugins.as_agent(given):
        return InitSource(init, catalog().name_of("agent", type(given)) or object_name(given), agent=agent)
    if not callable(given):
        raise RlplugError(
            f"{given!r:.80} is no run, agent, function policy(obs, mask), DataFrame or Minari dataset."
        )
    return _baseline(init, problem)


def _baseline(init: Component, problem: Problem) -> InitSource:
    found = resolve("agent", init.target)
    if found.cls.learns or not issubclass(found.cls, StepAgent):
        raise RlplugError(
            f"{found.name} knows nothing before it is trained. Train it, and name that run's folder."
        )
    agent = AgentPlan(lambda cls: problem.task(0), problem.name, init, None).build(1, 0)
    return InitSource(init, found.name, partial(source_fingerprint, found.source), agent)


def _digest_of_files(path: Path) -> str:
    digest = hashlib.sha256()
    for file in filter(Path.is_file, [path, *sorted(path.rglob("*"))]):
        with file.open("rb") as content:
            digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()[:16]


def space_difference(theirs: Spaces, ours: Spaces) -> str | None:
    """Describe the first part in which the two pairs of spaces differ, or return None if they match."""
    for root, their_space, our_space in zip(("obs", "action"), theirs, ours):
        there, here = (
            {leaf.name(root): leaf.space for leaf in leaves(space)} for space in (their_space, our_space)
        )
        if there.keys() != here.keys():
            return f"it has the parts {', '.join(there)}, where this has {', '.join(here)}"
        for name, part in here.items():
            if not _match(there[name], part):
                return f"its {name} is {there[name]}, where this has {part}"
    return None


def _match(first: Any, second: Any) -> bool:
    try:
        check_spaces(Spaces(first, first), Spaces(second, second), "")
    except RlplugError:
        return False
    return True
