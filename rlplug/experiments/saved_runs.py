"""Reads finished runs for a comparison. No agent is built and nothing is imported."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from rlplug.config.reader import user_path
from rlplug.config.values import decode
from rlplug.errors import RlplugError
from rlplug.experiments.labels import setting_words
from rlplug.experiments.listing import ListedRun, read_listing
from rlplug.experiments.results import RunResult
from rlplug.runs.folder import RunFolder, naming_damage, runs_within
from rlplug.runs.record import Record
from rlplug.training.curve import Curve
from rlplug.training.resuming import is_done

_LONGEST_SUFFIX = 48
_PROBLEM_KEYS = ("wrappers", "gamma", "masks", "finite_horizon", "test_env")


def finished_run(path: Path, record: Record) -> Curve | None:
    """The run's curve, or None if it has work left to do."""
    folder = RunFolder(path)
    last = folder.read_checkpoint() if record.is_finished and folder.steps_saved() else None
    with naming_damage(path):
        return Curve.of(last) if last and is_done(record, last) else None


def results_of(given: Iterable[Any], threshold: float | None) -> list[RunResult]:
    """One saved comparison comes back as it was. Other runs share a row if only their seeds differ."""
    paths = [user_path(path, "Each of runs") for path in given]
    listings = [read_listing(path) for path in paths]
    if len(paths) == 1 and listings[0]:
        results = [_as_listed(run, paths[0], listings[0].thresholds.get(run.env)) for run in listings[0].runs]
    else:
        folders: dict[Path, Path] = {}
        for path, listing in zip(paths, listings):
            inside = (
                [run.path(path) for run in listing.runs if not run.error] if listing else runs_within(path)
            )
            for folder in inside or [path]:
                folders.setdefault(folder.resolve(), folder)
        results = _labelled([*map(_read, folders.values())])
    return results if threshold is None else [replace(result, threshold=threshold) for result in results]


def _read(folder: Path) -> tuple[RunResult, Record]:
    record = RunFolder(folder).read_record()
    if record.summary.get("status") == "saved":
        raise RlplugError(
            f"The agent in {folder} has no score. Compare rlplug.load(path).agent as one of agents."
        )
    if (curve := finished_run(folder, record)) is None:
        raise RlplugError(f"The run in {folder} is not finished. 'rlplug resume' finishes it.")
    summary = record.summary
    if summary["mean_return"] is None:
        raise RlplugError(f"The run in {folder} has no score: it was trained with eval_episodes: 0.")
    with naming_damage(folder):
        names = {key: summary[key] for key in ("env", "agent", "exploration", "seed")}
    result = RunResult(
        **names, config=decode(record.config), summary=summary, metrics=curve.rows(), path=folder
    )
    return replace(result, threshold=summary.get("threshold"), reused=True), record


def _as_listed(run: ListedRun, comparison: Path, threshold: float | None) -> RunResult:
    labels: Any = {"env": run.env, "agent": run.agent, "exploration": run.exploration, "threshold": threshold}
    if run.error:
        return RunResult(**labels, seed=run.seed, config={}, path=run.path(comparison), error=run.error)
    result, _ = _read(run.path(comparison))
    if result.summary["steps"] != run.steps:
        raise RlplugError(
            f"{result.path} was extended after the comparison in {comparison}. "
            f"To compare the runs as they are now, name {comparison / 'runs'}."
        )
    return replace(
        result, **labels, summary=result.summary | (run.new_scores or {}), new_scores=run.new_scores
    )


def _labelled(runs: list[tuple[RunResult, Record]]) -> list[RunResult]:
    problems, methods, kept = _Variants(), _Variants(), []
    seen: dict[Any, list[Any]] = defaultdict(list)
    versions = defaultdict(set)  # of each data file
    for path, digest in (item for _, record in runs for item in record.data.items()):
        versions[path].add(digest)
    for result, record in runs:
        with naming_damage(result.path or Path()):
            config, sources = record.config, record.sources
            options = _options(config["env"]) | {key: config[key] for key in _PROBLEM_KEYS}
            data = {path: digest for path, digest in record.data.items() if len(versions[path]) > 1}
            hidden = [record.model, sources["env"], sources.get("registration"), data]
            problem = problems.add((result.env,), options, hidden)
            options = _options(config["agent"]) | _options(config["exploration"] or {}, "exploration.")
            options |= {key: config[key] for key in ("steps", "target_return", "eval_env", "memory")}
            init = result.summary.get("init") or {}
            options["init"] = Path(init["source"]).name if init else None
            hidden = [sources, config["agent"]["name"], init.get("digest")]
            # If one seed gave two results, they differ in something that was not stored, such as a closure.
            scores = [result.summary["mean_return"], result.summary["training_return"]]
            earlier = seen[problem, result.exploration, _text([options, hidden]), result.seed]
        if scores not in earlier:  # a repeat is no new evidence
            method = methods.add((result.agent, result.exploration, problem), options, [hidden, len(earlier)])
            kept.append((result, problem, method))
            earlier.append(scores)
    return [replace(run, env=problems.label(env), agent=methods.label(method)) for run, env, method in kept]


def _options(component: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    return {prefix + key: value for key, value in component.items() if key != "name"}


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


class _Variants:
    """Tells apart what runs under one name: by the options that differ if that is short, else by a number."""

    def __init__(self) -> None:
        self._groups: dict[Any, dict[str, dict[str, Any]]] = defaultdict(dict)
        self._labels = cache(self._group_labels)

    def add(self, group: tuple[Any, ...], options: dict[str, Any], hidden: Any) -> tuple[Any, str]:
        """`group` starts with the name. Returns what `label` takes once all are added."""
        self._groups[group].setdefault(text := _text([options, hidden]), options)
        return group, text

    def label(self, variant: tuple[Any, str]) -> str:
        return self._labels(variant[0])[variant[1]]

    def _group_labels(self, group: tuple[Any, ...]) -> dict[str, str]:
        name, variants = group[0], self._groups[group]
        keys = {key for options in variants.values() for key in options}
        differing = {
            key for key in keys if len({_text(options.get(key)) for options in variants.values()}) > 1
        }
        labels = [
            " ".join([name, *setting_words({key: options[key] for key in options if key in differing})])
            for options in variants.values()
        ]
        if len(set(labels)) < len(labels) or max(map(len, labels)) > len(name) + _LONGEST_SUFFIX:
            labels = [name, *(f"{name} ({number})" for number in range(2, len(labels) + 1))]
        return dict(zip(variants, labels))
