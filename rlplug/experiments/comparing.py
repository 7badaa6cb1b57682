"""Runs environments × agents × strategies × seeds."""

import re
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from rlplug.api.offers import Sources, use_plugins
from rlplug.api.training import Out, out_path
from rlplug.config.reader import ConfigSource, listed_settings, read_config, user_path
from rlplug.config.run import merged_settings
from rlplug.config.values import decode
from rlplug.errors import RlplugError
from rlplug.experiments.comparison import Comparison
from rlplug.experiments.grid import Combination, GridConfig, combinations, with_plural_keys
from rlplug.experiments.pools import open_pool
from rlplug.experiments.rescoring import rescored
from rlplug.experiments.results import RunResult
from rlplug.experiments.reuse import held, identity, place_for
from rlplug.experiments.saved_runs import finished_run, results_of
from rlplug.experiments.worker import RunRequest
from rlplug.runs.files import slug
from rlplug.runs.folder import RECORD
from rlplug.training.circumstances import Circumstances, Progress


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

    The other settings are as for `train`. With `out`, runs that are already there are not repeated, those
    that were cut short go on, and a report is written. `runs` names finished runs, or saved comparisons, to
    read instead, and `test_env` then scores them all anew. `workers` defaults to one for each core, and 0
    stays in this process.
    """
    if runs is None and isinstance(config, str | PathLike) and user_path(config, "config").is_dir():
        config, runs = None, [config]
    imports, overrides = use_plugins(plugins), listed_settings(overrides)
    if runs is not None:
        if config is not None:
            raise RlplugError("Compare either finished runs or a grid to train, not both.")
        results = results_of(
            [runs] if isinstance(runs, str | Path) else runs, settings.pop("threshold", None)
        )
        results = rescored(results, settings, overrides, progress)
        with _claimed(out, "compare") as folder:
            return _concluded(results, folder)
    data = merged_settings(with_plural_keys(read_config(config)), with_plural_keys(settings))
    data.pop("tune", None)  # as in `train`, a config for tune stands for its untuned start
    plural = [re.sub(r"^\s*(env|agent|exploration)(?=\s*[.=])", r"\1s", text) for text in overrides]
    grid = GridConfig.parse(merged_settings(data, {}, plural), "config")
    found = combinations(grid)
    with _claimed(out, "compare", found[0].env) as folder:
        results, requests = _requests(found, grid, folder, imports)
        pending = [number for number, result in enumerate(results) if not result.reused]
        if progress:
            progress(len(results) - len(pending), len(results), None)
        with open_pool([combination.plan for combination in found], workers, executor, cluster) as pool:
            for done, (number, reply) in enumerate(pool([requests[number] for number in pending]), 1):
                results[pending[number]] = replace(
                    results[pending[number]],
                    summary=reply.summary or {},
                    metrics=reply.metrics or [],
                    error=reply.error,
                    details=reply.details,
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
    with held(folder):
        yield folder


def _concluded(results: list[RunResult], folder: Path | None) -> Comparison:
    comparison = Comparison(results, folder)
    if folder:
        from rlplug.experiments.report import write_files

        write_files(comparison, folder)
    return comparison


def _requests(
    found: list[Combination], grid: GridConfig, folder: Path | None, imports: list[str]
) -> tuple[list[RunResult], list[RunRequest]]:
    results, requests, call = [], [], uuid.uuid4().hex
    given = Circumstances(stall_seconds=grid.stall_seconds)
    for combination in found:
        plan, labels = combination.plan, (combination.env, combination.agent, combination.exploration)
        record = plan.new_record([*imports, *combination.modules]) if folder else None
        # Labels that differ only in what a file name cannot hold must not share a folder.
        name = f"{slug(*labels[:2], labels[2] or 'own')}_{identity(plan, labels)}" if folder else ""
        config = decode(plan.config)
        for seed in grid.seed_list:
            result = RunResult(*labels, seed, config | {"seed": seed}, threshold=combination.threshold)
            if folder:
                path, earlier = place_for(
                    folder / "runs" / f"{name}_seed{seed}", plan.config | {"seed": seed}
                )
                result = replace(result, path=path)
                if earlier and (done := finished_run(path, earlier)):
                    result = replace(result, summary=earlier.summary, metrics=done.rows(), reused=True)
            results.append(result)
            requests.append(
                RunRequest(plan.setup, seed, f"{call} {combination.env}", given, result.path, record)
            )
    return results, requests
