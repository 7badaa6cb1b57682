"""An environment that the user has built already, from which untouched copies are still needed."""

import copy
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any, ClassVar

import gymnasium
from gymnasium import Wrapper
from gymnasium.utils import EzPickle

from rlplug.config.run import object_name
from rlplug.envs.data_files import INSTALLED
from rlplug.envs.layers import Env, layers, layers_of
from rlplug.envs.state import Rewinder, State

Opened = tuple[Env, Callable[[], None]]
"""An environment, and what to call when its work is done."""


class GivenEnv:
    """Remembers `env` as it was handed over: as a deep copy or, where none can be made, as its plain data."""

    _latest: ClassVar["tuple[GivenEnv, dict[str, int]] | None"] = None
    """The one that was trained on last, and its digests when training let go of it."""

    def __init__(self, env: Env) -> None:
        self.env, self.__name__ = env, object_name(env)
        self._handles = _late_handles(env)
        self._untouched = None if self._handles else _faithful_copy(env)
        self._start = None if self._untouched else Rewinder(env, self._handles)
        self.iterators = self._start.iterators() if self._start else []
        """The names of what no copy and no rewinding can set back."""

    @classmethod
    def of(cls, env: Env) -> "GivenEnv":
        """An instance that comes back just as training left it, to be resumed or scored, has its old beginning."""
        if cls._latest and cls._latest[0].env is env and cls._latest[1] == State(env).digests():
            return cls._latest[0]
        return cls(env)

    @property
    def can_be_copied(self) -> bool:
        return self._untouched is not None

    def itself(self) -> Opened:
        """The user's object, to be trained on."""
        env, relink = self._borrowed()

        def let_go() -> None:
            relink()
            GivenEnv._latest = self, State(env).digests()

        return env, let_go

    def _borrowed(self) -> Opened:
        """The user's object, which stays open. Adapters that are put between its wrappers are taken out again."""
        links = [(wrapper, wrapper.env) for wrapper in layers_of(self.env, Wrapper)]

        def relink() -> None:
            for wrapper, inner in links:
                wrapper.env = inner

        return self.env, relink

    def untouched(self) -> Opened:
        """A copy, or else the object itself, set back for the while. A copy opened nothing, so it is not closed."""
        if self._untouched is not None:
            return copy.deepcopy(self._untouched), lambda: None
        assert self._start
        now, (env, relink) = Rewinder(self.env, self._handles), self._borrowed()
        self._start.rewind()

        def give_back() -> None:
            relink()
            now.rewind()

        return env, give_back

    def __reduce__(self) -> Any:
        return GivenEnv, (self._untouched or self.env,)


def _late_handles(env: Env) -> set[str]:
    """Attributes that are not set yet and that a `close` of the user's looks at, such as a connection to come."""
    handles = set()
    for layer in layers(env):
        code = getattr(type(layer).close, "__code__", None)
        if code and not type(layer).close.__module__.startswith("gymnasium."):
            values = ((name, inspect.getattr_static(layer, name, 0)) for name in code.co_names)
            handles |= {name for name, value in values if value is None or value is False}
    return handles


def _may_read_the_original(value: Any) -> bool:
    """A deep copy shares its functions, and those go on reading whatever they closed over."""
    if not isinstance(value, FunctionType) or value.__code__.co_filename.startswith(INSTALLED):
        return False
    read = (value.__globals__.get(name) for name in value.__code__.co_names)
    return bool(value.__closure__) or any(isinstance(item, gymnasium.Env) for item in read)


def _faithful_copy(env: Env) -> Env | None:
    # EzPickle builds anew from the constructor's arguments, and `__del__` would close what copies share.
    if any(isinstance(layer, EzPickle) or hasattr(layer, "__del__") for layer in layers(env)):
        return None
    copied: dict[int, Any] = {}
    try:
        twin = copy.deepcopy(env, copied)
    except Exception:  # whatever an object raises to say that it cannot be copied
        return None
    originals = copied.get(id(copied), [])  # deepcopy keeps here every container that it has copied
    holders = (
        item.values() if isinstance(item, dict) else item
        for item in originals
        if isinstance(item, dict | list | tuple)
    )
    if any(_may_read_the_original(part) for parts in holders for part in parts):
        return None
    return twin if State(twin).digests().keys() == State(env).digests().keys() else None
