"""Searches the options of an agent, its strategy and its training environment with Optuna."""

import json
import sqlite3
import uuid
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from rlplug.api.plugins import Sources, use_plugins
from rlplug.api.training import Out
from rlplug.config.reader import ConfigSource, as_yaml
from rlplug.config.run import RunConfig, merged_settings
from rlplug.config.stored import config_as_data
from rlplug.errors import RlplugError
from rlplug.evaluation.episodes import TEST
from rlplug.experiments.candidates import Candidates
from rlplug.experiments.judging import Judgement, ranked_label
from rlplug.experiments.pools import open_pool
from rlplug.experiments.reuse import NOT_REPLAYED, claimed_folder, identity
from rlplug.experiments.search_space import Search, Space, problem_options
from rlplug.experiments.statistics import chance_to_beat, is_clearly_better
from rlplug.experiments.worker import RunReply
from rlplug.plans.run_plan import modules_named_by
from rlplug.runs.files import first_free, write_atomically, write_json
from rlplug.training.options import Progress

BEST = "best.yaml"


@dataclass(frozen=True)
class Tuning:
    """`tuned` and `untuned` are scores on fresh seeds: what `rank_by` names, or the return's exact value."""

    options: dict[str, Any]
    config: dict[str, Any]
    tuned: float
    untuned: float
    chance: float
    """This is the probability that a tuned run beats an untuned one."""
    clear: bool
    trials: dict[str, int]
    path: Path | None
    notes: list[str]
    ranked_by: str
    better: bool
    """It is True if the tuned options come first: by the limits, and then by their score."""
    keeps_limits: dict[str, bool]
    """With constraints, this says of "tuned" and "untuned" whether their mean costs keep them."""
    kpis: dict[str, dict[str, float]]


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

    With `out`, the search resumes, and the winner is written as a config.
    """
    try:
        import optuna
    except ImportError:
        raise RlplugError("Tuning needs Optuna: pip install optuna") from None
    home = Path.cwd()  # an environment may leave it
    imports = use_plugins(plugins)
    data = merged_settings(config, settings, overrides)
    stall = {"stall_seconds": data.pop("stall_seconds")} if "stall_seconds" in data else {}
    if not isinstance(section := data.pop("tune", None) or {}, Mapping):
        raise RlplugError(f"tune = {section!r:.80}: should be the search's settings, as in {{trials: 20}}.")
    search = Search.parse({**stall, **section}, "tune")
    setup = RunConfig.parse(data, "config")
    space = Space(setup, search)
    names = space.start.problems.training.name, space.start.agent.agent.name
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with (
            claimed_folder(home, out, "tune", *names) as folder,
            open_pool([space.start], workers, executor, cluster) as pool,
        ):
            candidates = Candidates(space, search, pool, folder, [*imports, *modules_named_by(setup)])
            study = next(filter(candidates.resumes, _studies(optuna, space, search, folder)))
            _search(optuna, study, space, search, candidates, progress)
            return _confirmed(study, space, search, candidates, folder)
    finally:
        optuna.logging.set_verbosity(verbosity)


def _studies(optuna: Any, space: Space, search: Search, folder: Path | None) -> Iterator[Any]:
    """Yield each version of this search's study in turn. A change leads to the next, so that scores never mix."""
    from sqlalchemy.pool import NullPool

    path = folder and str(folder / "study.db")
    # Optuna takes only text, whose quoting differs between SQLAlchemy's versions. So the path goes past it.
    storage = path and optuna.storages.RDBStorage(
        "sqlite://", engine_kwargs={"creator": partial(sqlite3.connect, path), "poolclass": NullPool}
    )
    settings = search.model_dump(include={"seeds", "ranges"})
    name = json.dumps([identity(space.start), space.start.run_config.seed, settings], default=str)
    for version in count():
        yield optuna.create_study(
            study_name=str(uuid.uuid5(uuid.NAMESPACE_OID, f"{name} {version}")),
            storage=storage,
            direction="maximize",
            pruner=optuna.pruners.MedianPruner(n_startup_trials=4),
            load_if_exists=True,
        )


def _unfinished(optuna: Any, study: Any) -> list[Any]:
    """Return the trials that an earlier call left running, or that failed with a checkpoint."""
    again = {trial.user_attrs.get("repeats") for trial in study.trials}
    left = [
        trial
        for trial in study.trials
        if trial.number not in again and "options" in trial.user_attrs and not _counts(trial, cut_short=True)
    ]
    for trial in study.get_trials(states=[optuna.trial.TrialState.RUNNING]):
        study.tell(trial.number, state=optuna.trial.TrialState.FAIL)
    return left


def _counts(trial: Any, *, cut_short: bool = False) -> bool:
    """Say whether a trial has a result. With `cut_short`, one that could resume has none."""
    failed = "error" in trial.user_attrs and not (cut_short and trial.user_attrs["can_go_on"])
    return failed or trial.state.name in ("COMPLETE", "PRUNED")


def _counted(study: Any) -> list[Any]:
    trials = study.get_trials(deepcopy=False)
    repeated = {trial.user_attrs.get("repeats") for trial in trials}
    return [trial for trial in trials if _counts(trial) and trial.number not in repeated]


