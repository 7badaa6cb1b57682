"""Defines a search's settings, and the space of options that it may try."""

from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from rlplug.config.options import Count, Options
from rlplug.config.run import Component, RunConfig, object_name, with_value
from rlplug.config.secrets import Secret, hide_secrets, map_values
from rlplug.envs.builder import env_spec
from rlplug.envs.signatures import keyword_parameters
from rlplug.errors import RlplugError, normal_name, suggest
from rlplug.evaluation.episodes import TEST
from rlplug.experiments.pools import StallSeconds
from rlplug.experiments.worker import problems_of
from rlplug.plans.problems import Problems, with_full_name
from rlplug.plans.run_plan import RunPlan
from rlplug.registry.catalog import catalog

_PROBLEM = ("env", "wrappers")


class Range(Options):
    """A range bounds the values of a numeric option."""

    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if not self.low < self.high or (self.log and self.low <= 0):
            raise ValueError("low should be below high, and above 0 for log")
        return self


class Search(Options):
    """These are the settings under `tune`."""

    stall_seconds: StallSeconds
    trials: Count = Field(20, ge=1, le=100_000, description="Candidates to try, in all.")
    seeds: Count = Field(3, ge=1, le=100, description="Seeds for each candidate that is not pruned.")
    confirm_seeds: Count = Field(5, ge=1, le=1000, description="Fresh seeds for the winner and the start.")
    batch: Count = Field(4, ge=1, description="Candidates that run side by side.")
    ranges: dict[str, Range | Annotated[list[Any], Field(min_length=1)]] = {}
    """This gives each option a list of choices, or `low`, `high` and `log`."""


