"""The three bases of agents."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium import Env
from pydantic import Field

from rlplug.config.options import Count, Options
from rlplug.config.schedule import Schedule
from rlplug.contracts.demonstration import Demonstration
from rlplug.contracts.exploration import Exploration
from rlplug.contracts.guarding import guard_method, unguarded
from rlplug.contracts.remembering import PolicyWithMemory, WithMemory
from rlplug.contracts.step_loop import Choose, ChooseAll, Learner, drive_copies, drive_one_copy
from rlplug.contracts.task import Task
from rlplug.contracts.task_facts import USUAL_GAMMA
from rlplug.contracts.training import Training
from rlplug.contracts.transition import Transition
from rlplug.errors import RlplugError
from rlplug.seeding import stream_seed
from rlplug.spaces.masks import legal_swap

Policy = Callable[[Any, Any], Any]
"""From an observation and its mask, or None, to an action."""


class CopyOptions(Options):
    """A base for the `Config` of an agent that can train on several copies of its environment."""

    n_envs: Count = Field(1, ge=1, le=1024, description="Copies of the environment.")
    subprocesses: bool | None = Field(
        None, description="Whether the copies run in processes of their own. None: when it pays."
    )


class Agent(ABC):
    """An agent that owns its training loop."""

    class Config(Options):
        gamma: float = Field(
            USUAL_GAMMA, ge=0, le=1, description="The discount. It defaults to the problem's."
        )

    uses_masks: ClassVar[bool] = False
    takes_entry_masks: ClassVar[bool] = False
    """True if masks that come entry by entry may stay so. Otherwise they have a flag for each action."""
    uses_exploration: ClassVar[bool] = False
    default_exploration: ClassVar[Any] = None
    """A strategy's name, or its name with options."""
    default_steps: ClassVar[int] = 100_000
    step_sizes: ClassVar[tuple[str, ...]] = ("learning_rate",)
    """Schedules that would stop learning at zero. Extending a run stretches those that end there."""
    search_space: ClassVar[dict[str, Any]] = {}
    """What `tune` tries by default: for each option, a list of choices or {"low", "high", "log"}."""
    check_options: ClassVar[dict[str, Any]] = {}
    """Options for `rlplug check`, if the defaults could not learn a tiny problem in a few thousand steps."""
    warm_options: ClassVar[dict[str, Any]] = {}
    """Defaults for a run that has an `init`, such as a lower learning rate. Names that it lacks are passed over."""
    inherited_options: ClassVar[tuple[str, ...]] = ()
    """Options that give its state its shape. Those of an `init` of this class are the defaults, and must match."""
    learns: ClassVar[bool] = True
    """False for a baseline, which then has no say in a comparison's shared budget."""
    keeps_table: ClassVar[bool] = False
    """True if it looks observations up in a table. Its `memory` is then short, and its steps left are whole."""
    has_memory: bool = False
    """True if its `policy` remembers the episode so far. Such a policy has no exact value."""
    resumes_exactly: bool = False
    """True if `state_dict` holds all that its training depends on, at every `sync`."""
    n_envs: int = 1
    """The copies of the environment that it trains on, and that its evaluations may play on."""
    subprocesses: bool | None = None
    """Whether the copies get a process each. None is where that pays."""

    def __init_subclass__(cls) -> None:
        # No author can forget these checks, and no user can hand an agent what training never would.
        guard_method(cls, "act", _checked_act)
        guard_method(cls, "q_values", _with_checked_obs)
        guard_method(cls, "policy", _remembering)
        guard_method(cls, "sampling_policy", _remembering)

    def __init__(self, task: Task, config: Any) -> None:
        self.task = task
        self.config = config
        self.rng = np.random.default_rng(stream_seed(task.seed, "agent"))
        task.keeps_entry_masks = self.takes_entry_masks
        if isinstance(config, CopyOptions):
            self.n_envs, self.subprocesses = config.n_envs, config.subprocesses

    @classmethod
    def unfit(cls, task: Task, config: Any) -> str | None:
        """Why this agent cannot run `task`, or None if it can."""
        if task.masked and cls.uses_masks and not cls.takes_entry_masks:
            return task.actions.why_not_enumerable()
        return None

    @classmethod
    def suitability(cls, task: Task) -> float:
        """How well it suits a task that it fits, where the user names no agent. The highest is chosen, and 0 never.

        Only a class that defines this itself is asked. One that does not learn joins comparisons as a baseline.
        """
        return 0.0

    @classmethod
    def default_options(cls, task: Task, config: Any, source: Self | None) -> dict[str, Any]:
        """Defaults that depend on the task. Those of options that were left out go into the stored config.

        `config` holds what was given. `source` is the agent of this class that `init` names, if it has this shape.
        """
        return {}

    @classmethod
    def default_strategy(cls, task: Task, config: Any) -> Any:
        """For a default that depends on the task. `task.steps` is 0 if the budget is the default too."""
        return cls.default_exploration

    @classmethod
    def default_budget(cls, task: Task, strategy: type[Exploration] | None) -> int:
        return cls.default_steps

    @abstractmethod
    def learn(self, training: Training) -> None: ...

    @abstractmethod
    def act(self, obs: Any, mask: Any = None) -> Any:
        """The greedy action, in the environment's own space. It changes nothing that training depends on."""

    def policy(self, rng: np.random.Generator) -> Policy:
        """A fresh callable for one episode, which carries any `memory`. A random or recurrent agent overrides it."""
        return self.act

    def sampling_policy(self, rng: np.random.Generator) -> Policy | None:
        """Like `policy`, but it draws each action from what the agent has learned. None if it cannot."""
        return None if self.learns else self.policy(rng)

    def action_probabilities(self, obs: Any, mask: Any = None) -> np.ndarray | None:
        """For an agent whose `policy` is random but has no memory. With it, its exact value is reported."""
        return None

    def value_estimate(self, obs: Any, mask: Any) -> float | None:
        """What the agent thinks a state is worth. The core stops a run in which this runs away."""
        return None

    def log(self, **values: float) -> None:
        """Add to the run's curves. Each row of its metrics gets each name's mean over that stretch of steps."""
        self.task.log(values)

    def summary(self) -> dict[str, Any]:
        """JSON values for the run's summary. A count of `updates` that is zero is pointed out to the user."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        """All that the agent has learned, as NumPy arrays and JSON values, nested in dicts and lists.

        What only further training needs, such as a replay, goes under the key "resume". That key is
        left out when a run is loaded only to act.
        """
        if self.learns:
            raise RlplugError(f"{type(self).__name__} cannot be saved: it does not define state_dict().")
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self.learns:
            raise RlplugError(f"{type(self).__name__} cannot be loaded: it lacks load_state_dict(state).")

    def take_over(self, state: dict[str, Any]) -> None:
        """Start from what another agent of this class has learned: a copy of its `state_dict`, without "resume".

        An agent that counts its steps overrides this, to keep its own count.
        """
        for name in self.step_sizes:
            if isinstance(rate := getattr(self.config, name, None), Schedule) and rate.start != rate.end:
                raise RlplugError(
                    f"init would leave the {name} of {type(self).__name__} at the end of its schedule, since it "
                    "does not define take_over(state). Give it a constant."
                )
        self.load_state_dict(state)

    def imitate(self, demonstrations: Sequence[Demonstration]) -> None:
        """Before training, learn to act on each step's `advice`, in such a way that training goes on from there."""
        raise NotImplementedError

    def wrap(self, env: Env[Any, Any]) -> Env[Any, Any]:
        """`env` with what `memory` and `finite_horizon` add, if either is on, for training in your own loop."""
        return WithMemory(env, self.task) if self.task.memory else env

    def kept_legal(self, act: Policy) -> Policy:
        """`act`, with illegal choices swapped as the monitor swaps them. The method `act` needs no such help."""
        return _KeptLegal(self.task, act) if self.task.masked else act

    def checked(self, obs: Any) -> Any:
        """A user's observation, held to the rules that the environment's were held to in training."""
        return self.task.checked(obs)

    @property
    def heeds_masks(self) -> bool:
        """Whether `act` can be trusted to choose only legal actions."""
        return self.uses_masks


