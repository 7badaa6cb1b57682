"""An environment that the user has built already, from which untouched copies are still needed."""

import copy
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

import gymnasium
from gymnasium import Wrapper
from gymnasium.utils import EzPickle

from rlplug.config.run import object_name
from rlplug.envs.layers import Env, layers, layers_of
from rlplug.envs.snapshot import Snapshot
from rlplug.processes import INSTALLED

Opened = tuple[Env, Callable[[], None]]
"""An environment, and what to call when its work is done."""


class GivenEnv:
    """Remembers `env` as it was handed over, in a deep copy. One that cannot be copied has to serve itself."""

    def __init__(self, env: Env) -> None:
        self.env, self.__name__ = env, object_name(env)
        self._untouched = faithful_copy(env)

    @property
    def can_be_copied(self) -> bool:
        return self._untouched is not None

    def itself(self) -> Opened:
        """The user's object, which stays open. Adapters that are put between its wrappers are taken out again."""
        links = [(wrapper, wrapper.env) for wrapper in layers_of(self.env, Wrapper)]

        def relink() -> None:
            for wrapper, inner in links:
                wrapper.env = inner

        return self.env, relink

    def untouched(self) -> Opened:
        """A copy if there can be one. It has opened nothing of its own, so it is not closed."""
        return self.itself() if self._untouched is None else (copy.deepcopy(self._untouched), lambda: None)

    def __reduce__(self) -> Any:
        return GivenEnv, (self._untouched or self.env,)


def faithful_copy(env: Env) -> Env | None:
    """A deep copy that shares nothing with `env` and needs no closing, or None if there is none."""
    # EzPickle builds anew from the constructor's arguments, and `__del__` would close what copies share.
    if any(
        isinstance(layer, EzPickle) or hasattr(layer, "__del__") or _connects_late(layer)
        for layer in layers(env)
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
    """Whether a `close` of the user's looks at an attribute that is not set yet, such as a connection to come."""
    code = getattr(type(layer).close, "__code__", None)
    if code is None or type(layer).close.__module__.startswith("gymnasium."):
        return False
    values = (inspect.getattr_static(layer, name, 0) for name in code.co_names)
    return any(value is None or value is False for value in values)


def _may_read_the_original(value: Any) -> bool:
    """A deep copy shares its functions, and those go on reading whatever they closed over."""
    if type(value) is not FunctionType or value.__code__.co_filename.startswith(INSTALLED):
        return False
    read = (value.__globals__.get(name) for name in value.__code__.co_names)
    return bool(value.__closure__) or any(isinstance(item, gymnasium.Env) for item in read)
