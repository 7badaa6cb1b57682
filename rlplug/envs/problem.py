"""Defines `Problem`, which holds all that is known about an environment, whichever agent runs on it."""

from contextlib import closing
from copy import copy
from functools import cache, cached_property, partial
from typing import Any

from gymnasium.vector import AutoresetMode

from rlplug.config.run import Component, ProblemConfig
from rlplug.contracts.agent import Agent
from rlplug.contracts.goal_functions import has_goals
from rlplug.contracts.task import DEFAULT_GAMMA, Task
from rlplug.envs.builder import EnvBuilder
from rlplug.envs.factory import EnvFactory, ResetSnapshot
from rlplug.envs.goal_functions import find_goal_functions
from rlplug.envs.layers import sub_envs, time_limit, vector_beneath, vector_layers
from rlplug.envs.managed import ManagedEnv, open_env
from rlplug.envs.modelling import NoModel, exact_model
from rlplug.envs.probe import HORIZON_STEPS, played_horizon
from rlplug.envs.vector_api import autoreset_mode, takes_reset_mask
from rlplug.envs.vector_view import RowEnv
from rlplug.errors import RlplugError
from rlplug.mdp.model import Model
from rlplug.mdp.outcomes import ModelTooLarge, NoFiniteValue
from rlplug.registry.catalog import lookup
from rlplug.spaces.actions import playable_action_space
from rlplug.spaces.masks import find_mask_source
from rlplug.spaces.memory import MemorySettings

# Training and scoring build a model unasked, so they give up sooner than `solve` does.
AUTOMATIC_MODEL_STATES = 500_000


