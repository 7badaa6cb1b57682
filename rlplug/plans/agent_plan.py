"""Resolves and checks an agent and its strategy against a task, before anything is trained."""

import dataclasses
from typing import Any

from rlplug.config.options import Options
from rlplug.config.run import Component
from rlplug.config.schedule import with_fixed_schedules
from rlplug.contracts.abilities import Migratable
from rlplug.contracts.agent import Agent
from rlplug.errors import RlplugError
from rlplug.exploration.explorer import Explorer
from rlplug.plans.choosing import TaskFor, best_agent, fitting_agents
from rlplug.plans.resolving import Resolved, resolve
from rlplug.registry.catalog import catalog
from rlplug.runs.tensors import FORMAT
from rlplug.seeding import own_global_generators, stream_seed
from rlplug.spaces.matching import check_spaces


def _redefined_defaults(cls: type[Agent]) -> dict[str, Any]:
    """The defaults that a variant's `Config` has changed. They outrank those that it inherits for the task."""
    base: Any = next(base for base in cls.__mro__ if "default_options" in vars(base))
    inherited = getattr(base, "Config", cls.Config).model_fields
    return {
        name: field.get_default(call_default_factory=True)
        for name, field in cls.Config.model_fields.items()
        if name in inherited and not field.is_required() and field.default != inherited[name].default
    }


def shape_of(agent: Agent) -> dict[str, Any]:
    return agent.config.model_dump(include={*agent.inherited_options})


class AgentPlan:
    """An agent and its strategy, with checked options. `own_loop` says that the user will drive it.

    `predecessor` is the trained agent that the run starts from. It gives the defaults for its class and its shape.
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
        self.is_chosen = agent.target is None
        """Whether the user has left the agent out."""
        if self.is_chosen:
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
        self._task = task
        if isinstance(self.agent.source, Agent):
            check_spaces(self.agent.source.task.env_spaces, task, env_name)
        self.looked_up: dict[str, tuple[str, str]] = {}
        """What else the agent takes from the registry, such as a network."""

        cls = self.agent.cls
        source = predecessor if type(predecessor) is cls else None
        options = self._options(agent.options, source)
        draft = self._parsed(self.agent, options)
        self.strategy, self._strategy_config = self._strategy(exploration, draft)
        if reason := cls.unfit(dataclasses.replace(task, lookup=self._noting_lookup), draft):
            fitting = ", ".join(fitting_agents(task_for)) or "none"
            raise RlplugError(
                f"{self.agent.name} cannot run {env_name}: {reason}.\nAgents that can: {fitting}."
            )
        self._config = self._resolved(options, source)

    def _noting_lookup(self, kind: str, name: str) -> Any:
        self.looked_up[kind] = kind, name
        return self._task.lookup(kind, name)

    def _options(self, given: dict[str, Any], source: Agent | None) -> dict[str, Any]:
        """What was given, as today's `Config` takes it, with the discount that it defaults to."""
        task, cls = self._task, self.agent.cls
        if task.stored_format and task.stored_format < FORMAT and issubclass(cls, Migratable):
            given = cls.migrate_options(given, task.stored_format, task)
        # The source's values are those of its own discount, which holds while the problem's is the same.
        gamma = source.config.gamma if source and source.task.gamma == task.gamma else task.gamma
        return {"gamma": gamma} | given

    def _resolved(self, options: dict[str, Any], source: Agent | None) -> Any:
        """The agent's complete config. It has the source's shape, unless an option asks for another."""
        inherited = shape_of(source) if source else {}
        draft = self._parsed(self.agent, inherited | options)
        task = dataclasses.replace(self._task, steps=self.steps)
        defaults = self.agent.cls.default_options(task, draft, source)
        left_out = {name: value for name, value in defaults.items() if name not in draft.model_fields_set}
        config = self._parsed(self.agent, inherited | options | left_out)
        if source and config.model_dump(include={*inherited}) != inherited:
            return self._resolved(options, None)
        return config

    def _strategy(self, given: Component | None, config: Any) -> tuple[Resolved | None, Any]:
        cls = self.agent.cls
        if given and not cls.uses_exploration:
            raise RlplugError(f"{self.agent.name} takes no exploration strategy. Leave exploration out.")
        if given is None or given.target is None:
            # A default that depends on the task is there to explore it harder.
            gentle = cls.default_exploration if self._task.is_warm else None
            default = gentle or cls.default_strategy(self._task, config)
            if default is None:
                if given:
                    raise RlplugError(f"exploration needs a name: {self.agent.name} has no default strategy.")
                return None, None
            default = Component.parse(default)
            given = Component(default.target, default.options | (given.options if given else {}))
            strategy = resolve("exploration", given.target)
            if default.options:  # so it is not what its bare name would give
                strategy = dataclasses.replace(
                    strategy, name=f"{strategy.name} with {', '.join(default.options)}"
                )
        else:
            strategy = resolve("exploration", given.target)
        defaults = strategy.cls.default_options(self._task, self._parsed(strategy, given.options))
        return strategy, self._parsed(strategy, given.options | defaults)

    def _parsed(self, owner: Resolved, options: dict[str, Any]) -> Any:
        """`options`, over the defaults that the class declares for a variant, a stored run or a warm start."""
        earlier: dict[str, Any] = {}
        for base in owner.cls.Config.__mro__ if self._task.stored_format else ():
            earlier = vars(base).get("when_not_stored", {}) | earlier
        config = owner.cls.Config
        warm = getattr(owner.cls, "warm_options", {}) if self._task.is_warm else {}
        own = _redefined_defaults(owner.cls) if owner is self.agent else {}
        warm = {name: value for name, value in warm.items() if name in config.model_fields}
        return config.parse(own | earlier | warm | options, owner.name)

    @property
    def steps(self) -> int:
        """The task's budget, or else the agent's default."""
        return self._task.steps or self.agent.cls.default_budget(
            self._task, self.strategy.cls if self.strategy else None
        )

    def configs(self, steps: int) -> tuple[Options, Options | None]:
        strategy = with_fixed_schedules(self._strategy_config, steps) if self.strategy else None
        return with_fixed_schedules(self._config, steps), strategy

    def build(self, steps: int, seed: int) -> Agent:
        task = dataclasses.replace(self._task, steps=steps, seed=seed)
        source = self.agent.source
        task.wrapper_statistics = source.task.wrapper_statistics if isinstance(source, Agent) else []
        config, strategy_config = self.configs(steps)
        with own_global_generators(stream_seed(seed, "construction")):
            if self.strategy:
                task.explorer = Explorer(task, self.strategy.cls, strategy_config)
            return self.agent.cls(task, config)