def _search(
    optuna: Any, study: Any, space: Space, search: Search, candidates: Candidates, progress: Progress | None
) -> None:
    """Batches run in step, seed by seed, so the result does not depend on the number of workers."""
    first_seed, left = space.start.run_config.seed, _unfinished(optuna, study)
    while (tried := len(_counted(study))) < search.trials or left:
        if progress:
            progress(tried, search.trials, None)
        study.sampler = optuna.samplers.TPESampler(
            seed=(first_seed + tried) % 2**32, n_startup_trials=8, constant_liar=True
        )
        for earlier in left:
            study.enqueue_trial(earlier.params, {"repeats": earlier.number})
        trials = [study.ask() for _ in range(len(left) or min(search.batch, search.trials - tried))]
        for trial in trials:
            trial.set_user_attr("options", space.suggest(trial))
        _run_batch(optuna, study, trials, range(first_seed, first_seed + search.seeds), candidates)
        candidates.forget_scored()
        left = []


def _run_batch(optuna: Any, study: Any, trials: list[Any], seeds: range, candidates: Candidates) -> None:
    states = optuna.trial.TrialState
    alive: dict[Any, list[RunReply]] = {trial: [] for trial in trials}
    for number, seed in enumerate(seeds):
        found = candidates.trial_scores([(trial.user_attrs["options"], seed) for trial in alive])
        for (trial, so_far), (reply, can_resume) in zip([*alive.items()], found):
            if not reply.summary:
                trial.set_user_attr("can_go_on", can_resume)
                trial.set_user_attr("error", reply.error)
                study.tell(trial, state=states.FAIL)
            else:
                so_far.append(reply)
                trial.report(score := candidates.objective(so_far), number)
                if seed == seeds[-1]:
                    study.tell(trial, score)
                elif trial.should_prune():
                    study.tell(trial, state=states.PRUNED)
                else:
                    continue
            del alive[trial]


def _confirmed(
    study: Any, space: Space, search: Search, candidates: Candidates, folder: Path | None
) -> Tuning:
    """The best score of a search is biased upwards, so the winner runs on seeds and episodes that are new."""
    states = [trial.state.name.lower() for trial in _counted(study)]
    if "complete" not in states:
        raise RlplugError(f"Every trial failed. The last: {study.trials[-1].user_attrs.get('error')}")
    options = study.best_trial.user_attrs["options"]
    first = space.start.run_config.seed + search.seeds
    seeds = range(first, first + search.confirm_seeds)
    runs = [(options, seed) for seed in seeds] + [({}, seed) for seed in seeds]
    replies = [reply for reply, _ in candidates.run(runs, TEST)]
    winner, start = replies[: len(seeds)], replies[len(seeds) :]
    if errors := [reply.error for reply in winner if reply.error]:
        raise RlplugError(f"The best trial, {options}, failed on a fresh seed: {errors[0]}")
    tuned, untuned = candidates.merit(winner, start), candidates.merit(start, winner)
    defaults = config_as_data(RunConfig.parse({"env": "", "agent": ""}, ""))
    if space.start.run_config.init:
        defaults["memory"] = None  # left out, it would be the source's
    config = {
        key: value for key, value in config_as_data(space.setup(options)).items() if value != defaults[key]
    }
    if module := space.start.problems.training.builder.module:  # without it, the name would be unknown
        config["env"]["name"] = f"{module}:{config['env']['name']}"
    counts = {state: states.count(state) for state in ("complete", "pruned", "fail")}
    if not tuned.by_seed:
        raise RlplugError(f"The best trial, {options}, reported nothing for rank_by on fresh seeds.")
    judged = {"tuned": candidates.judged(winner), "untuned": candidates.judged(start)}
    criteria, merits = (
        judged["tuned"].criteria,
        (tuned.estimate, -np.inf if untuned.failures else untuned.estimate),
    )
    tuning = Tuning(
        options,
        config,
        criteria.sign * merits[0],
        criteria.sign * merits[1],
        chance_to_beat(tuned, untuned),
        is_clearly_better(tuned, untuned) or is_clearly_better(untuned, tuned),
        counts,
        folder,
        _notes(options, judged["tuned"], candidates),
        ranked_label(criteria),
        better=(judged["tuned"].excess, -merits[0])
        < (np.inf if untuned.failures else judged["untuned"].excess, -merits[1]),
        keeps_limits={side: not found.excess for side, found in judged.items() if found.excesses},
        kpis={
            side: {label: kpi.scores.estimate for label, kpi in found.kpis.items()}
            for side, found in judged.items()
        },
    )
    if folder:
        best, text = folder / BEST, as_yaml(config)
        if best.exists() and best.read_bytes() != text.encode():
            best.rename(first_free(folder, "best-earlier-{}.yaml"))
        write_atomically(best, text)
        write_json(
            folder / "tuning.json",
            {**vars(tuning), "untuned": None if untuned.failures else tuning.untuned, "path": str(folder)},
        )
    candidates.forget_scored()
    return tuning


def _notes(options: dict[str, Any], tuned: Judgement, candidates: Candidates) -> list[str]:
    notes = [] if candidates.was_replayed else [NOT_REPLAYED]
    missing = [summary["missing_keys"] for summary in tuned.summaries]
    notes += [message for key, message in missing[0].items() if all(key in own for own in missing)]
    if problem_options(options, "wrappers"):
        notes.append(
            "These scores are on the unchanged wrappers. A run of the best config is scored on its own, which "
            "eval --set wrappers=... replaces."
        )
    return notes
