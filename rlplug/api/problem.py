"""An environment, and all that is known about it whichever agent runs on it."""

import copy
import hashlib
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

from gymnasium import wrappers

from rlplug.config.run import Component, ProblemConfig
from rlplug.contracts.agent import Agent
from rlplug.contracts.model_env import ModelEnv
from rlplug.contracts.seeding import own_global_generators
from rlplug.contracts.task import Task
from rlplug.envs.builder import Env, EnvBuilder
from rlplug.envs.gym_api import checked_reset
from rlplug.envs.layers import layers
from rlplug.envs.remote import RemoteEnv
from rlplug.errors import RlplugError
from rlplug.mdp.model import Model, ModelTooLarge, NoFiniteValue
from rlplug.registry.catalog import catalog
from rlplug.scoring.evaluation import EPISODE_CAP, FINITE_EPISODE_CAP, Evaluation, Player
from rlplug.scoring.exact import exact_value
from rlplug.spaces.masks import find_mask_source

# Training and scoring build a model unasked, so they give up sooner than `solve` does.
AUTOMATIC_MODEL_STATES = 500_000
_TRANSPARENT = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)


class Problem:
    """Holds one copy of the environment open. Use it in a `with` block, which closes what it built."""

    def __init__(self, env: Component, config: ProblemConfig, **build_options: Any) -> None:
        self.recipe = EnvBuilder(env, config.wrappers)
        self.gamma, self._masks, self._info_keys = config.gamma, config.masks, config.info
        self.env = self.recipe.build(**build_options)
        self._built = [] if self.recipe.instance is not None else [self.env]
        with own_global_generators(0):
            _, info = checked_reset(self.env, seed=0)
        self.mask_source = find_mask_source(self.env, config.masks, info)
        limits = [layer for layer in layers(self.env) if isinstance(layer, wrappers.TimeLimit)]
        self.time_limit: int | None = min((limit._max_episode_steps for limit in limits), default=None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self, keep: int = 0) -> None:
        while len(self._built) > keep:
            self._built.pop().close()

    @property
    def name(self) -> str:
        return self.recipe.name

    @property
    def masked(self) -> bool:
        return self.mask_source is not None

    def another_env(self, purpose: str, *, remote: bool = False) -> Env:
        # With a model, all of its state is plain data, and a copy is surely the same problem.
        if self.model and not remote:
            return copy.deepcopy(self.env)
        if self.recipe.instance is not None:
            raise RlplugError(
                f"{purpose} needs a second copy of the environment, and {self.name} is one instance. "
                "Pass its name, its class or a function that builds it."
            )
        self._built.append(self._remote_env() if remote else self.recipe.build())
        return self._built[-1]

    def _remote_env(self) -> Env:
        from rlplug.envs.shipping import Registrations, dumps

        surroundings, recipe = Registrations([]), dumps(self.recipe)
        return RemoteEnv(lambda: surroundings.unpack(recipe).build(), like=self.env)

    def tell_masks(self, task: Task) -> None:
        """A model knows every state's mask, also of the states that training never meets."""
        if self.model and self.model.mask is not None and task.observations.is_finite:
            for state, mask in enumerate(self.model.mask):
                task.known_masks.add(task.key(self.model.observation(state)), mask)

    def build_model(self, max_states: int) -> Model:
        *around, inner = layers(self.env)
        if changing := [type(layer).__name__ for layer in around if type(layer) not in _TRANSPARENT]:
            raise NoModel(f"{self.name} has no exact model under the wrapper {changing[0]}.")
        model = catalog().plugins.model(inner, max_states)
        if model is None and isinstance(inner, ModelEnv):
            model = inner.exact_model(max_states)
        if model is None:
            raise NoModel(
                f"No plugin has an exact model of {self.name} with these options. "
                "A subclass of rlplug.ModelEnv has one, unless it overrides step or reset."
            )
        if model.mask is None or self.masked:
            return model
        if (model.offsets[1:] == model.offsets[:-1]).any():
            raise NoModel(f"The model of {self.name} leaves out illegal actions, so it needs its masks on.")
        return replace(model, mask=None)

    @cached_property
    def model(self) -> Model | None:
        if self.env.render_mode == "human":  # the user wants to watch real steps
            return None
        try:
            model = self.build_model(AUTOMATIC_MODEL_STATES)
        except (NoModel, ModelTooLarge):
            return None
        # A model knows only the masks in `info`.
        return (
            model if self.mask_source in (None, "info") and (model.mask is not None) == self.masked else None
        )

    @cached_property
    def fingerprint(self) -> str | None:
        """Tells this problem from another, where there is a model."""
        if self.model is None:
            return None
        digest = hashlib.sha256()
        for part in (self.model.start_state, self.model.offsets, self.model.next_state):
            digest.update(part.data)
        for part in (self.model.start_probability, self.model.probability, self.model.reward):
            digest.update(part.astype("f4").data)  # coarse enough to agree between machines
        return digest.hexdigest()[:16]

    @cached_property
    def optimal_value(self) -> float | None:
        if self.model is None:
            return None
        try:
            return self.model.solve(self.gamma).start_value
        except NoFiniteValue:
            return None

    def task(self, seed: int, steps: int | None = None) -> Task:
        return Task(
            self.env.observation_space,
            self.env.action_space,
            gamma=self.gamma,
            steps=steps or 0,
            seed=seed,
            masks=self._masks,
            mask_source=self.mask_source,
            value_bound=self.model.value_bound(self.gamma) if self.model else None,
            n_states=self.model.n_states if self.model else None,
            lookup=lookup,
        )

    def player(self, agent: Agent, env: Env, seed: int, max_steps: int | None = None) -> Player:
        task = self.task(seed)
        usual = FINITE_EPISODE_CAP if task.observations.is_finite else EPISODE_CAP
        return Player(agent, env, task, seed, max_steps or (None if self.time_limit else usual))

    def score(
        self, agent: Agent, env: Env, episodes: int, seed: int, max_steps: int | None = None
    ) -> Evaluation:
        played = self.player(agent, env, seed, max_steps).evaluate(episodes, self._info_keys)
        with own_global_generators(seed):
            value = exact_value(agent, self.model, self.gamma) if self.model else None
        return replace(played, value=value, optimal_value=self.optimal_value)


class NoModel(RlplugError):
    pass


def lookup(kind: str, name: str) -> Any:
    return catalog().find(kind, name).load()
