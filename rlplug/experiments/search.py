"""Searches an agent's and a strategy's options with Optuna."""

import io
import json
import uuid
from collections.abc import Iterable
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rlplug.api.offers import Sources, use_plugins
from rlplug.api.problem import Problem
from rlplug.api.storage import config_as_data
from rlplug.api.trainer import Out, out_path
from rlplug.config.reader import ConfigSource
from rlplug.config.run import RunConfig, merged_settings
from rlplug.errors import RlplugError
from rlplug.experiments.comparison import identity
from rlplug.experiments.pools import Pool, open_pool
from rlplug.experiments.search_space import Search, Space
from rlplug.experiments.statistics import chance_to_beat, interquartile_mean
from rlplug.runs.files import first_free, locked, write_atomically, write_json
from rlplug.training.session import Progress

BEST = "best.yaml"


@dataclass(frozen=True)
class Tuning:
    """`tuned` and `untuned` are scores on fresh seeds: exact values where there is a model, else returns."""

    options: dict[str, Any]
    config: dict[str, Any]
    tuned: float
    untuned: float
    chance: float
    """That a tuned run beats an untuned one."""
    clear: bool
    trials: dict[str, int]
    path: Path | None


def tune(
    config: ConfigSource = None,
    *,
    out: Out = None,
    workers: int | None = None,
    executor: Executor | None = None,
    cluster: str | None = None,
    plugins: Sources = (),
    overrides: Iterable[str] = (),
    progress: Progress | None = None,
    **settings: Any,
) -> Tuning:
    """Search the ranges under the setting `tune`, or else those that the agent and its strategy declare.

    With `out`, the search goes on from where it was, and the winner is written as a config.
    """
    try:
        import optuna
    except ImportError:
        raise RlplugError("Tuning needs Optuna: pip install optuna") from None
    use_plugins(plugins)
    data = merged_settings(config, settings, overrides)
    search = Search.parse(data.pop("tune", None) or {}, "tune")
    setup = RunConfig.parse(data, "config")
    with Problem(setup.env, setup) as problem:
        space = Space(problem, setup, search)
    folder = out_path(out, "tune", problem.name, space.start.plan.agent.name)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with (
            locked(folder) if folder else nullcontext(),
            open_pool([space.start], workers, executor, cluster) as pool,
        ):
            study = _study(optuna, space, search, folder)
            _search(optuna, study, space, search, pool, progress)
            return _confirmed(study, space, search, pool, folder)
    finally:
        optuna.logging.set_verbosity(verbosity)


def _study(optuna: Any, space: Space, search: Search, folder: Path | None) -> Any:
    # A changed config, range or source is a new study, so its scores never mix with the old ones.
    name = json.dumps(
        [identity(space.start), space.start.setup.seed, search.model_dump(include={"seeds", "ranges"})],
        default=str,
    )
    storage = f"sqlite:///{(folder / 'study.db').resolve()}" if folder else None
    pruner = optuna.pruners.MedianPruner(n_startup_trials=4)
    study = optuna.create_study(
        study_name=str(uuid.uuid5(uuid.NAMESPACE_OID, name)),
        storage=storage,
        direction="maximize",
        pruner=pruner,
        load_if_exists=True,
    )
    for trial in study.get_trials(states=[optuna.trial.TrialState.RUNNING]):  # left by a killed process
        study.tell(trial.number, state=optuna.trial.TrialState.FAIL)
    return study


def _tried(study: Any) -> int:
    return sum(
        trial.state.name in ("COMPLETE", "PRUNED") or "error" in trial.user_attrs for trial in study.trials
    )


def _search(
    optuna: Any, study: Any, space: Space, search: Search, pool: Pool, progress: Progress | None
) -> None:
    """Batches run in step, seed by seed, so the result does not depend on the number of workers."""
    states, first_seed = optuna.trial.TrialState, space.start.setup.seed
    while (tried := _tried(study)) < search.trials:
        if progress:
            progress(tried, search.trials, None)
        study.sampler = optuna.samplers.TPESampler(
            seed=(first_seed + tried) % 2**32, n_startup_trials=8, constant_liar=True
        )
        alive: list[tuple[Any, RunConfig, list[float]]] = []
        for _ in range(min(search.batch, search.trials - tried)):
            trial = study.ask()
            trial.set_user_attr("options", options := space.suggest(trial))
            alive.append((trial, space.setup(options), []))
        for round_number in range(search.seeds):
            scores = space.scores(pool, [(setup, first_seed + round_number) for _, setup, _ in alive])
            for entry, score in list(zip(alive, scores)):
                trial, _, so_far = entry
                if isinstance(score, str):
                    trial.set_user_attr("error", score)
                    study.tell(trial, state=states.FAIL)
                else:
                    so_far.append(score)
                    trial.report(float(np.mean(so_far)), round_number)
                    if round_number == search.seeds - 1:
                        study.tell(trial, float(np.mean(so_far)))
                    elif trial.should_prune():
                        study.tell(trial, state=states.PRUNED)
                    else:
                        continue
                alive.remove(entry)


def _confirmed(study: Any, space: Space, search: Search, pool: Pool, folder: Path | None) -> Tuning:
    """The best score of a search is flattered by luck, so the winner runs again on seeds it has not seen."""
    states = [trial.state.name.lower() for trial in study.trials]
    if "complete" not in states:
        raise RlplugError(f"Every trial failed. The last: {study.trials[-1].user_attrs.get('error')}")
    options = study.best_trial.user_attrs["options"]
    winner, first = space.setup(options), space.start.setup.seed + search.seeds
    seeds = range(first, first + search.confirm_seeds)
    scores = space.scores(pool, [(setup, seed) for setup in (winner, space.setup({})) for seed in seeds])
    if errors := [score for score in scores[: len(seeds)] if isinstance(score, str)]:
        raise RlplugError(f"The best trial, {options}, failed on a fresh seed: {errors[0]}")
    tuned, untuned = (
        scores[: len(seeds)],
        [-np.inf if isinstance(score, str) else score for score in scores[len(seeds) :]],
    )
    defaults = config_as_data(RunConfig.parse({"env": "", "agent": ""}, ""))[0]
    config = {key: value for key, value in config_as_data(winner)[0].items() if value != defaults[key]}
    if "exploration" in config and config["exploration"]["name"] is None:
        del config["exploration"]["name"]
    counts = {state: states.count(state) for state in ("complete", "pruned", "fail")}
    tuning = Tuning(
        options,
        config,
        interquartile_mean(tuned),
        interquartile_mean(untuned),
        *chance_to_beat(tuned, untuned),
        counts,
        folder,
    )
    if folder:
        best, text = folder / BEST, _yaml(config)
        if best.exists() and best.read_bytes() != text.encode():
            best.rename(first_free(folder, "best-earlier-{}.yaml"))
        write_atomically(best, text)
        write_json(folder / "tuning.json", {**vars(tuning), "path": str(folder)})
    return tuning


def _yaml(data: Any) -> str:
    from ruamel.yaml import YAML

    text = io.StringIO()
    YAML().dump(data, text)
    return text.getvalue()
