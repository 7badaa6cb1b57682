"""Defines `Task`, which is what an agent and its strategy are told about their problem."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Discrete

from rlplug.config.criteria import Criteria
from rlplug.contracts.goal_functions import GoalFunctions, without_environment
from rlplug.errors import RlplugError
from rlplug.seeding import owns_global_generators
from rlplug.spaces.actions import ActionCoder
from rlplug.spaces.guards import BadValue, Guard, guard_for
from rlplug.spaces.leaves import ranges
from rlplug.spaces.masks import (
    FROM_INFO,
    PER_DIMENSION,
    KnownMasks,
    ListedMask,
    allows_nothing,
    as_mask,
    mask_key,
    mask_place,
    prefers_per_dimension,
    row_mask,
)
from rlplug.spaces.memory import Memory, MemorySettings
from rlplug.spaces.observations import Key, ObservationCoder
from rlplug.spaces.sets import RowSet, Table, find_set

if TYPE_CHECKING:
    from rlplug.exploration.explorer import Explorer


def _no_registry(kind: str, name: str) -> Any:
    raise RlplugError(f"Cannot look up the {kind} {name!r}: build this agent with rlplug.make_agent.")


def no_log(values: Mapping[str, float]) -> None:
    """Outside a run, there is no curve to add to."""


DEFAULT_GAMMA = 0.99


class Spaces(NamedTuple):
    """An environment's two spaces."""

    observation_space: Space[Any]
    action_space: Space[Any]


