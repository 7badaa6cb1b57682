"""Resolves and checks an agent and its strategy against a task, before anything is trained.

`_complete` resolves every option of both, once. An option takes the first of these values that it has:

1. the one that was given;
2. for an agent, the discount and the shape that come from the problem or from `init`;
3. the class's `warm_options`, if the run has an `init`;
4. the `Config`'s `when_not_stored`, if the run is a stored one;
5. a default that a variant's own `Config` has changed;
6. the class's `default_options` for the task;
7. the default in the `Config`.
"""

import copy
import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

from rlplug.config.options import Options
from rlplug.config.run import Component
from rlplug.config.schedule import with_fixed_schedules
from rlplug.contracts.abilities import Migratable
from rlplug.contracts.agent import Agent
from rlplug.contracts.task import Task
from rlplug.errors import RlplugError
from rlplug.exploration.explorer import Explorer
from rlplug.plans.choosing import TaskFor, best_agent, fitting_agents
from rlplug.plans.resolving import Resolved, resolve
from rlplug.registry.catalog import catalog
from rlplug.runs.tensors import FORMAT
from rlplug.seeding import own_global_generators, stream_seed
from rlplug.spaces.matching import check_playable


def _complete(
    owner: Resolved, given: dict[str, Any], task: Task, default_options: Callable[[Any], dict[str, Any]]
) -> Any:
    """Return the config in which every option has its value."""
    draft = _draft(owner, given, task)
    defaults = default_options(draft)
    return _draft(
        owner, given | {name: defaults[name] for name in defaults.keys() - draft.model_fields_set}, task
    )


def _draft(owner: Resolved, given: dict[str, Any], task: Task) -> Any:
    """Return the config as it is before the class's `default_options` are asked for."""
    cls, fields = owner.cls, owner.cls.Config.model_fields
    declared = _changed_defaults(cls)
    if task.stored_format:
        for base in reversed(cls.Config.__mro__):
            declared |= vars(base).get("when_not_stored", {})
    if task.is_warm:
        declared |= {name: value for name, value in cls.warm_options.items() if name in fields}
    return cls.Config.parse(declared | given, owner.name)


def _changed_defaults(cls: Any) -> dict[str, Any]:
    """Return the defaults that a variant's `Config` has changed from the class whose `default_options` it inherits."""
    base = next(base for base in cls.__mro__ if "default_options" in vars(base))
    inherited = getattr(base, "Config", cls.Config).model_fields
    return {
        name: field.get_default(call_default_factory=True)
        for name, field in cls.Config.model_fields.items()
        if name in inherited and not field.is_required() and field.default != inherited[name].default
    }


def shape_options(agent: Agent) -> dict[str, Any]:
    """Return the options that determine the shape of the agent's state, such as its hidden layers."""
    return agent.config.model_dump(include={*agent.inherited_options})


