"""Builds an environment, with its options and wrappers, as often as it is needed."""

import copy
import dataclasses
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.wrappers import NormalizeReward, RecordVideo, TimeLimit
from gymnasium.wrappers import vector as vector_wrappers
from pydantic import Field

from rlplug.config.options import Count, Options
from rlplug.config.run import Component, object_name
from rlplug.config.values import MAX_LISTED
from rlplug.envs.given import GivenEnv, Opened
from rlplug.envs.gym_api import check_is_env, with_usual_resets
from rlplug.envs.layers import Env, all_layers, layers_of, replace_layer, without_time_limits
from rlplug.envs.normalization import guard_normalizers
from rlplug.envs.rewards import RewardTap, VectorRewardTap, lives_wrapper, reward_tap
from rlplug.envs.scenarios import Scenarios, listed_scenarios
from rlplug.envs.signatures import checked_options, checked_reset_options, keyword_parameters, signature
from rlplug.envs.snapshot import GENERATORS, digest_of
from rlplug.envs.vector_api import is_vector
from rlplug.envs.vector_view import VectorView
from rlplug.errors import RlplugError
from rlplug.registry.catalog import catalog
from rlplug.registry.entry import Entry
from rlplug.seeding import global_states, own_global_generators

NUM_ENVS = "num_envs"


def env_spec(entry: Entry) -> EnvSpec:
    """Return the entry as Gymnasium would have registered it, with its class or factory imported."""
    target = entry.load()
    if not isinstance(target, EnvSpec):
        return EnvSpec(entry.name, target, max_episode_steps=entry.offer.max_episode_steps)
    if not isinstance(target.entry_point, str):
        return target
    with _naming_missing_packages(entry.name):
        creator: Any = load_env_creator(target.entry_point)
    return dataclasses.replace(target, entry_point=creator)


@contextmanager
def _naming_missing_packages(name: str) -> Iterator[None]:
    try:
        yield
    except (gymnasium.error.DependencyNotInstalled, ModuleNotFoundError) as error:
        raise RlplugError(f"{name} needs a package that is not installed: {error}") from error


class _Limit(Options):
    """The option that every environment has."""

    max_episode_steps: Count | None = Field(ge=1)


