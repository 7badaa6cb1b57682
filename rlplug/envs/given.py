"""Makes untouched copies of an environment that the user has built already."""

import copy
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

import gymnasium
from gymnasium import Wrapper
from gymnasium.utils import EzPickle
from gymnasium.vector import VectorWrapper

from rlplug.config.run import object_name
from rlplug.envs.layers import Env, all_layers
from rlplug.envs.snapshot import Snapshot
from rlplug.processes import INSTALLED

Opened = tuple[Env, Callable[[], None]]
"""An environment, and what to call when its work is done."""


class GivenEnv:
    """Keeps a deep copy of `env` as it was handed over. If it cannot be copied, `env` itself is used throughout."""

    def __init__(self, env: Env) -> None:
        self.env, self.__name__ = env, object_name(env)
        self._untouched = faithful_copy(env)

    @property
    def can_be_copied(self) -> bool:
        return self._untouched is not None

    def itself(self) -> Opened:
        """Return the user's object. Releasing it removes the adapters between its wrappers, and leaves it open."""
        links = [
            (wrapper, wrapper.env)
            for wrapper in all_layers(self.env)
            if isinstance(wrapper, Wrapper | VectorWrapper)
        ]

        def relink() -> None:
            for wrapper, inner in links:
                wrapper.env = inner

        return self.env, relink

    def untouched(self) -> Opened:
        """Return a copy if there can be one. It has opened nothing of its own, so it is not closed."""
        return self.itself() if self._untouched is None else (copy.deepcopy(self._untouched), lambda: None)

    def __reduce__(self) -> Any:
        return GivenEnv, (self._untouched or self.env,)


def faithful_copy(env: Env) -> Env | None:
    """Return a deep copy that shares nothing with `env` and needs no closing, or None if there is none."""
    # EzPickle builds anew from the constructor's arguments, and `__del__` would close what copies share.
    if any(
        isinstance(layer, EzPickle) or hasattr(layer, "__del__") or _connects_late(layer)
        for layer in all_layers(env)
    ):
        return None
    original = Snapshot(env)
    if any(_may_read_the_original(node.value) for node in original.nodes.values()):
        return None
    try:
        twin = copy.deepcopy(env)
    except Exception:  # whatever an object raises to say that it cannot be copied
        return None
    return twin if Snapshot(twin).digests().keys() == original.digests().keys() else None


def _connects_late(layer: Env) -> bool:
    """Say whether the user's `close` reads an attribute that is not set yet, such as a later connection."""
    code = getattr(type(layer).close, "__code__", None)
    if code is None or type(layer).close.__module__.startswith(("gymnasium.", "stable_baselines3.")):
        return False
    values = (inspect.getattr_static(layer, name, 0) for name in code.co_names)
    return any(value is None or value is False for value in values)


def _may_read_the_original(value: Any) -> bool:
    """Say whether `value` is a function that, in a deep copy, could still read the original."""
    if type(value) is not FunctionType or value.__code__.co_filename.startswith(INSTALLED):
        return False
    read = (value.__globals__.get(name) for name in value.__code__.co_names)
    return bool(value.__closure__) or any(isinstance(item, gymnasium.Env) for item in read)
