"""The three bases of agents."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from rlplug.config.options import Options
from rlplug.contracts.exploration import Exploration
from rlplug.contracts.seeding import stream_seed
from rlplug.contracts.task import Task
from rlplug.contracts.training import Training
from rlplug.contracts.transition import Transition
from rlplug.errors import RlplugError
from rlplug.spaces.masks import legal_swap

Policy = Callable[[Any, Any], Any]
"""From an observation and its mask, or None, to an action."""


class Agent(ABC):
    """An agent that owns its training loop."""

    class Config(Options):
        gamma: float = Field(0.99, ge=0, le=1, description="The discount. It defaults to the problem's.")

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
    learns: ClassVar[bool] = True
    """False for a baseline, which then has no say in a comparison's shared budget."""

    def __init__(self, task: Task, config: Any) -> None:
        self.task = task
        self.config = config
        self.rng = np.random.default_rng(stream_seed(task.seed, "agent"))
        task.keeps_entry_masks = self.takes_entry_masks
        # Wrapped here so that no author can forget it, and by partials so that a deep copy gets its own.
        act = partial(_checked_act, task, self.act)
        self.act = act if self.uses_masks else self.kept_legal(act)  # type: ignore[method-assign,assignment]
        if hasattr(self, "q_values"):
            self.q_values: Any = partial(_checked, task, self.q_values)

    @classmethod
    def unfit(cls, task: Task, config: Any) -> str | None:
        """Why this agent cannot run `task`, or None if it can."""
        if task.masked and cls.uses_masks and not cls.takes_entry_masks:
            return task.actions.why_not_enumerable()
        return None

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
        """A fresh callable for one episode. A random or recurrent agent overrides it."""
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

    def kept_legal(self, act: Policy) -> Policy:
        """`act`, with illegal choices swapped as the recorder swaps them. `self.act` is wrapped already."""
        return _KeptLegal(self.task, act) if self.task.masked else act


def _checked(task: Task, method: Any, obs: Any, *more: Any, **named: Any) -> Any:
    return method(task.checked(obs), *more, **named)


def _checked_act(task: Task, act: Any, obs: Any, mask: Any = None, *more: Any, **named: Any) -> Any:
    obs = task.checked(obs)
    if mask is not None and task.actions.is_factored:  # it may be in another form than in training
        mask = task.mask_for(obs, mask)
    return act(obs, mask, *more, **named)


class _KeptLegal:
    """A policy whose illegal choices are swapped as the recorder swaps them."""

    def __init__(self, task: Task, choose: Policy) -> None:
        self._task, self.choose = task, choose

    def __call__(self, obs: Any, mask: Any = None) -> Any:
        task = self._task
        legal = task.mask_for(task.checked(obs) if mask is None else obs, mask)
        assert legal is not None
        action = task.checked_action(self.choose(obs, legal))
        swap = legal_swap(task.actions, action, legal)
        return action if swap is None else swap


def unswapped(policy: Policy) -> Policy:
    """`policy` as the agent chooses. Played through a recorder, its illegal choices are swapped and counted."""
    return unswapped(policy.choose) if isinstance(policy, _KeptLegal) else policy


def _telling(explorer: Any, observe: Any, transition: Transition) -> None:
    explorer.observe(transition)
    observe(transition)


class StepAgent(Agent):
    """An agent that takes one transition at a time. The core's loop drives it, or the user's own."""

    n_envs = 1

    def __init__(self, task: Task, config: Any) -> None:
        super().__init__(task, config)
        if task.explorer and task.explorer.watches:
            # Joined here, so that neither the agent's author nor a user's own loop can forget the strategy.
            self.observe = partial(_telling, task.explorer, self.observe)  # type: ignore[method-assign]

    @abstractmethod
    def observe(self, transition: Transition) -> None: ...

    def explore(self, obs: Any, mask: Any = None) -> Any:
        """The action to take in training."""
        return self.act(obs, mask)

    def _chooser(self) -> Callable[[Any, Any, int], tuple[Any, int]]:
        """The loop's form of `explore`: it takes the copy's number too, and adds the action's index."""
        actions, checked = self.task.actions, self.task.checked_action
        # `self.act` may swap an illegal choice, which here is left to the recorder, so that it is counted.
        explore = partial(type(self).act, self) if type(self).explore is StepAgent.explore else self.explore

        def choose(obs: Any, mask: Any, env_index: int) -> tuple[Any, int]:
            action = checked(explore(obs, mask))
            return action, actions.index(action) if actions.count else 0

        return choose

    def learn(self, training: Training) -> None:
        envs = training.envs(self.n_envs)
        n_envs, choose, observe = len(envs), self._chooser(), self.observe
        latest: list[Any] = [None] * n_envs
        while training.sync():
            for step in range(training.step, training.step + training.stride(256)):
                env_index = step % n_envs
                env, obs = envs[env_index], latest[env_index]
                if obs is None:
                    obs = env.reset()[0]
                mask = env.mask
                action, index = choose(obs, mask, env_index)
                next_obs, reward, terminated, truncated, _ = env.step(action)
                latest[env_index] = None if terminated or truncated else next_obs
                # Setting the slots takes a third of the time of a call with ten keywords.
                made = object.__new__(Transition)
                made.obs, made.mask, made.action = obs, mask, action
                made.action_index, made.reward, made.env_index = index, reward, env_index  # type: ignore[assignment]
                made.next_obs, made.next_mask = next_obs, env.mask
                made.terminated, made.truncated = terminated, truncated
                observe(made)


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

    def act(self, obs: Any, mask: Any = None) -> Any:
        legal = self.task.mask_for(obs, mask)
        q = np.asarray(type(self).q_values(self, obs))  # `obs` was checked on its way into `act`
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

    def explore(self, obs: Any, mask: Any = None, env_index: int = 0) -> Any:
        obs = self.task.checked(obs)
        index = self.explorer.select(obs, self.task.mask_for(obs, mask), self.exploring_q_values, env_index)
        return self.task.actions.action(index)

    def _chooser(self) -> Callable[[Any, Any, int], tuple[Any, int]]:
        if type(self).explore is not QAgent.explore:
            return super()._chooser()
        select, q_values, actions = self.explorer.select, self.exploring_q_values, self.task.actions
        action_of = int if actions.are_indices else actions.action

        def choose(obs: Any, mask: Any, env_index: int) -> tuple[Any, int]:
            index = select(obs, mask, q_values, env_index)
            return action_of(index), index

        return choose
