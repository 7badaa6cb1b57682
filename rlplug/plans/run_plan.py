"""Resolves a config: it looks up every name, fills in every default and checks every option."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rlplug.config.criteria import RETURN
from rlplug.config.options import Options
from rlplug.config.run import Component, RunConfig
from rlplug.config.stored import config_as_data, keys_with_objects
from rlplug.contracts.agent import Agent
from rlplug.contracts.task import Task
from rlplug.envs.problem import Problem
from rlplug.errors import RlplugError
from rlplug.plans.agent_plan import AgentPlan
from rlplug.plans.problems import Problems, held_out_problem, with_full_name
from rlplug.plans.provenance import source_fingerprint, versions
from rlplug.plans.resolving import Resolved, resolve
from rlplug.plans.sources import InitSource, open_source, run_gamma
from rlplug.registry.catalog import lookup
from rlplug.runs.record import Provenance, Record
from rlplug.spaces.matching import check_playable

_EVALUATIONS = 20  # in a run that needs validation and gives no `eval_every`


@dataclass(frozen=True)
class RunPlan:
    """All that a trainer needs for one run. Resolving its `run_config` again gives the same plan."""

    problems: Problems
    run_config: RunConfig
    agent: AgentPlan
    observers: list[tuple[Resolved, Options]]
    source: InitSource | None = None
    """This is what `init` names. A resume does not open it, since it may be gone."""

    @classmethod
    def of(
        cls,
        problems: Problems,
        run_config: RunConfig,
        *,
        stored_format: int | None = None,
        own_loop: bool = False,
    ) -> "RunPlan":
        """Resolve a config, and check all that can be checked before training.

        `stored_format` is the format of the run's folder, if the config was read from one.
        """
        source = (
            open_source(run_config.init, problems.training) if run_config.init and not stored_format else None
        )
        predecessor = source.agent if source else None
        problems = problems.with_gamma(run_gamma(run_config, problems.training, source))
        training = problems.training
        if predecessor and predecessor.task.memory and "memory" not in run_config.model_fields_set:
            run_config = run_config.model_copy(
                update={"memory": predecessor.task.memory.settings.as_setting()}
            )

        if own_loop and run_config.constraints:
            raise RlplugError("constraints need rlplug.train, which steers their multipliers.")

        def task_for(cls: type[Agent]) -> Task:
            limits = len(run_config.constraints)
            return replace(
                training.task_for(cls, run_config),
                stored_format=stored_format,
                is_warm=bool(run_config.init),
                criteria=run_config.criteria,
                multipliers=np.zeros(limits) if limits and cls.learns else None,
            )

        agent = AgentPlan(
            task_for,
            training.name,
            run_config.agent,
            run_config.exploration,
            own_loop=own_loop,
            predecessor=predecessor,
        )
        for key, problem in problems.by_role.items():
            _check_spaces(agent.task, problem, key)
        if run_config.init and not agent.agent.cls.learns:
            raise RlplugError(f"{agent.agent.name} does not learn, so it cannot start from init.")
        found = [(resolve("observer", item.target), item.options) for item in run_config.observers]
        observers = [
            (observer, observer.cls.Config.parse(options, observer.name)) for observer, options in found
        ]
        steps = agent.steps
        agent_options, strategy_options = agent.configs(steps)
        # Under constraints, the episodes that steer the multipliers also find the best policy.
        selects = run_config.eval_env or (run_config.rank_by != RETURN and not run_config.constraints)
        validates = run_config.target_return is not None or (selects and agent.agent.cls.learns)
        changes = {
            "env": training.builder.env,
            "eval_env": _variant(run_config.eval_env, problems.validation.builder.env),
            "test_env": _variant(run_config.test_env, problems.test.builder.env),
            "test_envs": {name: with_full_name(variant) for name, variant in run_config.test_envs.items()},
            "wrappers": training.builder.wrappers,
            "gamma": training.gamma,
            "steps": steps,
            "init": source.given if source else run_config.init,
            "eval_every": run_config.eval_every or (max(1, steps // _EVALUATIONS) if validates else None),
            "agent": _component(agent.agent, agent_options),
            "exploration": agent.strategy
            and strategy_options
            and _component(agent.strategy, strategy_options),
            "observers": [_component(*observer) for observer in observers],
        }
        return cls(problems, run_config.model_copy(update=changes), agent, observers, source)

    @property
    def steps(self) -> int:
        return self.run_config.steps or 0

    @property
    def strategy_name(self) -> str | None:
        return self.agent.strategy.name if self.agent.strategy else None

    @property
    def notes(self) -> list[str]:
        """Return sentences that tell the user what was decided for them."""
        name = self.agent.agent.name
        return [f"No agent was named, so {name} was chosen."] if self.agent.is_automatic else []

    @cached_property
    def config(self) -> dict[str, Any]:
        """Return `run_config` as the plain data that `run.json` stores."""
        return config_as_data(self.run_config)

    @cached_property
    def test_problems(self) -> dict[str, Problem]:
        """Return the problem of each of the `test_envs`."""
        training, config = self.problems.training, self.run_config
        return {
            name: held_out_problem(training, variant, f"test_envs.{name}", config)
            for name, variant in config.test_envs.items()
        }

    def build_agent(self) -> Agent:
        agent = self.agent.build(self.steps, self.run_config.seed)
        self.problems.training.add_known_masks(agent.task)
        return agent

    def check_envs(self) -> None:
        """Refuse an environment whose instances differ, or of which too few can exist for this run."""
        training, test = self.problems.training.factory, self.problems.test.factory
        if self.run_config.eval_every:
            training.require_coexistence(self.problems.validation.factory, "Evaluation during training")
        elif self.run_config.constraints and self.agent.agent.cls.learns:
            training.require_coexistence(self.problems.validation.factory, "Training under constraints")
        for name, problem in self.test_problems.items():  # a mistake in one shows before any training
            _check_spaces(self.agent.task, problem, f"test_envs.{name}")
            problem.factory.open().close()
        if test is not training:
            test.open().close()

    @cached_property
    def provenance(self) -> Provenance:
        """Return the digests and versions of the code that the run depends on."""
        training, plan = self.problems.training, self.agent
        code: dict[str, Any] = {"agent": plan.agent.source}
        code |= {"exploration": plan.strategy.source} if plan.strategy else {}
        code |= {name: lookup(*key) for name, key in plan.looked_up.items()}
        code |= self.problems.code()
        sources = {role: source_fingerprint(target) for role, target in code.items()}
        return Provenance(model=training.model_fingerprint, sources=sources, versions=versions(code.values()))

    def new_record(self, imports: Iterable[str]) -> Record:
        """Return the first content of `run.json`. `imports` names the plugins that a resume will need."""
        return Record(
            **dict(self.provenance),
            config=self.config,
            python_objects=keys_with_objects(self.config),
            imports=[*imports],
        )


def modules_named_by(run_config: RunConfig) -> list[str]:
    """Return the modules that environment names of the form `module:Env-v0` import."""
    envs = run_config.env, run_config.eval_env, run_config.test_env, *run_config.test_envs.values()
    names = [env.target for env in envs if env]
    return [
        *dict.fromkeys(name.rpartition(":")[0] for name in names if isinstance(name, str) and ":" in name)
    ]


def _check_spaces(task: Task, problem: Problem, key: str) -> None:
    """Refuse a problem that the agent could not play. Only its task knows whether a table is a set."""
    try:
        check_playable(task, problem, problem.name)
    except RlplugError as error:
        raise RlplugError(f"{key}: {error}") from None


def _variant(given: Component | None, built: Component) -> Component | None:
    """Return `eval_env` or `test_env` as it is stored: not merged with `env`, which a resume may give again."""
    if given is None or given.target is None:
        return given
    return with_full_name(given) if isinstance(given.target, str) else Component(built.target, given.options)


def _component(resolved: Resolved, options: Options) -> Component:
    return Component(resolved.stored_name or resolved.source, options.as_given())
