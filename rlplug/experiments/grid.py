"""A comparison's settings, and the cells that they spread into."""

import itertools
import json
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, field_validator, model_validator

from rlplug.api.job import Job
from rlplug.api.plan import resolve
from rlplug.api.problem import Problem
from rlplug.config.options import Count
from rlplug.config.run import Component, Named, ProblemConfig, RunConfig
from rlplug.envs.builder import object_name
from rlplug.errors import RlplugError
from rlplug.registry.catalog import catalog

MAX_RUNS = 100_000


class GridConfig(ProblemConfig):
    envs: list[Named] = Field(min_length=1)
    agents: list[Named] = Field(min_length=1)
    explorations: list[Named] = []
    seeds: Annotated[Count, Field(ge=1, le=MAX_RUNS)] | list[Annotated[Count, Field(ge=0, lt=2**32)]] = 5
    eval_episodes: Count = Field(100, ge=1, le=10**6)
    threshold: float | None = None

    @field_validator("envs", "agents", "explorations", mode="before")
    @classmethod
    def _one_is_a_list(cls, given: Any) -> Any:
        return given if isinstance(given, list | tuple) else [given]

    @field_validator("seeds", mode="before")
    @classmethod
    def _range_is_a_list(cls, given: Any) -> Any:
        return list(given[: MAX_RUNS + 1]) if isinstance(given, range) else given

    @model_validator(mode="after")
    def _distinct_seeds(self) -> "GridConfig":
        if not self.seed_list or len(set(self.seed_list)) < len(self.seed_list):
            raise ValueError("seeds should be a count, or a list of different seeds")
        return self

    @property
    def seed_list(self) -> list[int]:
        return self.seeds if isinstance(self.seeds, list) else list(range(self.seed, self.seed + self.seeds))


def with_plural_keys(data: Mapping[str, Any]) -> dict[str, Any]:
    """So that a config for `train` serves `compare` too."""
    singular = {"env", "agent", "exploration"}
    return {f"{key}s": value for key, value in data.items() if key in singular and value is not None} | {
        key: value for key, value in data.items() if key not in singular
    }


@dataclass(frozen=True)
class Cell:
    """One agent, exploring one way, on one environment. Its `job` stands for all of its seeds."""

    env: str
    agent: str
    exploration: str | None
    job: Job
    threshold: float | None


def _variants(kind: str, entries: list[Component]) -> list[tuple[str, Component]]:
    """Each entry with its label, once for each combination of what it sweeps."""
    found = []
    for entry in entries:
        options = dict(entry.options)
        label, sweep = options.pop("label", None), options.pop("sweep", {})
        if not (isinstance(sweep, Mapping) and all(isinstance(v, list) and v for v in sweep.values())):
            raise RlplugError("sweep should give a list for each option, as in sweep: {gamma: [0.9, 0.99]}.")
        if math.prod(map(len, sweep.values())) > MAX_RUNS:
            raise RlplugError(f"The sweep has more than {MAX_RUNS:,} combinations, which is the limit.")
        for values in itertools.product(*sweep.values()):
            swept = dict(zip(sweep, values))
            found.append((label, swept, Component(entry.target, options | swept)))
    names = [str(label or _name(kind, component.target)) for label, _, component in found]
    labels = [" ".join([name, *setting_words(swept)]) for name, (_, swept, _) in zip(names, found)]
    counts = Counter(labels)
    # Entries of one name are told apart by their options.
    labels = [
        " ".join([name, *setting_words(component.options)]) if counts[label] > 1 else label
        for name, label, (_, _, component) in zip(names, labels, found)
    ]
    if twice := [label for label, count in Counter(labels).items() if count > 1]:
        raise RlplugError(f"The {kind} {twice[0]!r} is listed twice. Give each a label of its own.")
    return [(label, component) for label, (_, _, component) in zip(labels, found)]


def _name(kind: str, target: Any) -> str:
    if not isinstance(target, str):
        return object_name(target)
    return catalog().unambiguous_name(catalog().find(kind, target))


def setting_words(options: Mapping[str, Any]) -> list[str]:
    return [
        f"{k}={v if isinstance(v, str) else json.dumps(v, default=object_name)}" for k, v in options.items()
    ]


def cells(config: GridConfig) -> list[Cell]:
    """Check the whole grid, and give the agents on each environment the same budget."""
    envs, agents = _variants("env", config.envs), _variants("agent", config.agents)
    strategies: list[Any] = _variants("exploration", config.explorations)
    count = len(envs) * len(agents) * max(1, len(strategies)) * len(config.seed_list)
    if count > MAX_RUNS:
        raise RlplugError(f"The grid has {count:,} runs, and the limit is {MAX_RUNS:,}.")
    shared = {name: getattr(config, name) for name in ProblemConfig.model_fields}
    found = []
    for env_label, env in envs:
        with Problem(env, config) as problem:
            drafts = []
            for agent_label, agent in agents:
                options = dict(agent.options)
                own = {"steps": options.pop("steps")} if "steps" in options else {}
                takes_one = resolve("agent", agent.target).cls.uses_exploration
                for strategy_label, strategy in strategies if takes_one and strategies else [(None, None)]:
                    settings = {
                        "env": env,
                        "agent": Component(agent.target, options),
                        "exploration": strategy,
                    }
                    setup = RunConfig.parse({**shared, **settings, **own}, agent_label)
                    drafts.append((agent_label, strategy_label, setup, Job(problem, setup)))
            learning = [
                job.steps for *_, setup, job in drafts if job.plan.agent.cls.learns and setup.steps is None
            ]
            threshold = problem.recipe.reward_threshold if config.threshold is None else config.threshold
            for agent_label, strategy_label, setup, job in drafts:
                cls = job.plan.agent.cls
                steps = (setup.steps or min(learning)) if cls.learns else min(job.steps, cls.default_steps)
                job = Job(problem, setup.model_copy(update={"steps": steps}))
                job.plan.build(steps, config.seed)  # some options are refused only when the agent is built
                found.append(
                    Cell(env_label, agent_label, strategy_label or job.strategy_name, job, threshold)
                )
    return found
