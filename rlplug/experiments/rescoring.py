"""Evaluates finished runs again, on a variant of their problem."""

import json
from collections import defaultdict
from dataclasses import replace
from itertools import chain, count
from typing import Any

from rlplug.api.loading import load
from rlplug.config.options import Count, Options
from rlplug.config.reader import read_setting
from rlplug.config.run import RunConfig, merged_settings
from rlplug.config.stored import config_as_data
from rlplug.config.values import decode
from rlplug.envs.problem import Problem
from rlplug.errors import RlplugError
from rlplug.experiments.judging import ranked_label
from rlplug.experiments.labels import setting_words
from rlplug.experiments.results import RunResult
from rlplug.plans.problems import with_full_name
from rlplug.training.options import Progress
from rlplug.training.run import Run

_CRITERIA = ("info", "constraints", "rank_by", "test_envs")
_KEYS = ("test_env", "eval_episodes", "env", "wrappers", *_CRITERIA)
_PROBLEM_KEYS = ("env", "wrappers", "masks", "picks_row", "finite_horizon", "test_envs", "constraints")


class _Episodes(Options):
    """This says how many episodes to evaluate on. None is as many as each run had."""

    eval_episodes: Count | None = None


def rescored(
    results: list[RunResult], settings: dict[str, Any], overrides: list[str], progress: Progress | None
) -> list[RunResult]:
    """Without any setting, the results stay as they are. `env` and `agent` give Python objects again."""
    settings = {key: value for key, value in settings.items() if value is not None}
    objects = {
        key: settings.pop(key) for key in ("env", "agent", "exploration", "wrappers") if key in settings
    }
    keys = {text: read_setting(text)[0][0] for text in overrides}
    if unknown := [key for key in [*settings, *keys.values()] if key not in _KEYS]:
        raise RlplugError(
            f"Compare either finished runs or a grid to train, not both. Finished runs take test_env, "
            f"eval_episodes, {', '.join(_CRITERIA)}, and no {unknown[0]}."
        )
    if not (settings or overrides):
        return results
    counts = [text for text in overrides if keys[text] == "eval_episodes"]
    counted = merged_settings(None, {"eval_episodes": settings.get("eval_episodes")}, counts)
    episodes = _Episodes.parse(counted, "compare").eval_episodes
    overrides = [text for text in overrides if text not in counts]
    judged_by = {key: settings[key] for key in _CRITERIA if key in settings}
    problems: dict[str, dict[str | None, Problem]] = {}
    found, scored_on = [], {}
    for done, result in enumerate(results):
        if progress:
            progress(done, len(results), None)
        if result.error or result.path is None:
            found.append(result)
            continue
        run = load(result.path, **objects)
        setup = run.variant(settings.get("test_env"), overrides, **judged_by)
        config = config_as_data(setup)
        key = json.dumps([config[name] for name in (*_PROBLEM_KEYS, "gamma")], sort_keys=True)
        if key not in problems:  # a problem's runs follow each other
            problems = {key: _problems(setup)}
        scores = _scores(run, problems[key], setup, episodes)
        scores["endless"] = (
            bool(result.summary.get("endless")) and scores["capped"] == scores["eval_episodes"]
        )
        trained_on = config_as_data(run.origin.run_config())["env"]
        scores["test_env"] = {
            name: value for name, value in config["env"].items() if trained_on.get(name) != value
        }
        scores["judged_by"] = {name: config[name] for name in ("info", "constraints", "rank_by")}
        found.append(replace(result, summary=result.summary | scores, new_scores=scores))
        shared = {name: config[name] for name in _PROBLEM_KEYS}
        shared["gamma"] = (
            None if scores["optimal_value"] is None else config["gamma"]
        )  # only regret depends on it
        shared["rank_by"] = [setup.criteria.sign, ranked_label(setup.criteria)]
        scored_on[result.env] = shared
    return _in_shared_tables(found, scored_on)


def _problems(setup: RunConfig) -> dict[str | None, Problem]:
    """Build the problem to score on, under None, and each of the `test_envs` as a variant of it."""
    envs = {name: setup.env.under(with_full_name(variant)) for name, variant in setup.test_envs.items()}
    return {None: Problem(setup.env, setup)} | {name: Problem(env, setup) for name, env in envs.items()}


def _scores(
    run: Run, problems: dict[str | None, Problem], setup: RunConfig, episodes: int | None
) -> dict[str, Any]:
    evaluations = {name: run.score_on(problem, setup, episodes) for name, problem in problems.items()}
    own = evaluations.pop(None)
    variants = {name: evaluation.summary() for name, evaluation in evaluations.items()}
    return own.summary() | {"possible_rewards": own.possible_rewards, "test_envs": variants}


def _in_shared_tables(results: list[RunResult], scored_on: dict[str, dict[str, Any]]) -> list[RunResult]:
    """Join the tables whose runs were scored on the same problem. Each row then says what it was trained on."""
    tables: dict[str, list[str]] = defaultdict(list)
    for env, problem in scored_on.items():
        tables[json.dumps(problem, sort_keys=True)].append(env)
    titles: dict[str, str] = {}
    for envs in (envs for envs in tables.values() if len(envs) > 1):
        options = decode(scored_on[envs[0]]["env"])
        title = " ".join([str(options.pop("name")), *setting_words(options)])
        taken = {*titles.values(), *(result.env for result in results if result.env not in envs)}
        numbered = (f"{title} ({number})" for number in count(2))
        titles |= dict.fromkeys(envs, next(free for free in chain([title], numbered) if free not in taken))
    return [
        replace(result, env=titles[result.env], agent=f"{result.agent} from {result.env}")
        if result.env in titles
        else result
        for result in results
    ]
