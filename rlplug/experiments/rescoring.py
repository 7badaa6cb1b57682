"""Evaluates finished runs again, on a variant of their problem."""

import json
from dataclasses import replace
from typing import Any

from rlplug.api.loading import load
from rlplug.config.options import Count, Options
from rlplug.config.reader import read_setting
from rlplug.config.run import merged_settings
from rlplug.config.stored import config_as_data
from rlplug.envs.problem import Problem
from rlplug.errors import RlplugError
from rlplug.experiments.results import RunResult
from rlplug.training.options import Progress

_KEYS = ("test_env", "eval_episodes", "env", "wrappers", "info")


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
            f"Compare either finished runs or a grid to train, not both. Finished runs take test_env and "
            f"eval_episodes, and no {unknown[0]}."
        )
    if not (settings or overrides):
        return results
    counts = [text for text in overrides if keys[text] == "eval_episodes"]
    counted = merged_settings(None, {"eval_episodes": settings.get("eval_episodes")}, counts)
    episodes = _Episodes.parse(counted, "compare").eval_episodes
    overrides = [text for text in overrides if text not in counts]
    overrides += [f"info={json.dumps(settings['info'])}"] if "info" in settings else []
    problems: dict[str, Problem] = {}
    found = []
    for done, result in enumerate(results):
        if progress:
            progress(done, len(results), None)
        if result.error or result.path is None:
            found.append(result)
            continue
        run = load(result.path, **objects)
        setup = run.variant(settings.get("test_env"), overrides)
        config = config_as_data(setup)
        key = json.dumps([config[name] for name in ("env", "wrappers", "masks", "gamma", "finite_horizon")])
        if key not in problems:
            problems = {key: Problem(setup.env, setup)}  # a problem's runs follow each other
        evaluation = run.score_on(problems[key], setup, episodes)
        trained_on = config_as_data(run.origin.run_config())["env"]
        scores = evaluation.summary() | {
            "possible_rewards": evaluation.possible_rewards,
            "endless": bool(result.summary.get("endless")) and evaluation.capped == len(evaluation.returns),
            "test_env": {
                name: value for name, value in config["env"].items() if trained_on.get(name) != value
            },
        }
        found.append(replace(result, summary=result.summary | scores, new_scores=scores))
    return found
