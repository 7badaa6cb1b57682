"""Reads finished runs for a comparison. No agent is built and nothing is imported."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from rlplug.api.storage import naming_damage, run_metrics
from rlplug.errors import RlplugError
from rlplug.experiments.grid import setting_words
from rlplug.experiments.listing import ListedRun, read_listing
from rlplug.experiments.results import Result
from rlplug.runs.folder import RunFolder, runs_within
from rlplug.training.session import DONE

_LONGEST_SUFFIX = 48


def is_finished(record: dict[str, Any]) -> bool:
    return record["summary"].get("status") in DONE and "mean_return" in record["summary"]


def read_finished(path: Path) -> tuple[dict[str, Any], list[Any]]:
    folder = RunFolder(path)
    record = folder.read_record()
    if not is_finished(record):
        raise RlplugError(f"The run in {path} is not finished. 'rlplug resume' finishes it.")
    with naming_damage(path):
        return record, run_metrics(folder.read_checkpoint())


def results_of(given: Iterable[Any], threshold: float | None) -> list[Result]:
    """One saved comparison comes back as it was. Other runs share a row if only their seeds differ."""
    paths = [Path(path).expanduser() for path in given]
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


def _read(folder: Path) -> tuple[Result, dict[str, Any]]:
    record, metrics = read_finished(folder)
    summary = record["summary"]
    if summary["mean_return"] is None:
        raise RlplugError(f"The run in {folder} has no score: it was trained with eval_episodes: 0.")
    with naming_damage(folder):
        names = {key: summary[key] for key in ("env", "agent", "exploration", "seed")}
    result = Result(**names, config=record["config"], summary=summary, metrics=metrics, path=folder)
    return replace(result, threshold=summary.get("threshold"), reused=True), record


def _as_listed(run: ListedRun, comparison: Path, threshold: float | None) -> Result:
    labels: Any = {"env": run.env, "agent": run.agent, "exploration": run.exploration, "threshold": threshold}
    if run.error:
        return Result(**labels, seed=run.seed, config={}, path=run.path(comparison), error=run.error)
    result, _ = _read(run.path(comparison))
    if result.summary["steps"] != run.steps:
        raise RlplugError(
            f"{result.path} was extended after the comparison in {comparison}. "
            f"To compare the runs as they are now, name {comparison / 'runs'}."
        )
    return replace(result, **labels)


def _labelled(runs: list[tuple[Result, dict[str, Any]]]) -> list[Result]:
    problems, methods, kept = _Variants(), _Variants(), []
    seen: dict[Any, list[Any]] = defaultdict(list)
    for result, record in runs:
        with naming_damage(result.path or Path()):
            config, sources = result.config, record["sources"]
            options = _options(config["env"]) | {key: config[key] for key in ("wrappers", "gamma", "masks")}
            hidden = [record["model"], sources["env"], sources.get("registration")]
            problem = problems.add((result.env,), options, hidden)
            options = _options(config["agent"]) | _options(config["exploration"] or {}, "exploration.")
            options |= {key: config[key] for key in ("steps", "target_return")}
            hidden = [sources, config["agent"]["name"]]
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