class EnvBuilder:
    """Builds instances of one environment.

    Its `env` and `wrappers` hold full names, and the options that make every instance the same problem.
    """

    def __init__(self, env: Component, wrappers: Sequence[Component]) -> None:
        target, self._spec = env.target, None
        self.masks, self.picks_row = "auto", True
        """The config's settings, which a vector environment needs for the rows that play no episode."""
        self.module: str | None = None
        """This is the module that a name of the form `module:Env-v0` has imported."""
        if isinstance(target, str):
            entry = catalog().find("env", target)
            self.module = target.rpartition(":")[0] or None
            self._spec, self.name, target = env_spec(entry), entry.name, catalog().unambiguous_name(entry)
        else:
            self.name = object_name(target)
            target = _as_plain(target)
            if not isinstance(target, GivenEnv) and (
                isinstance(target, gymnasium.Env) or not callable(target)
            ):
                check_is_env(target, self.name)
                target = GivenEnv(target)
        self.env = Component(target, env.options)
        self.given = target if isinstance(target, GivenEnv) else None
        self.creator: Any = self._spec.entry_point if self._spec else None if self.given else target
        """The class or factory, unless the environment came built."""
        self._vector_creator: Any = None
        if self._spec and self._spec.vector_entry_point and (NUM_ENVS in env.options or not self.creator):
            self.creator = self._vector_creator = self._vector_entry_point()
        self.reward_threshold = self._spec.reward_threshold if self._spec else None
        own = {parameter.name: parameter.default for parameter in keyword_parameters(self.creator)[0]}
        given = {**(self._spec.kwargs if self._spec else {}), **env.options}
        self.takes_num_envs = (
            NUM_ENVS in own and NUM_ENVS not in env.options and not _is_plain_class(self.creator)
        )
        """Whether it builds a vector environment of any size. Unless another is asked for, the size is 1."""
        size = given.get(NUM_ENVS, own.get(NUM_ENVS))
        self.default_num_envs: int = size if type(size) is int else 1
        self._takes_reset_options = "reset_options" in own
        self.takes_env_index = "env_index" in own and "env_index" not in env.options
        self.draws_when_built = False
        """Whether a constructor has drawn from Python's or NumPy's global generator."""
        self.records_videos = False
        self.folder = Path.cwd()
        given_scenarios = None if self._takes_reset_options else env.options.get("reset_options")
        self.scenarios = listed_scenarios(checked_reset_options(given_scenarios, self.name), self.name)
        self.wrappers: list[Component] = []
        self.wrapper_classes: list[Any] = []
        self._wrapper_options: list[dict[str, Any]] = []
        for wrapper in wrappers:
            self._add_wrapper(wrapper)

    def _vector_entry_point(self) -> Any:
        assert self._spec
        with _naming_missing_packages(self.name):
            point = self._spec.vector_entry_point
            return load_env_creator(point) if isinstance(point, str) else point

    def as_vector(self) -> "EnvBuilder | None":
        """Return a builder for the id's `vector_entry_point`, if it has one that takes all the config's settings."""
        spec = self._spec
        if (
            not (spec and spec.vector_entry_point)
            or spec.additional_wrappers
            or self.wrappers
            or self.scenarios
        ):
            return None
        other, options = copy.copy(self), {**spec.kwargs, **self.env.options}
        other.creator = other._vector_creator = self._vector_entry_point()
        other.takes_num_envs = True
        parameters, takes_any = keyword_parameters(other.creator)
        takes_all = takes_any or options.keys() <= {parameter.name for parameter in parameters}
        is_unlimited = options.get("max_episode_steps", 1) is None
        return (
            other
            if takes_all and not (is_unlimited or self.takes_env_index or options.get("render_mode"))
            else None
        )

    def _add_wrapper(self, wrapper: Component) -> None:
        target = wrapper.target
        if isinstance(target, str):
            entry = catalog().find("wrapper", target)
            target, wrapper = entry.load(), Component(catalog().unambiguous_name(entry), wrapper.options)
        options = checked_options(target, wrapper.options, object_name(target), skip=1)
        self.wrappers.append(wrapper)
        self._wrapper_options.append(options)
        self.wrapper_classes.append(target)

    def build(self) -> Env:
        """Build an environment for the user to keep."""
        return self.open({"env_index": 0} if self.takes_env_index else {}, trains_from=0, itself=True)[0]

    def open(
        self, extra: dict[str, Any], *, trains_from: int | None, itself: bool = False, primed: bool = False
    ) -> Opened:
        """Build a new environment, and return it with the function that releases it.

        If the user gave an instance, this is a copy of it, or with `itself` that very object. `extra` holds further
        options, and the other arguments are as for `open_env`.
        """
        had_torch = "torch" in sys.modules
        options = _fresh({**({NUM_ENVS: 1} if self.takes_num_envs else {}), **self.env.options, **extra})
        if not self._takes_reset_options:
            options.pop("reset_options", None)
        # A constructor that draws random numbers builds the same problem each time.
        with own_global_generators(0), _naming_missing_packages(self.name):
            if self.given and options:
                raise RlplugError(f"{self.name} is already built, so it takes no option but reset_options.")
            if self.given:
                env, release = self.given.itself() if itself else self.given.untouched()
            else:
                before = _draws()
                env = self._construct(options)
                release, self.draws_when_built = env.close, _draws() != before
            try:
                env = self._with_videos_for(trains_from, self._wrapped(env))
                if primed:
                    env.reset(seed=0)
            except BaseException:
                release()
                raise
        if not had_torch and "torch" in sys.modules and not self.given:  # too late to have been seeded
            env.close()
            return self.open(extra, trains_from=trains_from, primed=primed)
        return env, release if self.given else env.close

    def _with_videos_for(self, trains_from: int | None, env: Env) -> Env:
        """Remove `RecordVideo` outside training, and give it new file names after a resume.

        It numbers its files from zero, and another program writes them, which a `FileGuard` cannot see.
        """
        for recorder in layers_of(env, RecordVideo):
            self.records_videos = True
            if trains_from is None:
                env = replace_layer(env, recorder, lambda layer: layer.env)
            elif trains_from:
                recorder.name_prefix += f"-from-{trains_from}"
        return env

    def _construct(self, options: dict[str, Any]) -> Env:
        limit = None if self._vector_creator else self._pop_limit(options)
        checked = checked_options(
            self.creator, {**(self._spec.kwargs if self._spec else {}), **options}, self.name
        )
        options = {name: checked[name] for name in options}
        creator = self.creator if _is_plain_class(self.creator) else _checking(self.creator, self.name)
        if self._spec and self._vector_creator:
            env: Any = VectorView(gymnasium.make_vec(self._spec, **options))
        elif self._spec is None:
            env = creator(**options)
            env = env if limit is None else TimeLimit(env, limit)
        else:
            # The monitor checks every step, so Gymnasium's two checking wrappers would only cost time.
            spec = dataclasses.replace(self._spec, entry_point=creator, order_enforce=False)
            env = gymnasium.make(spec, max_episode_steps=limit, disable_env_checker=True, **options)
        pinned = catalog().plugins.pinned_options(env.unwrapped)
        self.env = Component(self.env.target, {**self.env.options, **(pinned or {})})
        return env

    def _pop_limit(self, options: dict[str, Any]) -> int | None:
        """Take out `max_episode_steps` as `gymnasium.make` means it, unless a class has that parameter."""
        name = "max_episode_steps"
        if name not in options or (self._spec is None and name in signature(self.creator).parameters):
            return None
        limit = _Limit.parse({name: options.pop(name)}, self.name).max_episode_steps
        return limit or (-1 if self._spec else None)

    def _wrapped(self, env: Env) -> Env:
        if self.wrapper_classes[:1] == [TimeLimit]:
            env = without_time_limits(env)  # a limit that the config states replaces the registered one
        # Wrappers that a factory adds belong to the problem, but for these two aids to learning.
        for wrapper in [*layers_of(env, NormalizeReward), *filter(None, [lives_wrapper(env)])]:
            wrapper.env = RewardTap(wrapper.env)
        wrappers = [*zip(self.wrapper_classes, self._wrapper_options)]
        if isinstance(view := env.unwrapped, VectorView):
            _tap_normalized_rewards(view)
            while env is view and wrappers and _is_vector_wrapper(wrappers[0][0]):
                target, options = wrappers.pop(0)
                view.show(target(VectorRewardTap(view.vector), **_fresh(options)))
            view.picks_row = self.picks_row
            # A plain wrapper may move or add masks, and the setting is about what it gives.
            view.masks = self.masks if self.masks == "off" or (env is view and not wrappers) else "auto"
        if self.scenarios:
            env = Scenarios(env, self.scenarios)
        for target, options in wrappers:
            if _is_vector_wrapper(target):
                raise RlplugError(
                    f"{object_name(target)} needs a vector environment, with no plain wrapper before it."
                )
            if target is not TimeLimit and not reward_tap(env):
                env = RewardTap(env)
            env = target(env, **_fresh(options))
            check_is_env(env, f"What the wrapper {object_name(target)} gave")
        guard_normalizers(env)
        return with_usual_resets(env)


