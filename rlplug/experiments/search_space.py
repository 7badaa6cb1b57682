"""What a search may try, and how a candidate is scored."""

import uuid
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from rlplug.api.job import Job
from rlplug.api.problem import Problem
from rlplug.config.options import Count, Options
from rlplug.config.run import RunConfig, with_value
from rlplug.errors import RlplugError
from rlplug.experiments.pools import Pool
from rlplug.experiments.worker import Order, Outcome


class Range(Options):
    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if not self.low < self.high or (self.log and self.low <= 0):
            raise ValueError("low should be below high, and above 0 for log")
        return self


class Search(Options):
    trials: Count = Field(20, ge=1, le=100_000, description="Candidates to try, in all.")
    seeds: Count = Field(3, ge=1, le=100, description="Seeds for each candidate that is not pruned.")
    confirm_seeds: Count = Field(5, ge=1, le=1000, description="Fresh seeds for the winner and the start.")
    batch: Count = Field(4, ge=1, description="Candidates that run side by side.")
    ranges: dict[str, Range | Annotated[list[Any], Field(min_length=1)]] = {}


class Space:
    def __init__(self, problem: Problem, setup: RunConfig, search: Search) -> None:
        self.start, self._problem, self.token = Job(problem, setup), problem, uuid.uuid4().hex
        if not setup.eval_episodes:
            raise RlplugError("Tuning needs scores, so eval_episodes cannot be 0.")
        self._setup = setup.model_copy(update={"steps": self.start.steps, "env": self.start.setup.env})
        plan, ranges = self.start.plan, search.ranges
        if not ranges:
            # An option that the config sets is the user's decision.
            for key, found, given in (
                ("agent", plan.agent, setup.agent),
                ("exploration", plan.strategy, setup.exploration),
            ):
                declared = found.cls.search_space if found else {}
                ranges = ranges | {
                    f"{key}.{k}": v for k, v in declared.items() if not (given and k in given.options)
                }
        self.ranges = Search.parse({"ranges": ranges}, "tune").ranges
        if not self.ranges:
            raise RlplugError(f"{plan.agent.name} declares nothing to tune. Give tune.ranges in the config.")
        for name, choices in self.ranges.items():
            if name.partition(".")[0] not in ("agent", "exploration") or "." not in name:
                raise RlplugError(
                    f"tune.ranges: {name!r} should look like agent.learning_rate or exploration.k."
                )
            for value in choices if isinstance(choices, list) else (choices.low, choices.high):
                self.job({name: value})

    def setup(self, options: dict[str, Any]) -> RunConfig:
        data: Any = dict(self._setup)
        for name, value in options.items():
            data = with_value(data, name.split("."), value, name)
        return RunConfig.parse(data, "tune")

    def job(self, options: dict[str, Any]) -> Job:
        return Job(self._problem, self.setup(options))

    def suggest(self, trial: Any) -> dict[str, Any]:
        options = {}
        for name, choices in self.ranges.items():
            if isinstance(choices, list):
                options[name] = choices[trial.suggest_categorical(name, range(len(choices)))]
            elif (
                isinstance(choices.low, int)
                and isinstance(choices.high, int)
                and choices.high - choices.low > 1
            ):
                options[name] = trial.suggest_int(name, choices.low, choices.high, log=choices.log)
            else:
                options[name] = float(
                    f"{trial.suggest_float(name, choices.low, choices.high, log=choices.log):.4g}"
                )
        return options

    def scores(self, pool: Pool, runs: list[tuple[RunConfig, int]]) -> list[Any]:
        """Each run's score, or the text of its error."""
        outcomes = dict(pool([Order(setup, seed, self.token) for setup, seed in runs]))
        return [self._score(outcomes[number]) for number in range(len(runs))]

    def _score(self, outcome: Outcome) -> Any:
        if outcome.summary is None:
            return outcome.error
        exact = self._setup.gamma < 1 and outcome.summary["value"] is not None
        return outcome.summary["value" if exact else "mean_return"]
