"""Expands a comparison's settings into combinations of environment, agent and strategy."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from rlplug.config.options import Count
from rlplug.config.run import (
    COMPONENTS,
    Component,
    MaybeNamed,
    Named,
    ProblemConfig,
    RunConfig,
    as_list,
    object_name,
)
from rlplug.envs.problem import Problem
from rlplug.errors import RlplugError
from rlplug.experiments.labels import labels_by_options, setting_words
from rlplug.experiments.pools import StallSeconds
from rlplug.plans.agent_plan import AgentPlan
from rlplug.plans.choosing import agents_to_compare
from rlplug.plans.problems import Problems
from rlplug.plans.resolving import resolve
from rlplug.plans.run_plan import RunPlan, modules_named_by
from rlplug.plans.sources import open_source, run_gamma
from rlplug.registry.catalog import catalog

MAX_RUNS = 100_000


class GridConfig(ProblemConfig):
    """These are the settings of `compare`."""

    envs: list[Named] = Field(min_length=1)
    """These are the environments, each given as `env` is."""
    agents: list[MaybeNamed] = Field([Component(None)], min_length=1)
    """An entry without a name stands for the agents that suit each environment."""
    explorations: list[Named] = []
    """These are the strategies, for each agent that takes one."""
    seeds: Annotated[Count, Field(ge=1, le=MAX_RUNS)] | list[Annotated[Count, Field(ge=0, lt=2**32)]] = 5
    """This is a count of seeds, from `seed` up, or a list of them."""
    eval_episodes: Count = Field(100, ge=1, le=10**6)
    """This is the number of episodes in each evaluation."""
    threshold: float | None = None
    """This is the score that counts as the goal. By default it is the environment's `reward_threshold`."""
    stall_seconds: StallSeconds

    @field_validator("envs", "agents", "explorations", mode="before")
    @classmethod
    def _one_is_a_list(cls, given: Any) -> Any:
        return as_list(given)

    @field_validator("seeds", mode="before")
    @classmethod
    def _range_is_a_list(cls, given: Any) -> Any:
        return list(given[: MAX_RUNS + 1]) if isinstance(given, range) else given

    @model_validator(mode="after")
    def _distinct_seeds(self) -> Self:
        if not self.seed_list or len(set(self.seed_list)) < len(self.seed_list):
            raise ValueError("seeds should be a count, or a list of different seeds")
        return self

    @property
    def seed_list(self) -> list[int]:
        return self.seeds if isinstance(self.seeds, list) else list(range(self.seed, self.seed + self.seeds))


def with_plural_keys(data: Mapping[str, Any]) -> dict[str, Any]:
    """Rename `env`, `agent` and `exploration`, so that a config for `train` serves `compare` too."""
    for key in COMPONENTS:
        if data.get(key) is not None and data.get(f"{key}s") is not None:
            raise RlplugError(f"Give {key} or {key}s, not both.")
    return {f"{key}s": value for key, value in data.items() if key in COMPONENTS and value is not None} | {
        key: value for key, value in data.items() if key not in COMPONENTS
    }


@dataclass(frozen=True)
class Combination:
    """A combination is one agent and strategy on one environment. Its `plan` stands for all seeds."""

    env: str
    agent: str
    exploration: str | None
    plan: RunPlan
    threshold: float | None
    modules: list[str]
    """These are the modules that names such as `module:Env-v0` import."""

    @property
    def labels(self) -> tuple[str, str, str | None]:
        return self.env, self.agent, self.exploration


def _variants(kind: str, entries: list[Component]) -> list[tuple[str, Component]]:
    """Return each entry with its label, once for each combination of what it sweeps."""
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
    labels = labels_by_options(labels, [component.options for *_, component in found])
    if twice := [label for label, count in Counter(labels).items() if count > 1]:
        raise RlplugError(f"The {kind} {twice[0]!r} is listed twice. Give each a label of its own.")
    return [(label, component) for label, (_, _, component) in zip(labels, found)]


def _name(kind: str, target: Any) -> str:
    if not isinstance(target, str):
        return object_name(target)
    return catalog().unambiguous_name(catalog().find(kind, target))


def combinations(config: GridConfig) -> list[Combination]:
    """Check the whole grid, and give the agents on each environment the same budget."""
    envs = _variants("env", config.envs)
    strategies: list[Any] = _variants("exploration", config.explorations)
    runs_each = len(envs) * max(1, len(strategies)) * len(config.seed_list)
    return [found for label, env in envs for found in _on_one_env(config, label, env, strategies, runs_each)]


def _named_agents(config: GridConfig, problem: Problem) -> Iterator[Component]:
    """Options without a name go to each chosen agent that learns."""
    for agent in config.agents:
        if agent.target is not None:
            yield agent
            continue
        task_for = partial(problem.task_for, config=config)
        for name in agents_to_compare(task_for, problem.name, take_strategies=bool(config.explorations)):
            yield Component(name, agent.options if resolve("agent", name).cls.learns else {})


def _on_one_env(
    config: GridConfig, env_label: str, env: Component, strategies: list[Any], runs_each: int
) -> Iterator[Combination]:
    options = dict(env.options)
    shared = {name: getattr(config, name) for name in ProblemConfig.model_fields}
    if "memory" not in config.model_fields_set:  # so that an init may bring its own
        del shared["memory"]
    shared |= {key: options.pop(key) for key in ("eval_env", "test_env", "test_envs") if key in options}
    env = Component(env.target, options)
    problems = Problems.of(env, ProblemConfig.parse(shared, env_label))
    problem = problems.training
    source = open_source(config.init, problem) if config.init else None
    shared["gamma"] = run_gamma(config, problem, source)  # one for all agents, so that their values compare
    problem.factory.open().close()  # an environment whose instances differ is refused now
    agents, setups = _variants("agent", [*_named_agents(config, problem)]), []
    if (count := runs_each * len(agents)) > MAX_RUNS:
        raise RlplugError(f"The grid has {count:,} runs, and the limit is {MAX_RUNS:,}.")
    for agent_label, agent in agents:
        options = dict(agent.options)
        budgets = [options.pop(key) for key in ("steps", "n_timesteps") if key in options]
        own = {"steps": budgets[0]} if budgets else {}
        cls = resolve("agent", agent.target).cls
        settings_among_options = options.keys() & {"memory", "init"} - cls.Config.model_fields.keys()
        own |= {key: options.pop(key) for key in settings_among_options}
        if not cls.learns:
            own.setdefault("init", None)
        for strategy_label, strategy in strategies if cls.uses_exploration and strategies else [(None, None)]:
            settings = {"env": env, "agent": Component(agent.target, options), "exploration": strategy}
            setups.append(
                (agent_label, strategy_label, cls, RunConfig.parse(shared | settings | own, agent_label))
            )
    default_budgets = [
        AgentPlan(partial(problem.task_for, config=setup), problem.name, setup.agent, setup.exploration).steps
        for *_, cls, setup in setups
        if cls.learns and setup.steps is None
    ]
    threshold = problem.builder.reward_threshold if config.threshold is None else config.threshold
    for agent_label, strategy_label, cls, setup in setups:
        steps = setup.steps or (min(default_budgets) if cls.learns else cls.default_steps)
        steps = steps if cls.learns else min(steps, cls.default_steps)
        plan = RunPlan.of(problems, setup.model_copy(update={"steps": steps}))
        plan.agent.build(steps, config.seed)  # some options are refused only when the agent is built
        plan.check_envs()
        label = strategy_label or plan.strategy_name
        yield Combination(env_label, agent_label, label, plan, threshold, modules_named_by(setup))
