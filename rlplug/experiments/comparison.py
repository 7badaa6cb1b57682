"""Runs environments × agents × strategies × seeds."""

import hashlib
import json
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from rlplug.api.job import Job
from rlplug.api.offers import Sources, use_plugins
from rlplug.api.trainer import Out, out_path
from rlplug.config.reader import ConfigSource, read_config
from rlplug.config.run import merged_settings
from rlplug.errors import RlplugError
from rlplug.experiments.finished import is_finished, read_finished, results_of
from rlplug.experiments.grid import Cell, GridConfig, cells, with_plural_keys
from rlplug.experiments.pools import open_pool
from rlplug.experiments.ranking import Comparison
from rlplug.experiments.results import Result
from rlplug.experiments.worker import Order
from rlplug.runs.files import locked, slug
from rlplug.runs.folder import RECORD, RunFolder
from rlplug.training.session import Progress
from rlplug.views.text import quoted


def compare(
    config: ConfigSource = None,
    *,
    runs: Iterable[Any] | None = None,
    out: Out = None,
    workers: int | None = None,
    executor: Executor | None = None,
    cluster: str | None = None,
    plugins: Sources = (),
    overrides: Iterable[str] = (),
    progress: Progress | None = None,
    **settings: Any,
) -> Comparison:
    """Train every combination of `envs`, `agents` and `explorations` with several `seeds`.

    The other settings are as for `train`. With `out`, runs that are already there are not repeated, and a
    report is written. `runs` names finished runs, or saved comparisons, to read instead. `workers` defaults to one for
    each core, and 0 stays in this process.
    """
    if runs is None and isinstance(config, str | PathLike) and Path(config).is_dir():
        config, runs = None, [config]
    if runs is not None:
        threshold = settings.pop("threshold", None)
        if config is not None or overrides or any(value is not None for value in settings.values()):
            raise RlplugError("Compare either finished runs or a grid to train, not both.")
        results = results_of([runs] if isinstance(runs, str | Path) else runs, threshold)
        with _claimed(out, "compare") as folder:
            return _concluded(results, folder)
    imports = use_plugins(plugins)
    data = merged_settings(with_plural_keys(read_config(config)), with_plural_keys(settings))
    plural = [re.sub(r"^\s*(env|agent|exploration)(?=\s*[.=])", r"\1s", text) for text in overrides]
    grid = GridConfig.parse(merged_settings(data, {}, plural), "config")
    found = cells(grid)
    with _claimed(out, "compare", found[0].env) as folder:
        results, orders = _plan(found, grid.seed_list, folder, imports)
        pending = [number for number, result in enumerate(results) if not result.reused]
        if progress:
            progress(len(results) - len(pending), len(results), None)
        with open_pool([cell.job for cell in found], workers, executor, cluster) as pool:
            for done, (number, outcome) in enumerate(pool([orders[number] for number in pending]), 1):
                results[pending[number]] = replace(
                    results[pending[number]],
                    summary=outcome.summary or {},
                    metrics=outcome.metrics or [],
                    error=outcome.error,
                    details=outcome.details,
                )
                if progress:
                    progress(len(results) - len(pending) + done, len(results), None)
        return _concluded(results, folder)


@contextmanager
def _claimed(out: Out, *names: str) -> Iterator[Path | None]:
    folder = out_path(out, *names)
    if folder is None:
        yield None
        return
    if (folder / RECORD).exists():
        raise RlplugError(f"{folder} holds a run. Name another folder for the comparison.")
    with locked(folder):
        try:
            yield folder
        except KeyboardInterrupt as interruption:
            interruption.add_note(
                f"Finished runs are kept. To go on, repeat this with --out {quoted(folder)}"
            )
            raise


def _concluded(results: list[Result], folder: Path | None) -> Comparison:
    comparison = Comparison(results, folder)
    if folder:
        from rlplug.experiments.report import write_files

        write_files(comparison, folder)
    return comparison


def identity(job: Job) -> str:
    """Equal only for the same config, versions and code. What cannot be hashed is never equal."""
    if job.python_objects or None in job.provenance["sources"].values():
        return uuid.uuid4().hex[:10]
    described = json.dumps([{**job.config, "seed": None}, job.provenance], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()[:10]


def _plan(
    found: list[Cell], seeds: list[int], folder: Path | None, imports: list[str]
) -> tuple[list[Result], list[Order]]:
    results, orders, call = [], [], uuid.uuid4().hex
    for cell in found:
        record = cell.job.new_record(imports) if folder else None
        # Labels that differ only in what a file name cannot hold must not share a folder.
        labels = (cell.env, cell.agent, cell.exploration or "own")
        mark = hashlib.sha256(repr((labels, identity(cell.job))).encode()).hexdigest()[:10] if folder else ""
        for seed in seeds:
            path = folder / "runs" / f"{slug(*labels)}_{mark}_seed{seed}" if folder else None
            config = {**cell.job.config, "seed": seed}
            result = Result(
                cell.env, cell.agent, cell.exploration, seed, config, threshold=cell.threshold, path=path
            )
            results.append(_reused(result, path) if path and path.exists() else result)
            orders.append(Order(cell.job.setup, seed, f"{call} {cell.env}", path, record))
    return results, orders


def _reused(result: Result, path: Path) -> Result:
    with locked(path):
        record = RunFolder(path).read_record() if (path / RECORD).exists() else None
        if record and record["config"] != result.config:
            raise RlplugError(
                f"{path} was extended or edited, so it no longer fits the grid. Move it elsewhere."
            )
        if record and (is_finished(record) or record["resumes"]):
            record, metrics = read_finished(path)
            return replace(result, summary=record["summary"], metrics=metrics, reused=True)
    shutil.rmtree(path)  # this very run, cut short by an earlier call
    return result