def _remembering(agent: Agent, method: Any, *arguments: Any, **named: Any) -> Policy | None:
    policy = method(agent, *arguments, **named)
    if agent.task.memory is None or policy is None or isinstance(policy, PolicyWithMemory):
        return policy
    return PolicyWithMemory(agent.task, policy)


# Guarded here, the defaults are never copied into a subclass, where they would hide those of its other bases.
guard_method(Agent, "policy", _remembering)
guard_method(Agent, "sampling_policy", _remembering)


def _with_checked_obs(agent: Agent, method: Any, obs: Any, *more: Any, **named: Any) -> Any:
    return method(agent, agent.checked(obs), *more, **named)


def _checked_act(agent: Agent, method: Any, obs: Any, mask: Any = None, *more: Any, **named: Any) -> Any:
    task, obs = agent.task, agent.checked(obs)
    if task.masked and not agent.heeds_masks:
        mask = task.mask_for(obs, mask)
        return _legal(task, method(agent, obs, mask, *more, **named), mask)
    if mask is not None and task.actions.is_factored:  # it may be in another form than in training
        mask = task.mask_for(obs, mask)
    return method(agent, obs, mask, *more, **named)


def _legal(task: Task, action: Any, mask: Any) -> Any:
    action = task.checked_action(action)
    swap = legal_swap(task.actions, action, mask)
    return action if swap is None else swap


