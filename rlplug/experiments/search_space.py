"""Defines a search's settings, and the space of options that it may try."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from rlplug.config.options import Count, Options
from rlplug.config.run import Component, RunConfig, with_value
from rlplug.config.secrets import Secret, hide_secrets, map_values
from rlplug.errors import RlplugError
from rlplug.experiments.pools import StallSeconds
from rlplug.plans.problems import Problems
from rlplug.plans.run_plan import RunPlan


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
            if name.partition(".")[0] not in ("agent", "exploration") or "." not in name:
                raise RlplugError(
                    f"tune.ranges: {name!r} should look like agent.learning_rate or exploration.k."
                )
            # The study, its best options and their messages hold each choice as it was written.
            if isinstance(choices, list) and any(_has_written_secret(name, value) for value in choices):
                raise RlplugError(
                    f"tune.ranges: {name} holds a secret, and a search stores choices. Write it as {{$env: NAME}}."
                )
            for value in choices if isinstance(choices, list) else (choices.low, choices.high):
                self.plan({name: value})

    def setup(self, options: dict[str, Any]) -> RunConfig:
        data: Any = dict(self._setup)
        for name, value in options.items():
            data = with_value(data, name.split("."), value, name)
        return RunConfig.parse(data, "tune")

    def plan(self, options: dict[str, Any]) -> RunPlan:
        return RunPlan.of(self.start.problems, self.setup(options))

    def suggest(self, trial: Any) -> dict[str, Any]:
        return {name: _suggested(trial, name, choices) for name, choices in self.ranges.items()}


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
