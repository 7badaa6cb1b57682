"""Defines the three base classes of agents: `Agent`, `StepAgent` and `QAgent`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, ClassVar

import numpy as np
from gymnasium import Env
from pydantic import Field

from rlplug.config.options import Options
from rlplug.contracts import guarding
from rlplug.contracts.abilities import (
    Batched,
    CopyOptions,
    Defaults,
    Evaluable,
    Parallel,
    Resumable,
    Tunable,
    WarmStart,
)
from rlplug.contracts.abilities import Policy as Policy
from rlplug.contracts.guarding import guard_method, unguarded
from rlplug.contracts.remembering import WithMemory
from rlplug.contracts.step_loop import Choose, ExploreArrays, Learner, drive_batches, drive_one_env
from rlplug.contracts.task import DEFAULT_GAMMA, Task
from rlplug.contracts.training import Stepping, Training
from rlplug.contracts.transition import Transition
from rlplug.contracts.unbatching import ChooseAll, Unbatched, overrides_below
from rlplug.errors import RlplugError
from rlplug.seeding import stream_seed
from rlplug.spaces.batches import Batcher
from rlplug.spaces.guards import BadValue, BatchGuard


class Agent(Defaults, Tunable, Evaluable, Resumable, WarmStart, Parallel, ABC):
    """An agent that owns its training loop. Its mixins only hold defaults, which most agents leave alone."""

    class Config(Options):
        gamma: float = Field(
            DEFAULT_GAMMA, ge=0, le=1, description="The discount. It defaults to the problem's."
        )

    learns: ClassVar[bool] = True
    """False for a baseline, which then has no say in a comparison's shared budget."""
    uses_exploration: ClassVar[bool] = False
    uses_masks: ClassVar[bool] = False
    takes_entry_masks: ClassVar[bool] = False
    """True if masks that come by dimension may stay so. Otherwise they have a flag for each action."""
    takes_sets: ClassVar[bool] = False
    """True if a `QAgent` can take an observation that holds a set, as the toolkit's networks can."""
    keeps_table: ClassVar[bool] = False
    """True if it looks observations up in a table. Its `memory` is then short, and its steps left are whole."""
    _may_ignore_masks: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        guard_method(cls, "act", guarding.checked_act)
        guard_method(cls, "q_values", guarding.with_checked_obs)
        guard_method(cls, "policy", guarding.complete_policy)
        guard_method(cls, "sampling_policy", guarding.complete_policy)

    def __init__(self, task: Task, config: Any) -> None:
        self.task = task
        self.config = config
        self.rng = np.random.default_rng(stream_seed(task.seed, "agent"))
        task.keeps_entry_masks = self.takes_entry_masks
        if isinstance(config, CopyOptions):
            self.n_envs, self.subprocesses = config.n_envs, config.subprocesses

    @classmethod
    def unfit(cls, task: Task, config: Any) -> str | None:
        """Say why this agent cannot run `task`, or return None if it can."""
        if task.masked and cls.uses_masks and not cls.takes_entry_masks:
            return task.actions.why_not_enumerable()
        return None

    @abstractmethod
    def learn(self, training: Training) -> None:
        """Train until `training.sync()` returns False."""

    @abstractmethod
    def act(self, obs: Any, mask: Any = None) -> Any:
        """Return the greedy action, in the environment's own space. This changes nothing that training depends on."""

    def policy(self, rng: np.random.Generator) -> Policy:
        """Return a fresh callable for one episode. A random or recurrent agent overrides this."""
        return self.act

    def log(self, **values: float) -> None:
        """Add to the run's curves. Each row of its metrics gets each name's mean over its bin of steps."""
        self.task.log(values)

    def summary(self) -> dict[str, Any]:
        """Return JSON values for the run's summary. A count of `updates` that is zero is pointed out to the user."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        """Return all that the agent has learned, as NumPy arrays and JSON values, nested in dicts and lists.

        What only further training needs, such as a replay, goes under the key "resume". That key is
        left out when a run is loaded only to act.
        """
        if self.learns:
            raise RlplugError(f"{type(self).__name__} cannot be saved: it does not define state_dict().")
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self.learns:
            raise RlplugError(f"{type(self).__name__} cannot be loaded: it lacks load_state_dict(state).")

    def wrap(self, env: Env[Any, Any]) -> Env[Any, Any]:
        """Return `env` with what `memory` and `finite_horizon` add, if either is on, for training in your own loop."""
        return WithMemory(env, self.task) if self.task.memory else env


# Guarded here, the defaults are never copied into a subclass, where they would hide those of its other bases.
guard_method(Agent, "policy", guarding.complete_policy)
guard_method(Evaluable, "sampling_policy", guarding.complete_policy)


class StepAgent(Agent):
    """An agent that takes one transition at a time. The core's loop drives it, or the user's own."""

    resumes_exactly = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        guard_method(cls, "observe", guarding.observed_by_strategy)
        guard_method(cls, "observe_arrays", guarding.arrays_observed_by_strategy)
        if "explore" in vars(cls):  # the default leaves the check to `act`
            guard_method(cls, "explore", guarding.with_checked_obs)

    @abstractmethod
    def observe(self, transition: Transition) -> None:
        """Learn from one step."""

    def explore(self, obs: Any, mask: Any = None) -> Any:
        """Return the action to take in training."""
        return self.act(obs, mask)

    def explore_batch(self, observations: list[Any], masks: list[Any]) -> list[Any]:
        """Return `explore`'s action for each environment, in their order. A network does it at once."""
        return self._for_each_env(self.explore, observations, masks, range(len(observations)))

    def _for_each_env(
        self, choose: Policy, observations: list[Any], masks: list[Any], numbers: Iterable[int]
    ) -> list[Any]:
        """Call `choose` for each environment. Each has a strategy of its own, so the explorer is told which acts."""
        explorer, chosen = self.task.explorer, []
        for obs, mask, number in zip(observations, masks, numbers):
            if explorer:
                explorer.acting_env = number
            chosen.append(choose(obs, mask))
        if explorer:
            explorer.acting_env = 0
        return chosen

    def _indexer(self) -> Callable[[Any], tuple[Any, int]]:
        """Return a function that checks an action, and adds its index."""
        actions, checked = self.task.actions, self.task.checked_action
        own_indices = range(actions.count or 0 if actions.are_indices else 0)

        def indexed(action: Any) -> tuple[Any, int]:
            if type(action) is int and action in own_indices:
                return action, action
            action = checked(action)
            return action, actions.index(action) if actions.count else 0

        return indexed

    def _chooser(self) -> Choose:
        """Return the loop's form of `explore`, which adds the action's index."""
        # An illegal choice is left to the monitor, so that it is counted.
        explore = unguarded(self.act if type(self).explore is StepAgent.explore else self.explore)
        indexed = self._indexer()
        return lambda obs, mask: indexed(explore(obs, mask))

    def _batch_chooser(self) -> ChooseAll:
        if type(self).explore_batch is not StepAgent.explore_batch:
            explore, indexed = self.explore_batch, self._indexer()
            return lambda observations, masks, _: [*map(indexed, explore(observations, masks))]
        return partial(self._for_each_env, self._chooser())

    def _takes_arrays(self) -> bool:
        """Say whether it has the array methods, and no subclass has overridden what those stand in for."""
        return isinstance(self, Batched) and not (
            overrides_below(self, "observe_arrays", "observe")
            or overrides_below(self, "explore_arrays", "explore", "explore_batch")
        )

    def _array_chooser(self: Any) -> ExploreArrays:
        """Return the loop's form of `explore_arrays`, which checks the actions."""
        explore, guard = self.explore_arrays, BatchGuard(self.task.action_space, "the action", clip=True)

        def checked(obs: Any, mask: np.ndarray | None, env_index: np.ndarray) -> Any:
            actions = explore(obs, mask, env_index)
            try:
                return guard(actions, len(env_index))
            except BadValue as fault:
                raise RlplugError(f"The agent chose what the environment does not take: {fault}.") from None

        return checked

    def learn(self, training: Training) -> None:
        explorer = self.task.explorer
        learner = Learner(unguarded(self.observe))
        if explorer and explorer.watches_only_ends:  # which spares each step three calls
            learner = learner._replace(end_episode=explorer.end_episode)
        elif explorer and explorer.watches:
            learner = Learner(self.observe)
        if self.n_envs == 1:
            drive_one_env(training, training.envs()[0], self._chooser(), learner)
            return
        if self._takes_arrays():
            explore, observe = self._array_chooser(), self.observe_arrays  # type: ignore[attr-defined]
            stepping = Stepping.ARRAYS
        else:
            unbatched = Unbatched(self.task, self._batch_chooser(), learner)
            explore, observe = unbatched.explore_arrays, unbatched.observe_arrays
            # The lists of `explore_batch` do not say whose their items are.
            stepping = (
                Stepping.ROWS if type(self).explore_batch is StepAgent.explore_batch else Stepping.WHOLE
            )
        envs = training.batches(self.n_envs, subprocesses=self.subprocesses, stepping=stepping)
        drive_batches(training, envs, self.task.steps, explore, observe)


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
        return task.actions.why_not_enumerable() or task.observations.why_not_encodable(
            takes_sets=cls.takes_sets
        )

    @abstractmethod
    def q_values(self, obs: Any) -> np.ndarray:
        """Return one value for each action index."""

    def exploring_q_values(self, obs: Any) -> np.ndarray:
        """Return the values that the strategy sees, for an agent that explores by other ones than it acts by."""
        return self.q_values(obs)

    def exploring_q_batch(self, observations: list[Any]) -> np.ndarray:
        """Return `exploring_q_values` for each environment, as (envs, actions). A network does it at once."""
        return np.array([np.array(self.exploring_q_values(obs), np.float64) for obs in observations])

    def exploring_q_arrays(self, obs: Any) -> np.ndarray:
        """Do as `exploring_q_batch` does, for observations that come as one batch."""
        return self.exploring_q_batch(Batcher(self.task.observation_space).split(obs))

    def act(self, obs: Any, mask: Any = None) -> Any:
        legal = self.task.mask_for(obs, mask)
        q = np.asarray(unguarded(self.q_values)(obs))  # `obs` was checked on its way into `act`
        return self.task.actions.action(int((q if legal is None else np.where(legal, q, -np.inf)).argmax()))

    def sampling_policy(self, rng: np.random.Generator) -> Policy:
        """Return a policy that chooses as the strategy would at the present step."""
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

    def explore_arrays(self, obs: Any, mask: np.ndarray | None, env_index: np.ndarray) -> Any:
        """Return each environment's action, as its own strategy chooses it."""
        indices = self.explorer.select_arrays(obs, mask, self.exploring_q_arrays(obs), env_index)
        return self.task.actions.batch_of(indices)

    def _takes_arrays(self) -> bool:
        is_default = type(self).exploring_q_arrays is QAgent.exploring_q_arrays  # which calls the other two
        return super()._takes_arrays() and (
            is_default
            or not overrides_below(self, "exploring_q_arrays", "exploring_q_values", "exploring_q_batch")
        )

    def _array_chooser(self) -> ExploreArrays:
        is_own = type(self).explore_arrays is not QAgent.explore_arrays
        return super()._array_chooser() if is_own else self.explore_arrays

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
        select, actions = self.explorer.select_batch, self.task.actions
        action_of = int if actions.are_indices else actions.action

        def choose(observations: list[Any], masks: list[Any], numbers: list[int]) -> list[tuple[Any, int]]:
            indices = select(observations, masks, self.exploring_q_batch(observations), numbers)
            return [(action_of(index), index) for index in indices]

        return choose
