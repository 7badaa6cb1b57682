"""Reads finished runs for a comparison. No agent is built and nothing is imported."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlplug.api.storage import naming_damage, run_metrics
from rlplug.errors import RlplugError
from rlplug.experiments.results import Result
from rlplug.runs.folder import RunFolder, runs_within
from rlplug.training.session import DONE

_PROBLEM_KEYS = ("env", "wrappers", "gamma", "masks")


def is_finished(record: dict[str, Any]) -> bool:
    return record["summary"].get("status") in DONE and "mean_return" in record["summary"]


def read_finished(path: Path) -> tuple[dict[str, Any], list[Any]]:
    folder = RunFolder(path)
    record = folder.read_record()
    if not is_finished(record):
        raise RlplugError(f"The run in {path} is not finished. 'rlplug resume' finishes it.")
    with naming_damage(path):
        return record, run_metrics(folder.read_checkpoint())


def results_of(paths: Iterable[Any], threshold: float | None) -> list[Result]:
    """Runs share a row only if they differ in nothing but their seed."""
    folders: dict[Path, Path] = {}
    for path in map(Path, paths):
        for folder in runs_within(path) or [path]:
            folders.setdefault(folder.resolve(), folder)
    results = []
    seen: dict[str, list[Any]] = defaultdict(list)
    variants: dict[Any, list[str]] = defaultdict(list)

    def numbered(name: str, within: Any, settings: Any) -> str:
        known, text = variants[name, within], json.dumps(settings, sort_keys=True)
        if text not in known:
            known.append(text)
        return name if text == known[0] else f"{name} ({known.index(text) + 1})"

    for folder in folders.values():
        record, metrics = read_finished(folder)
        summary, config = record["summary"], record["config"]
        if summary["mean_return"] is None:
            raise RlplugError(f"The run in {folder} has no score: it was trained with eval_episodes: 0.")
        with naming_damage(folder):
            sources = record["sources"]
            problem = [
                *map(config.get, _PROBLEM_KEYS),
                record["model"],
                sources["env"],
                sources.get("registration"),
            ]
            env = numbered(summary["env"], None, problem)
            method = [*map(config.get, ("agent", "exploration", "steps", "target_return")), sources]
            # If one seed gave two results, they differ in something that was not stored, such as a closure.
            scores = [summary["mean_return"], summary["training_return"]]
            earlier = seen[json.dumps([env, method, summary["seed"]], sort_keys=True)]
            if scores in earlier:
                continue  # a repeat is no new evidence
            agent = numbered(summary["agent"], (env, summary["exploration"]), [method, len(earlier)])
            earlier.append(scores)
            result = Result(env, agent, summary["exploration"], summary["seed"], config, summary, metrics)
        results.append(replace(result, threshold=threshold, path=folder, reused=True))
    return results