class Space:
    """A space holds the configs that differ from `start`, the untuned one, in options within `ranges`."""

    def __init__(self, setup: RunConfig, search: Search) -> None:
        self.start = RunPlan.of(Problems.of(setup.env, setup), setup)
        self.start.problems.training.factory.open().close()  # an environment whose instances differ is refused now
        self.start.check_envs()
        if not setup.eval_episodes:
            raise RlplugError("Tuning needs scores, so eval_episodes cannot be 0.")
        agent = Component(setup.agent.target or self.start.run_config.agent.target, setup.agent.options)
        settled = {
            "steps": self.start.steps,
            "env": self.start.run_config.env,
            "agent": agent,
            "memory": self.start.run_config.memory,
        }
        self._setup = setup.model_copy(update=settled)
        plan, ranges = self.start.agent, search.ranges
        if not ranges:
            # An option that the config sets is the user's decision.
            for key, found, given in (
                ("agent", plan.agent, setup.agent),
                ("exploration", plan.strategy, setup.exploration),
            ):
                declared = found.cls.search_space if found else {}
                settled_options = [*(given.options if given else ())]
                replaces = getattr(found.cls, "replaces", {}) if found else {}
                settled_options += [replaces[name] for name in settled_options if name in replaces]
                if found and setup.init:  # the declared ranges are for a start from nothing
                    settled_options += getattr(found.cls, "warm_options", ())
                ranges = ranges | {f"{key}.{k}": v for k, v in declared.items() if k not in settled_options}
        self.ranges = Search.parse({"ranges": ranges}, "tune").ranges
        if not self.ranges:
            raise RlplugError(f"{plan.agent.name} declares nothing to tune. Give tune.ranges in the config.")
        for name, choices in self.ranges.items():
            owner, *option = name.split(".")
            if owner not in ("agent", "exploration", *_PROBLEM) or len(option) < 1 + (owner == "wrappers"):
                raise RlplugError(
                    f"tune.ranges: {name!r} should look like agent.learning_rate, exploration.k, env.noise or "
                    "wrappers.NAME.scale."
                )
            # The study, its best options and their messages hold each choice as it was written.
            if isinstance(choices, list) and any(_has_written_secret(name, value) for value in choices):
                raise RlplugError(
                    f"tune.ranges: {name} holds a secret, and a search stores choices. Write it as {{$env: NAME}}."
                )
            for value in choices if isinstance(choices, list) else (choices.low, choices.high):
                self.plan({name: value}, TEST)

    def setup(self, options: dict[str, Any], **settings: Any) -> RunConfig:
        """Return a candidate's config. Its held-out environments keep the options that `env` had before."""
        data: Any = dict(self._setup) | {"wrappers": [*self._setup.wrappers]} | settings
        usual = {}
        for name, value in options.items():
            owner, *path = name.split(".")
            if owner == "wrappers":
                index = self._wrapper_index(path[0])
                data[owner][index] = with_value(data[owner][index], path[1:], value, name)
            else:
                data = with_value(data, [owner, *path], value, name)
            if owner == "env":
                usual[path[0]] = self._usual_value(path[0])
        if usual:
            env = self._setup.env

            def unchanged(variant: Component) -> Component:
                found = Component(env.target, usual).under(with_full_name(variant))
                return Component(variant.target, found.options)

            data["eval_env"] = data["eval_env"] and unchanged(data["eval_env"])
            data["test_env"] = unchanged(data["test_env"] or Component(None))
            data["test_envs"] = {name: unchanged(variant) for name, variant in data["test_envs"].items()}
        return RunConfig.parse(data, "tune")

    def _wrapper_index(self, word: str) -> int:
        """Find a wrapper by its name, or by its place from 0."""
        names = [
            w.target if isinstance(w.target, str) else object_name(w.target) for w in self._setup.wrappers
        ]
        found = [i for i, name in enumerate(names) if normal_name(word) in (normal_name(name), str(i))]
        if len(found) != 1:
            choices = ", ".join(f"{index} ({name})" for index, name in enumerate(names)) or "none"
            raise RlplugError(
                f"tune.ranges: wrappers.{word} should name one of the wrappers, which are: {choices}."
            )
        return found[0]

    def _usual_value(self, option: str) -> Any:
        """Return what an option of the environment is without the search."""
        builder = self.start.problems.training.builder
        parameters, takes_others = keyword_parameters(builder.creator)
        known = {p.name: p.default for p in parameters if p.default is not p.empty}
        if isinstance(builder.env.target, str):
            known |= env_spec(catalog().find("env", builder.env.target)).kwargs
        known |= builder.env.options
        if option not in known:
            hint = "" if takes_others else f" {suggest(option, known)}"
            raise RlplugError(
                f"tune.ranges: give env.{option} in the config too, with the value to score on.{hint}"
            )
        return known[option]

    def plan(self, options: dict[str, Any], stream: str) -> tuple[RunPlan, RunConfig | None]:
        """Return a candidate's plan and, if its wrappers differ, the config whose problem it is scored on.

        On the validation stream it is scored on `eval_env`, so that the search never sees `test_env`.
        """
        test_env = self._setup.test_env if stream == TEST else self._setup.eval_env
        setup = self.setup(options, test_env=test_env, test_envs={})
        unchanged = setup.model_copy(update={"wrappers": self._setup.wrappers})
        scored_on = unchanged if problem_options(options, "wrappers") else None
        if problem_options(options):
            problems = problems_of(setup, scored_on)
        else:
            problems = self.start.problems
            problems = problems if stream == TEST else replace(problems, test=problems.validation)
        return RunPlan.of(problems, setup), scored_on

    def suggest(self, trial: Any) -> dict[str, Any]:
        return {name: _suggested(trial, name, choices) for name, choices in self.ranges.items()}


def problem_options(options: dict[str, Any], *owners: str) -> dict[str, Any]:
    """Pick the options that change the problem, or only those of some of its `owners`."""
    return {name: value for name, value in options.items() if name.partition(".")[0] in (owners or _PROBLEM)}


def _suggested(trial: Any, name: str, choices: Range | list[Any]) -> Any:
    if isinstance(choices, list):
        return choices[trial.suggest_categorical(name, range(len(choices)))]
    low, high = choices.low, choices.high
    if isinstance(low, int) and isinstance(high, int) and high - low > 1:
        return trial.suggest_int(name, low, high, log=choices.log)
    return float(f"{trial.suggest_float(name, low, high, log=choices.log):.4g}")


def _has_written_secret(name: str, value: Any) -> bool:
    found: list[Any] = []
    map_values(lambda item, _: found.append(item), hide_secrets(value, tuple(name.split(".")[1:])))
    return any(isinstance(item, Secret) and not item.variable for item in found)
