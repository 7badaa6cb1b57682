"""Runs environments × agents × strategies × seeds."""

import re
import uuid
from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import replace
from itertools import zip_longest
from os import PathLike
from pathlib import Path
from typing import Any

from rlplug.api.plugins import Sources, use_plugins
from rlplug.api.training import Out
from rlplug.config.reader import ConfigSource, listed_settings, read_config, user_path
from rlplug.config.run import merged_settings
from rlplug.config.values import decode
from rlplug.errors import RlplugError
from rlplug.experiments.comparison import Comparison
from rlplug.experiments.grid import Combination, GridConfig, combinations, with_plural_keys
from rlplug.experiments.pools import Pool, open_pool
from rlplug.experiments.rescoring import rescored
from rlplug.experiments.results import RunResult
from rlplug.experiments.reuse import Series, claimed_folder, identity, settle
from rlplug.experiments.saved_runs import results_of
from rlplug.experiments.worker import RunRequest
from rlplug.runs.files import slug
from rlplug.training.options import Progress, RunOptions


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
    that were cut short resume, and a report is written. `runs` names finished runs, or saved comparisons, to
    read instead, and `test_env` then scores them all anew. `workers` defaults to one for each core, and 0
    stays in this process.
    """
    home = Path.cwd()  # an environment may leave it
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
        with claimed_folder(home, out, "compare") as folder:
            return _report(results, folder)
    data = merged_settings(with_plural_keys(read_config(config)), with_plural_keys(settings))
    data.pop("tune", None)  # as in `train`, a config for tune stands for its untuned start
    plural = [re.sub(r"^\s*(env|agent|exploration)(?=\s*[.=])", r"\1s", text) for text in overrides]
    grid = GridConfig.parse(merged_settings(data, {}, plural), "config")
    found = combinations(grid)
    with claimed_folder(home, out, "compare", found[0].env) as folder:
        with open_pool([combination.plan for combination in found], workers, executor, cluster) as pool:
            results, requests = _requests(found, grid, folder, imports, pool)
            if progress:
                progress(len(results) - len(requests), len(results), None)
            for done, (number, reply) in enumerate(pool(requests), len(results) - len(requests) + 1):
                results[number] = replace(
                    results[number],
                    summary=reply.summary,
                    metrics=reply.metrics,
                    error=reply.error,
                    details=reply.details,
                )
                if progress:
                    progress(done, len(results), None)
        return _report(results, folder)


def _report(results: list[RunResult], folder: Path | None) -> Comparison:
    comparison = Comparison(results, folder)
    if folder:
        from rlplug.experiments.report import write_files

        write_files(comparison, folder)
    return comparison


def _requests(
    found: list[Combination], grid: GridConfig, folder: Path | None, imports: list[str], pool: Pool
) -> tuple[list[RunResult], dict[int, RunRequest]]:
    """Return each run's result as far as it is known, and a request for each index that is not reused."""
    call, given = uuid.uuid4().hex, RunOptions(stall_seconds=grid.stall_seconds)
    templates = [RunRequest(each.plan.run_config, grid.seed, f"{call} {each.env}", given) for each in found]
    stored = [_series(*pair, folder, imports) for pair in zip(found, templates)] if folder else []
    settle(stored, pool)
    results: list[RunResult] = []
    requests = {}
    for combination, template, series in zip_longest(found, templates, stored):
        config = decode(combination.plan.config)
        for seed in grid.seed_list:
            request = series.request(seed) if series else replace(template, seed=seed)
            result = RunResult(
                combination.env,
                combination.agent,
                combination.exploration,
                seed,
                config | {"seed": seed},
                threshold=combination.threshold,
                path=request.folder,
                run_config=combination.plan.run_config,
            )
            if series and (run := series.finished(seed)):
                result = replace(
                    result,
                    summary=run.record.summary,
                    metrics=run.rows(),
                    reused=True,
                    unchecked=not series.was_replayed,
                )
            else:
                requests[len(results)] = request
            results.append(result)
    return results, requests


def _series(combination: Combination, request: RunRequest, folder: Path, imports: list[str]) -> Series:
    plan, (env, agent, exploration) = combination.plan, combination.labels
    # Labels that differ only in what a file name cannot hold must not share a folder.
    name = f"{slug(env, agent, exploration or 'own')}_{identity(plan, combination.labels)}"
    record = plan.new_record([*imports, *combination.modules])
    return Series(plan, replace(request, record=record), folder / "runs" / name)