class _KeptLegal:
    """A policy whose illegal choices are swapped as the monitor swaps them."""

    def __init__(self, task: Task, choose: Policy) -> None:
        self._task, self.choose = task, choose

    def __call__(self, obs: Any, mask: Any = None) -> Any:
        task = self._task
        legal = task.mask_for(task.checked(obs) if mask is None else obs, mask)
        return _legal(task, self.choose(obs, legal), legal)


def unswapped(policy: Policy) -> Policy:
    """`policy` as the agent chooses. Played through a monitor, its illegal choices are swapped and counted."""
    if isinstance(policy, PolicyWithMemory):
        policy.choose = unswapped(policy.choose)
        return policy
    return unswapped(policy.choose) if isinstance(policy, _KeptLegal) else unguarded(policy)


def _observed_by_both(agent: Agent, method: Any, transition: Transition) -> None:
    if (explorer := agent.task.explorer) and explorer.watches:
        explorer.observe(transition)
    method(agent, transition)


class StepAgent(Agent):
    """An agent that takes one transition at a time. The core's loop drives it, or the user's own."""

    resumes_exactly = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # So that neither the agent's author nor a user's own loop can forget the strategy.
        guard_method(cls, "observe", _observed_by_both)
        if "explore" in vars(cls):  # the default leaves the check to `act`
            guard_method(cls, "explore", _with_checked_obs)

    @abstractmethod
    def observe(self, transition: Transition) -> None: ...

    def explore(self, obs: Any, mask: Any = None) -> Any:
        """The action to take in training."""
        return self.act(obs, mask)

    def explore_batch(self, observations: list[Any], masks: list[Any]) -> list[Any]:
        """`explore` for an observation of each copy, in the copies' order. A network does it at once."""
        return self._for_each_copy(self.explore, observations, masks)

    def _for_each_copy(self, choose: Policy, observations: list[Any], masks: list[Any]) -> list[Any]:
        """`choose` is not told the copy, so the explorer is: each copy has a strategy of its own."""
        explorer, chosen = self.task.explorer, []
        for number, (obs, mask) in enumerate(zip(observations, masks)):
            if explorer:
                explorer.acting_copy = number
            chosen.append(choose(obs, mask))
        if explorer:
            explorer.acting_copy = 0
        return chosen

    def _indexer(self) -> Callable[[Any], tuple[Any, int]]:
        """A function that checks an action, and adds its index."""
        actions, checked = self.task.actions, self.task.checked_action
        own_indices = range(actions.count or 0 if actions.are_indices else 0)

        def indexed(action: Any) -> tuple[Any, int]:
            if type(action) is int and action in own_indices:
                return action, action
            action = checked(action)
            return action, actions.index(action) if actions.count else 0

        return indexed

    def _chooser(self) -> Choose:
        """The loop's form of `explore`, which adds the action's index."""
        # An illegal choice is left to the monitor, so that it is counted.
        explore = unswapped(self.act) if type(self).explore is StepAgent.explore else unguarded(self.explore)
        indexed = self._indexer()
        return lambda obs, mask: indexed(explore(obs, mask))

    def _batch_chooser(self) -> ChooseAll:
        if type(self).explore_batch is not StepAgent.explore_batch:
            explore, indexed = self.explore_batch, self._indexer()
            return lambda observations, masks: [*map(indexed, explore(observations, masks))]
        return partial(self._for_each_copy, self._chooser())

    def learn(self, training: Training) -> None:
        explorer = self.task.explorer
        learner = Learner(unguarded(self.observe))
        if explorer and explorer.watches_only_ends:  # which spares each step three calls
            learner = learner._replace(end_episode=explorer.end_episode)
        elif explorer and explorer.watches:
            learner = Learner(self.observe)
        if self.n_envs == 1:
            drive_one_copy(training, training.envs()[0], self._chooser(), learner)
        else:
            copies = training.copies(self.n_envs, subprocesses=self.subprocesses)
            drive_copies(training, copies, self.task.steps, self._batch_chooser(), learner)