class Problem:
    """An environment's spaces, masks, time limit and exact model, with the discount.

    It finds these by building one instance. The instances to play on come from its `factory`.
    """

    def __init__(
        self,
        env: Component,
        config: ProblemConfig,
        *,
        max_states: int = AUTOMATIC_MODEL_STATES,
        **build_options: Any,
    ) -> None:
        self.builder = builder = EnvBuilder(env, config.wrappers)
        self.name, self._masks = builder.name, config.masks
        builder.masks, builder.picks_row = config.masks, config.picks_row
        self.gamma = DEFAULT_GAMMA if config.gamma is None else config.gamma
        self.finite_horizon, self._picks_row = config.finite_horizon, config.picks_row
        self.model: Model | None = None
        self.why_no_model = ""
        env_to_inspect = open_env(builder, build_options)
        try:
            first = self._learn_from(env_to_inspect, max_states)
        except BaseException:
            env_to_inspect.close()
            raise
        self.factory = EnvFactory(builder, build_options, self.task(0), env_to_inspect, first)
        del env_to_inspect  # its data may be large
        self._goal_functions = cache(partial(find_goal_functions, self.factory, self.task(0)))
        self.horizon = self._horizon() if self.finite_horizon else None
        """With `finite_horizon`, this is the number of steps after which an episode is cut off, if known."""

    def _learn_from(self, env: ManagedEnv, max_states: int) -> ResetSnapshot:
        self.observation_space, self.action_space = env.observation_space, playable_action_space(env.env)
        self.time_limit, self.metadata, self.env_class = time_limit(env), env.metadata, type(env.unwrapped)
        self.stacks_frames = env.has_wrapper_attr("stack_size")
        self.num_envs: int | None = None
        """The default size of a vector environment that no plain wrapper hides, and otherwise None."""
        if (vector := vector_beneath(env)) is not None:
            self.env_class = type(
                [*vector_layers(vector), *(sub.unwrapped for sub in sub_envs(vector)[:1])][-1]
            )
            self.gives_whole_batches = autoreset_mode(
                vector
            ) is not AutoresetMode.NEXT_STEP or takes_reset_mask(vector)
            if env.env is env.unwrapped:
                self.num_envs = (
                    self.builder.default_num_envs if self.builder.takes_num_envs else int(vector.num_envs)
                )
        first = ResetSnapshot(env)
        self.mask_source = find_mask_source(env, self._masks, first.info)
        try:
            self.model = self._model_of(env, max_states)
        except (NoModel, ModelTooLarge) as error:
            self.why_no_model = str(error)
        return first

    def _horizon(self) -> int | None:
        if self.time_limit:
            return self.time_limit
        with closing(self.factory.open()) as env:
            return played_horizon(env, self.task(0))

    def _model_of(self, env: ManagedEnv, max_states: int) -> Model:
        if self.finite_horizon:
            raise NoModel(
                f"The model of {self.name} does not count steps, so it does not hold with finite_horizon. "
                "'rlplug solve --within-limit' gives the optimum."
            )
        if env.render_mode == "human" or self.builder.records_videos:
            raise NoModel(f"{self.name} is to be watched, so its steps must be real.")
        model = exact_model(env.env, self.name, self.masked, max_states)
        if self.mask_source not in (None, "info") or (model.mask is not None) != self.masked:
            raise NoModel(f"The model of {self.name} does not know its masks. Set masks: off.")
        return model

    @cached_property
    def has_vector_form(self) -> bool:
        """Say whether it is a plain id whose `vector_entry_point` has the same spaces. ALE's adds preprocessing."""
        if self.num_envs or self.builder.as_vector() is None:
            return False
        with closing(self.factory.open_vector(1)) as env:
            return (env.observation_space, env.action_space) == (self.observation_space, self.action_space)

    def open_rows(self, n_envs: int) -> list[RowEnv]:
        """Open a vector environment as an agent with `n_envs` trains on it, and return a view of each of its rows.

        The list is empty for a plain environment, and for a single row.
        """
        n = (n_envs if self.builder.takes_num_envs else self.num_envs) if self.num_envs else 1
        if n == 1:
            return []
        managed = self.factory.open_vector(n)
        return [RowEnv(managed, row) for row in range(n)]

    def with_gamma(self, gamma: float) -> "Problem":
        """Return this problem under another discount. The two share their model and their environments."""
        other = copy(self)
        other.gamma = gamma
        for discounted in ("_value_bound", "optimal_value"):
            vars(other).pop(discounted, None)
        return other

    def require_model(self) -> Model:
        if self.model is None:
            raise RlplugError(self.why_no_model)
        return self.model

    @property
    def masked(self) -> bool:
        return self.mask_source is not None

    def task(self, seed: int, steps: int | None = None) -> Task:
        """Return the facts that an agent is given, without any memory."""
        return Task(
            self.observation_space,
            self.action_space,
            gamma=self.gamma,
            time_limit=self.time_limit,
            num_envs=self.num_envs,
            steps=steps or 0,
            seed=seed,
            masks=self._masks,
            mask_source=self.mask_source,
            picks_row=self._picks_row,
            value_bound=self._value_bound,
            n_states=self.model.n_states if self.model else None,
            never_terminates=bool(self.model and not self.model.can_end()),
            lookup=lookup,
        )

    def task_for(self, agent: type[Agent], config: ProblemConfig) -> Task:
        """Return the task for an agent of this class, with the config's memory if the agent learns."""
        task = self.task(config.seed, config.steps)
        if has_goals(self.observation_space):
            task.goal_functions = self._goal_functions
        if not (agent.learns and (config.memory or self.finite_horizon)):
            return task
        if self.finite_horizon and not self.horizon:
            raise RlplugError(
                f"finite_horizon needs a time limit. {self.name} declares none, and truncated no episode in "
                f"{HORIZON_STEPS:,} random steps. Give it one, as in env.max_episode_steps=100."
            )
        return task.with_memory(MemorySettings.of(config.memory, self.horizon, for_table=agent.keeps_table))

    @cached_property
    def _value_bound(self) -> float | None:
        return self.model.value_bound(self.gamma) if self.model else None

    def add_known_masks(self, task: Task) -> None:
        """Give the task the model's mask for every state, including those that training never meets."""
        if self.model and self.model.mask is not None and task.observations.is_finite and not task.memory:
            for state, mask in enumerate(self.model.mask):
                task.known_masks.add(task.key(self.model.observation(state)), mask)

    @cached_property
    def model_fingerprint(self) -> str | None:
        """Return a digest of the exact model, or None if there is none."""
        return self.model.fingerprint() if self.model else None

    @cached_property
    def optimal_value(self) -> float | None:
        try:
            return self.model.solve(self.gamma).start_value if self.model else None
        except NoFiniteValue:
            return None
