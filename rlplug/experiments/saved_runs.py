"""Reads stored runs and comparisons. No agent is built and nothing is imported."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from rlplug.config.reader import user_path
from rlplug.config.values import decode
from rlplug.errors import RlplugError
from rlplug.experiments.judging import ranked_label
from rlplug.experiments.labels import variant_labels
from rlplug.experiments.results import RunResult
from rlplug.runs.folder import COMPARISON, RunFolder, reporting_damage, runs_within
from rlplug.runs.record import Record, Status
from rlplug.training.metrics import Metrics, Row
from rlplug.training.resuming import is_done

EARLIER = "earlier-"
_PROBLEM_KEYS = (
    "wrappers",
    "gamma",
    "masks",
    "picks_row",
    "finite_horizon",
    "test_env",
    "test_envs",
    "constraints",
)


@dataclass(frozen=True)
class StoredRun:
    """A stored run is a folder, with its record and, if it has a checkpoint, its curve."""

    path: Path
    record: Record
    curve: Metrics | None
    steps: int
    is_finished: bool

    @classmethod
    def read(cls, path: Path) -> Self:
        folder = RunFolder(path)
        record = folder.read_record()
        try:
            if folder.step_checkpoints():
                last = folder.read_checkpoint()
                with reporting_damage(path):
                    return cls(path, record, Metrics.of(last), last.trainer.step, is_done(record, last))
        except RlplugError:
            if record.is_finished:  # an unfinished run fails on its own, and stops nothing else
                raise
        return cls(path, record, None, 0, False)

    def rows(self) -> list[Row]:
        return self.curve.rows() if self.curve else []


class ListedRun(BaseModel):
    """This is a run as `comparison.json` has it."""

    env: str
    agent: str
    exploration: str | None
    seed: int
    steps: int | None
    error: str | None
    folder: str
    new_scores: dict[str, Any] | None = None

    def path(self, comparison: Path) -> Path:
        """The comparison may have been moved, or be an earlier report, or be one of runs that lie elsewhere."""
        home = comparison.resolve().parent if comparison.resolve().name.startswith(EARLIER) else comparison
        inside = home / "runs" / PureWindowsPath(self.folder).name  # which takes either kind of slash
        return inside if inside.exists() else Path(self.folder)


class Listing(BaseModel):
    """These are the runs that `comparison.json` lists. Its folder may also hold outdated ones."""

    runs: list[ListedRun]
    thresholds: dict[str, float | None]


def read_listing(folder: Path) -> Listing | None:
    path = folder / COMPARISON
    try:
        return Listing.model_validate_json(path.read_bytes()) if path.is_file() else None
    except ValidationError as error:
        raise RlplugError(f"{path} is damaged: {error.errors()[0]['msg']}. Move it elsewhere.") from None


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
    run = StoredRun.read(folder)
    record = run.record
    if record.summary.get("status") == Status.SAVED:
        raise RlplugError(
            f"The agent in {folder} has no score. Compare rlplug.load(path).agent as one of agents."
        )
    if not run.is_finished:
        raise RlplugError(f"The run in {folder} is not finished. 'rlplug resume' finishes it.")
    summary = record.summary
    if summary["mean_return"] is None:
        raise RlplugError(f"The run in {folder} has no score: it was trained with eval_episodes: 0.")
    with reporting_damage(folder):
        names = {key: summary[key] for key in ("env", "agent", "exploration", "seed")}
    result = RunResult(
        **names, config=decode(record.config), summary=summary, metrics=run.rows(), path=folder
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
    """Label runs so that those in one row differ only in their seeds. A repeated run is left out."""
    versions: dict[str, list[dict[Any, Any]]] = defaultdict(list)
    envs = variant_labels([_env_variant(result, record, versions) for result, record in runs])
    seen: dict[str, list[Any]] = defaultdict(list)
    kept, agents = [], []
    for (result, record), env in zip(runs, envs):
        with reporting_damage(result.path or Path()):
            config, init = record.config, result.summary.get("init") or {}
            options = _options(config["agent"]) | _options(config["exploration"] or {}, "exploration.")
            options |= {key: config[key] for key in ("steps", "target_return", "eval_env", "memory")}
            options["init"] = Path(init["source"]).name if init else None
            hidden = [record.sources, config["agent"]["name"], init.get("digest")]
            scores = [result.summary["mean_return"], result.summary["training_return"]]
        # If one seed gave two results, they differ in something that was not stored, such as a closure.
        earlier = seen[json.dumps([env, result.exploration, options, hidden, result.seed], sort_keys=True)]
        if scores not in earlier:
            kept.append(replace(result, env=env))
            agents.append(((result.agent, result.exploration, env), options, [hidden, len(earlier)]))
            earlier.append(scores)
    return [replace(result, agent=agent) for result, agent in zip(kept, variant_labels(agents))]


def _env_variant(result: RunResult, record: Record, versions: dict[str, list[dict[Any, Any]]]) -> Any:
    with reporting_damage(result.path or Path()):
        options = _options(record.config["env"]) | {key: record.config[key] for key in _PROBLEM_KEYS}
        options["rank_by"] = "-" * (result.criteria.sign < 0) + ranked_label(result.criteria)
        version = _version(versions[json.dumps([result.env, options], sort_keys=True)], _digests(record))
        return (result.env,), options, [record.model, record.sources["env"], version]


def _digests(record: Record) -> dict[Any, Any]:
    """Collect what a run knows of the environments that it was trained and scored on."""
    digests: dict[Any, Any] = {"registration": mark} if (mark := record.sources.get("registration")) else {}
    for role, found in record.fingerprints.items():
        if role != "eval_env":  # which belongs to the method
            steps = dict(enumerate(found.rollout)) if found.repeats else {}
            digests |= {(role, key): digest for key, digest in (found.data | found.numbers | steps).items()}
    return digests


def _version(versions: list[dict[Any, Any]], digests: dict[Any, Any]) -> int:
    """Return the number of the first version of an environment that `digests` do not contradict, or add one."""
    for number, known in enumerate(versions):
        if all(known.get(key, digest) == digest for key, digest in digests.items()):
            known |= digests
            return number
    versions.append(digests)
    return len(versions) - 1


def _options(component: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    return {prefix + key: value for key, value in component.items() if key != "name"}