class QAgent(StepAgent):
    """An agent that learns Q-values. Strategies, masks and action coding come with this base."""

    uses_masks = True
    uses_exploration = True
    default_exploration: ClassVar[Any] = "epsilon-greedy"

    def __init__(self, task: Task, config: Any) -> None:
        super().__init__(task, config)
        if task.explorer is None:
            raise RlplugError(f"{type(self).__name__} needs a strategy: build it with rlplug.make_agent.")
        self.explorer = task.explorer

    @classmethod
    def unfit(cls, task: Task, config: Any) -> str | None:
        return task.actions.why_not_enumerable() or task.observations.why_not_encodable()

    @abstractmethod
    def q_values(self, obs: Any) -> np.ndarray:
        """One value for each action index."""

    def exploring_q_values(self, obs: Any) -> np.ndarray:
        """The values that the strategy sees, for an agent that explores by other ones than it acts by."""
        return self.q_values(obs)

    def exploring_q_batch(self, observations: list[Any]) -> np.ndarray:
        """`exploring_q_values` of an observation from each copy, as (copies, actions). A network does it at once."""
        return np.array([np.array(self.exploring_q_values(obs), np.float64) for obs in observations])

    def act(self, obs: Any, mask: Any = None) -> Any:
        legal = self.task.mask_for(obs, mask)
        q = np.asarray(unguarded(self.q_values)(obs))  # `obs` was checked on its way into `act`
        return self.task.actions.action(int((q if legal is None else np.where(legal, q, -np.inf)).argmax()))

    def sampling_policy(self, rng: np.random.Generator) -> Policy:
        """Chooses as the strategy would at the present step."""
        task, select = self.task, self.explorer.sampler(self.q_values, rng)

        def sample(obs: Any, mask: Any = None) -> Any:
            obs = task.checked(obs)
            return task.actions.action(select(obs, task.mask_for(obs, mask)))

        return sample

    def value_estimate(self, obs: Any, mask: Any) -> float:
        q = np.asarray(self.q_values(obs))
        return float((q if mask is None else q[mask]).max())

    def explore(self, obs: Any, mask: Any = None, env_index: int | None = None) -> Any:
        index = self.explorer.select(obs, self.task.mask_for(obs, mask), self.exploring_q_values, env_index)
        return self.task.actions.action(index)

    def _chooser(self) -> Choose:
        if type(self).explore is not QAgent.explore:
            return super()._chooser()
        select, q_values, actions = self.explorer.select, self.exploring_q_values, self.task.actions
        action_of = int if actions.are_indices else actions.action

        def choose(obs: Any, mask: Any) -> tuple[Any, int]:
            index = select(obs, mask, q_values)
            return action_of(index), index

        return choose

    def _batch_chooser(self) -> ChooseAll:
        if type(self).explore is not QAgent.explore or type(self).explore_batch is not QAgent.explore_batch:
            return super()._batch_chooser()
        select, actions = self.explorer.select_for_copies, self.task.actions
        action_of = int if actions.are_indices else actions.action

        def choose(observations: list[Any], masks: list[Any]) -> list[tuple[Any, int]]:
            indices = select(observations, masks, self.exploring_q_batch(observations))
            return [(action_of(index), index) for index in indices]

        return choose