class AgentPlan:
    """An agent's class and its exploration strategy, with all their options resolved and checked.

    `own_loop` says that the user's own loop will train the agent. `predecessor` is the trained agent that `init`
    names, which supplies the default class and shape.
    """

    def __init__(
        self,
        task_for: TaskFor,
        env_name: str,
        agent: Component,
        exploration: Component | None,
        *,
        own_loop: bool = False,
        predecessor: Agent | None = None,
    ) -> None:
        self.is_automatic = agent.target is None
        """This is True if the user named no agent, so that one was chosen."""
        if self.is_automatic:
            if predecessor and predecessor.learns and (predecessor.uses_exploration or not exploration):
                target = catalog().name_of("agent", type(predecessor)) or type(predecessor)
            else:
                target = best_agent(task_for, env_name, takes_strategy=exploration is not None)
            agent = Component(target, agent.options)
        self.agent = resolve("agent", agent.target)
        task = task_for(self.agent.cls)
        if own_loop and not task.steps:  # the budget that the agent takes where it cannot train on a model
            without_model = dataclasses.replace(task, value_bound=None, n_states=None)
            task = dataclasses.replace(task, steps=self.agent.cls.default_budget(without_model, None))
        self.task = task
        """This is the task that the agent will get, but for its budget and seed."""
        if isinstance(self.agent.source, Agent):
            check_playable(self.agent.source.task, task, env_name)
        self.looked_up: dict[str, tuple[str, str]] = {}
        """These are the kinds and names of what the agent takes from the registry, such as a network."""

        cls = self.agent.cls
        source = predecessor if type(predecessor) is cls else None
        given = agent.options
        if task.stored_format and task.stored_format < FORMAT and issubclass(cls, Migratable):
            given = cls.migrate_options(given, task.stored_format, task)
        # The source's values are those of its own discount, which holds while the problem's is the same.
        gamma = source.config.gamma if source and source.task.gamma == task.gamma else task.gamma
        given = {"gamma": gamma} | given
        if task.num_envs and "n_envs" in cls.Config.model_fields:
            given = {"n_envs": task.num_envs} | given
        draft = _draft(self.agent, given, task)
        inherited = _draft(self.agent, shape_options(source) | given, task) if source else draft
        self.task = task = dataclasses.replace(task, table=getattr(inherited, "declared_table", None))
        self.strategy, self._strategy_config = self._strategy(exploration, draft)
        if reason := cls.unfit(dataclasses.replace(task, lookup=self._noting_lookup), draft):
            fitting = ", ".join(fitting_agents(task_for)) or "none"
            raise RlplugError(
                f"{self.agent.name} cannot run {env_name}: {reason}.\nAgents that can: {fitting}."
            )
        self._config = self._agent_config(given, source)

    def _noting_lookup(self, kind: str, name: str) -> Any:
        self.looked_up[kind] = kind, name
        return self.task.lookup(kind, name)

    def _agent_config(self, given: dict[str, Any], source: Agent | None) -> Any:
        """Return the agent's complete config. It has the source's shape, unless an option asks for another."""
        shape = shape_options(source) if source else {}
        task = dataclasses.replace(self.task, steps=self.steps)
        config = _complete(
            self.agent, shape | given, task, lambda draft: self.agent.cls.default_options(task, draft, source)
        )
        return config if config.model_dump(include={*shape}) == shape else self._agent_config(given, None)

    def _strategy(self, given: Component | None, agent_config: Any) -> tuple[Resolved | None, Any]:
        """Return the strategy and its complete config, or None twice."""
        cls, task = self.agent.cls, self.task
        if given and not cls.uses_exploration:
            raise RlplugError(f"{self.agent.name} takes no exploration strategy. Leave exploration out.")
        options = given.options if given else {}
        if given and given.target is not None:
            strategy = resolve("exploration", given.target)
        # A default that depends on the task is there to explore it harder, which a warm start does not need.
        elif named := (task.is_warm and cls.default_exploration) or cls.default_strategy(task, agent_config):
            default = Component.parse(named)
            strategy, options = resolve("exploration", default.target), default.options | options
            if default.options:  # so it is not what its bare name would give
                name = f"{strategy.name} with {', '.join(default.options)}"
                strategy = dataclasses.replace(strategy, name=name)
        elif given:
            raise RlplugError(f"exploration needs a name: {self.agent.name} has no default strategy.")
        else:
            return None, None
        return strategy, _complete(strategy, options, task, partial(strategy.cls.default_options, task))

    @property
    def steps(self) -> int:
        """Return the budget that was given, or else the agent's default."""
        return self.task.steps or self.agent.cls.default_budget(
            self.task, self.strategy.cls if self.strategy else None
        )

    def configs(self, steps: int) -> tuple[Options, Options | None]:
        """Return the agent's and the strategy's configs, with their schedules fixed for a budget of `steps`."""
        strategy = with_fixed_schedules(self._strategy_config, steps) if self.strategy else None
        return with_fixed_schedules(self._config, steps), strategy

    def build(self, steps: int, seed: int) -> Agent:
        """Build an untrained agent, with its explorer if it has a strategy."""
        task = dataclasses.replace(self.task, steps=steps, seed=seed)
        task.multipliers = copy.copy(task.multipliers)
        source = self.agent.source
        task.wrapper_statistics = source.task.wrapper_statistics if isinstance(source, Agent) else []
        config, strategy_config = self.configs(steps)
        with own_global_generators(stream_seed(seed, "construction")):
            if self.strategy:
                task.explorer = Explorer(task, self.strategy.cls, strategy_config)
            return self.agent.cls(task, config)
