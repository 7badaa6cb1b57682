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
from rlplug.runs.folder import RECORD, RunFolder

_PROBLEM_KEYS = ("env", "wrappers", "gamma", "masks")


def read_finished(path: Path) -> tuple[dict[str, Any], list[Any]]:
    folder = RunFolder(path)
    record = folder.read_record()
    if (
        record["summary"].get("status") not in ("finished", "reached target")
        or "mean_return" not in record["summary"]
    ):
        raise RlplugError(f"The run in {path} is not finished. 'rlplug resume' finishes it.")
    with naming_damage(path):
        return record, run_metrics(folder.read_checkpoint())


def results_of(paths: Iterable[Any], threshold: float | None) -> list[Result]:
    """Runs share a row only if they differ in nothing but their seed."""
    folders: dict[Path, Path] = {}
    for path in map(Path, paths):
        inside = sorted([*path.glob(f"*/{RECORD}"), *path.glob(f"runs/*/{RECORD}")])
        for folder in [found.parent for found in inside] or [path]:
            folders.setdefault(folder.resolve(), folder)
    results, seen = [], set()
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
            problem = [*map(config.get, _PROBLEM_KEYS), record["model"], record["sources"]["env"]]
            env = numbered(summary["env"], None, problem)
            method = [*map(config.get, ("agent", "exploration", "steps")), record["sources"]]
            agent = numbered(summary["agent"], (env, summary["exploration"]), method)
            result = Result(env, agent, summary["exploration"], summary["seed"], config, summary, metrics)
        if (
            identity := (env, agent, result.exploration, result.seed)
        ) not in seen:  # a repeat is no new evidence
            seen.add(identity)
            results.append(replace(result, threshold=threshold, path=folder, reused=True))
    return results