@dataclass(eq=False)
class Task:
    """A problem's spaces, masks, discount and budget, with the coders and checks that follow from them."""

    observation_space: Space[Any]
    action_space: Space[Any]
    gamma: float = DEFAULT_GAMMA
    steps: int = 0
    """The training budget."""
    seed: int = 0
    masks: str = "auto"
    """The config's setting for masks."""
    mask_source: str | None = None
    """Where masks were found, or None if there are none."""
    value_bound: float | None = None
    """A value that no state exceeds. Like `n_states`, it is known where there is an exact model."""
    n_states: int | None = None
    never_terminates: bool = False
    """True if a model shows that only a time limit can end an episode."""
    time_limit: int | None = field(default=None, repr=False, kw_only=True)
    """The steps after which an episode is cut off, if the environment declares that."""
    num_envs: int | None = field(default=None, repr=False, kw_only=True)
    """The size of a vector environment, which is the default of `n_envs`."""
    criteria: Criteria = field(default_factory=Criteria, repr=False, kw_only=True)
    """The KPIs that a monitor accumulates for this task, and the limits on their sums."""
    multipliers: np.ndarray | None = field(default=None, repr=False, kw_only=True)
    """With `constraints`, each one's Lagrange multiplier. The trainer changes them in place, and only at a sync.

    The reward that an agent is given is the environment's, less `multipliers @ costs`.
    """
    reported_costs: list[str] = field(default_factory=list, init=False, repr=False)
    """These are the keys of `constraints` that `info` has had in training."""
    picks_row: bool = field(default=True, repr=False, kw_only=True)
    """The config's setting, which says whether a Discrete action beside a set picks one of its rows."""
    table: Table | None = field(default=None, repr=False, kw_only=True)
    """This is there if the agent's options declare a table to be a set."""
    wrapper_statistics: list[dict[str, Any]] = field(default_factory=list, repr=False)
    """What each `NormalizeObservation` around the environment had learned. The agent acts on its output."""
    memory: Memory | None = field(default=None, repr=False)
    """With `memory` or `finite_horizon`: what makes `observation_space` of the environment's observations."""
    is_warm: bool = False
    """Whether the run has an `init`, so that the agent acts well from its first step."""
    started_from: dict[str, Any] | None = field(default=None, init=False, repr=False)
    """After a warm start, this names its source and says how that was used."""
    stored_format: int | None = field(default=None, repr=False)
    """The format of the stored run that the agent is built to open, or None for a new run."""
    keeps_entry_masks: bool = field(default=False, init=False, repr=False)
    """Whether masks that come by dimension are handed on so. The agent sets it from its `takes_entry_masks`."""
    log: Callable[[Mapping[str, float]], None] = field(default_factory=lambda: no_log, init=False, repr=False)
    """Takes what the agent and its strategy log, while a run trains them."""
    explorer: "Explorer | None" = field(default=None, repr=False)
    lookup: Callable[[str, str], Any] = field(default=_no_registry, repr=False)
    """Gives what is registered under a kind and a name, such as a network."""
    goal_functions: Callable[[], GoalFunctions | str] = field(
        default=without_environment, repr=False, kw_only=True
    )
    """Gives the environment's `compute_reward` and `compute_terminated`, or says why they cannot be relied on."""

    @property
    def env_spaces(self) -> Spaces:
        """The environment's own spaces, without what a memory adds."""
        return Spaces(self.memory.env_space if self.memory else self.observation_space, self.action_space)

    @cached_property
    def observations(self) -> ObservationCoder:
        return ObservationCoder(self.observation_space, self._set_in(self.observation_space))

    @cached_property
    def env_set(self) -> RowSet | None:
        """The set in the environment's own observations, if they hold one."""
        return self._set_in(self.env_spaces.observation_space)

    @cached_property
    def picked_rows(self) -> RowSet | None:
        """This is `env_set` if each action picks one of its rows."""
        return self.env_set if self._may_pick_rows else None

    @property
    def _may_pick_rows(self) -> bool:
        return self.picks_row and isinstance(self.action_space, Discrete)

    def _set_in(self, space: Space[Any]) -> RowSet | None:
        key = mask_key(self.mask_source) if self.mask_source and self._may_pick_rows else None
        return find_set(space, self.table, key)

    @cached_property
    def actions(self) -> ActionCoder:
        return ActionCoder(self.action_space)

    @cached_property
    def known_masks(self) -> KnownMasks:
        return KnownMasks()

    @property
    def n_actions(self) -> int:
        if self.actions.count is None:
            raise RlplugError(f"The actions cannot be counted: they are {self.action_space}.")
        return self.actions.count

    @property
    def observations_count(self) -> int | None:
        """How many observations the space holds. None unless they are finite, and fewer than 2**63."""
        if not self.observations.is_finite:
            return None
        sizes = [size for leaf in self.observations.leaves for size in (ranges(leaf.space) or ([], []))[1]]
        return math.prod(sizes) if sum(map(math.log2, sizes)) < 63 else None

    @property
    def masked(self) -> bool:
        return self.mask_source is not None or self.picked_rows is not None

    @property
    def masked_by_entry(self) -> bool:
        """Say whether the environment masks each dimension apart, so that any legal categories make a legal action."""
        return self.mask_source is not None and self.mask_source.startswith(PER_DIMENSION)

    @property
    def seeds_globals(self) -> bool:
        """Say whether the run may seed the global generators. It may not beside other threads of the program."""
        return owns_global_generators()

    @property
    def has_model(self) -> bool:
        return self.value_bound is not None

    def key(self, obs: Any) -> Key:
        """Return a hashable key for a table. Continuous values are put in bins."""
        return self.observations.key(obs)

    def features(self, obs: Any) -> np.ndarray:
        """Return a flat float32 vector, with the discrete parts one-hot."""
        return self.observations.features(obs)

    def mask_for(self, obs: Any, mask: Any) -> np.ndarray | None:
        """Return the mask to act under. An agent that was trained with masks remembers the mask or asks for it."""
        source = self.mask_source
        if mask is None:
            if source is not None:
                mask = self._mask_unasked(obs, source)
            elif not self.picked_rows:
                return None
        try:
            if self.picked_rows and (rows := self.observations.set):
                legal = row_mask(rows, obs, self.actions, mask)
            else:
                legal = as_mask(
                    mask,
                    self.actions,
                    prefer_per_dimension=prefers_per_dimension(source) if source else self.keeps_entry_masks,
                    keep_per_dimension=self.keeps_entry_masks,
                )
        except BadValue as fault:
            raise RlplugError(f"In this call, {fault}.") from None
        if allows_nothing(legal, self.actions):
            raise RlplugError("In this call, the action mask allows nothing.")
        return legal

    def _mask_unasked(self, obs: Any, source: str) -> Any:
        if (key := mask_key(source)) is not None:
            return obs[key]
        if self.observations.is_finite and (known := self.known_masks.get(self.key(obs))) is not None:
            return known.view(ListedMask) if self.actions.is_factored else known
        where = 'info["action_mask"]' if mask_place(source) == FROM_INFO else "env.action_masks()"
        raise RlplugError(f"This agent was trained with action masks. Call act(obs, {where}).")

    @cached_property
    def _guard(self) -> Guard:
        rows, space = self.observations.set, self.observation_space
        return guard_for(rows.of_any_length(space) if rows else space)

    def checked(self, obs: Any) -> Any:
        """Return a user's observation, held to the same rules as the environment's were in training."""
        try:
            return self._guard(obs)
        except BadValue as fault:
            if self.memory is None:
                raise RlplugError(f"In this call, {fault}.") from None
        raise RlplugError(
            "This agent has memory or finite_horizon, so one observation is not enough for it. For each episode, "
            "call policy = agent.policy(numpy.random.default_rng()), and then policy(obs, mask) at every step. "
            "To train it in a loop of your own, step agent.wrap(env)."
        )

    @cached_property
    def _env_guard(self) -> Guard:
        rows, space = self.env_set, self.env_spaces.observation_space
        return guard_for(rows.of_any_length(space) if rows else space)

    def checked_env_obs(self, obs: Any) -> Any:
        """Do as `checked` does, for an observation to which a memory has not yet added."""
        try:
            return self._env_guard(obs)
        except BadValue as fault:
            raise RlplugError(f"In this call, {fault}.") from None

    @cached_property
    def _action_guard(self) -> Guard:
        return guard_for(self.action_space, "the action", clip=True)

    def checked_action(self, action: Any, mask: np.ndarray | None = None) -> Any:
        """Return `action` in its space's own types, with its continuous dimensions clipped to their bounds.

        Where actions pick rows, there are as many as a `mask` from `mask_for` has flags.
        """
        try:
            if mask is not None and self.picked_rows and len(mask) > self.n_actions:
                return guard_for(Discrete(len(mask), start=self.actions.lows[0]), "the action")(action)
            return self._action_guard(action)
        except BadValue as fault:
            raise RlplugError(f"The agent chose what the environment does not take: {fault}.") from None

    def with_memory(self, settings: MemorySettings) -> "Task":
        """Return the task of an agent that sees more than the environment shows. No model holds for what it sees."""
        memory = Memory(self.observation_space, self.action_space, settings)
        return replace(self, observation_space=memory.space, memory=memory, value_bound=None, n_states=None)

    def require_replay_memory(self, steps: int, bytes_each: int) -> None:
        """Refuse a replay that could not fit in this machine's memory."""
        import psutil

        needed, present = steps * bytes_each, psutil.virtual_memory().total
        if needed > present:
            raise RlplugError(
                f"The replay would need about {needed / 1e9:.1f} GB for {steps:,} steps, and this machine has "
                f"{present / 1e9:.1f} GB. Lower buffer_size, to {present // 2 // bytes_each:,} for example."
            )
