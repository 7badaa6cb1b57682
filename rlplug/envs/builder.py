"""Builds an environment, with its options and wrappers, as often as it is needed."""

import dataclasses
import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator
from pydantic import Field

from rlplug.config.options import Count, Options
from rlplug.config.run import Component
from rlplug.contracts.seeding import own_global_generators
from rlplug.envs.gym_api import OLD_API
from rlplug.envs.rewards import RewardTap, reward_tap
from rlplug.envs.signatures import checked_options
from rlplug.errors import RlplugError
from rlplug.registry.catalog import catalog
from rlplug.registry.entry import Entry

Env = gymnasium.Env[Any, Any]


def object_name(target: Any) -> str:
    spec = getattr(target, "spec", None) if isinstance(target, gymnasium.Env) else None
    return (
        spec.id if spec else getattr(target, "__name__", type(getattr(target, "unwrapped", target)).__name__)
    )


def env_spec(entry: Entry) -> EnvSpec:
    """The entry as Gymnasium would have registered it, with its class or factory imported."""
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


class EnvBuilder:
    """`env` and `wrappers` hold full names, and whatever options make every copy the same problem."""

    def __init__(self, env: Component, wrappers: Sequence[Component]) -> None:
        self._spec: EnvSpec | None = None
        self.instance = env.target if isinstance(env.target, gymnasium.Env) else None
        self.module: str | None = None
        if isinstance(env.target, str):
            entry = catalog().find("env", env.target)
            self.module = env.target.rpartition(":")[0] or None
            self._spec, self.name = env_spec(entry), entry.name
            env = Component(catalog().unambiguous_name(entry), env.options)
        else:
            self.name = object_name(env.target)
            if self.instance is None and not callable(env.target):
                raise RlplugError(f"{self.name} is not a gymnasium.Env. {OLD_API}")
            if self.instance is not None and env.options:
                raise RlplugError(f"{self.name} is already built, so it takes no options.")
        self.env = env
        self.creator = self._spec.entry_point if self._spec else env.target
        self.reward_threshold = self._spec.reward_threshold if self._spec else None
        self.wrappers: list[Component] = []
        self.wrapper_classes: list[Any] = []
        for wrapper in wrappers:
            self._add_wrapper(wrapper)

    def _add_wrapper(self, wrapper: Component) -> None:
        target = wrapper.target
        if isinstance(target, str):
            entry = catalog().find("wrapper", target)
            target, wrapper = entry.load(), Component(catalog().unambiguous_name(entry), wrapper.options)
        if target in (gymnasium.wrappers.NormalizeObservation, gymnasium.wrappers.NormalizeReward):
            raise RlplugError(
                f"{target.__name__} keeps statistics that cannot be saved with the agent. "
                "Use the agent's option normalize instead."
            )
        options = checked_options(target, wrapper.options, object_name(target), skip=1)
        self.wrappers.append(Component(wrapper.target, options))
        self.wrapper_classes.append(target)

    def build(self, **extra: Any) -> Env:
        # A constructor that draws from a global generator builds the same problem each time.
        with own_global_generators(0), _naming_missing_packages(self.name):
            env = (
                self.instance if self.instance is not None else self._construct({**self.env.options, **extra})
            )
            if self.instance is None:
                pinned = catalog().plugins.pinned_options(env.unwrapped)
                self.env = Component(self.env.target, {**self.env.options, **(pinned or {})})
            for wrapper, target in zip(self.wrappers, self.wrapper_classes):
                if target is gymnasium.wrappers.TimeLimit and type(env) is target:
                    env = env.env  # a limit that the config states replaces the registered one
                elif target is not gymnasium.wrappers.TimeLimit and not reward_tap(env):
                    env = RewardTap(env)
                env = target(env, **wrapper.options)
        return env

    def _construct(self, options: dict[str, Any]) -> Env:
        limit = self._pop_limit(options)
        if self._spec is None:
            env = self.env.target(**checked_options(self.env.target, options, self.name))
            if not isinstance(env, gymnasium.Env):
                raise RlplugError(f"{self.name} gave a {type(env).__name__}, not a gymnasium.Env. {OLD_API}")
            return env if limit is None else gymnasium.wrappers.TimeLimit(env, limit)
        checked = checked_options(self._spec.entry_point, {**self._spec.kwargs, **options}, self.name)
        options = {name: checked[name] for name in options}
        # The recorder checks every step, so Gymnasium's two checking wrappers would only cost time.
        spec = dataclasses.replace(self._spec, order_enforce=False)
        return gymnasium.make(spec, max_episode_steps=limit, disable_env_checker=True, **options)

    def _pop_limit(self, options: dict[str, Any]) -> int | None:
        """`max_episode_steps` as `gymnasium.make` means it, unless a class takes that option itself."""
        name = "max_episode_steps"
        if name not in options or (
            self._spec is None and name in inspect.signature(self.env.target).parameters
        ):
            return None
        limit = _Limit.parse({name: options.pop(name)}, self.name).max_episode_steps
        return limit or (-1 if self._spec else None)


class _Limit(Options):
    max_episode_steps: Count | None = Field(ge=1)