def _as_plain(given: Any) -> Any:
    return VectorView(given) if is_vector(given) else given


def _is_plain_class(creator: Any) -> bool:
    return (
        isinstance(creator, type)
        and issubclass(creator, gymnasium.Env)
        and not issubclass(creator, VectorEnv)
    )


def _is_vector_wrapper(target: Any) -> bool:
    return isinstance(target, type) and issubclass(target, VectorWrapper)


def _tap_normalized_rewards(view: VectorView) -> None:
    for layer in all_layers(view):
        if isinstance(layer, NormalizeReward):
            layer.env = RewardTap(layer.env)
        elif isinstance(layer, vector_wrappers.NormalizeReward):
            layer.env = VectorRewardTap(layer.env)


def _draws() -> int | None:
    return digest_of([global_states().get(name) for name in ("python", "numpy")])


def _checking(factory: Any, name: str) -> Any:
    def create(**options: Any) -> Env:
        env = _as_plain(factory(**options))
        check_is_env(env, f"What {name} gave")
        return env

    return create


def _fresh(value: Any) -> Any:
    """Copy an option's plain data, since the environment may use it up or change it."""
    if type(value) is dict:
        return {key: _fresh(item) for key, item in value.items()}
    if type(value) is list:
        return [*map(_fresh, value)]
    small_array = type(value) is np.ndarray and value.size <= MAX_LISTED
    return copy.deepcopy(value) if small_array or isinstance(value, (set, *GENERATORS)) else value
