"""An environment that the user has built already, from which untouched copies are still needed."""

import copy
from collections.abc import Callable
from typing import Any

from gymnasium import Wrapper
from gymnasium.utils import EzPickle

from rlplug.config.run import object_name
from rlplug.envs.layers import Env, layers, layers_of
from rlplug.envs.state import Rewinder, State

Opened = tuple[Env, Callable[[], None]]
"""An environment, and what to call when its work is done."""


class GivenEnv:
    """Remembers `env` as it was handed over: as a deep copy or, where none can be made, as its plain data."""

    def __init__(self, env: Env) -> None:
        self.env, self.__name__ = env, object_name(env)
        self._untouched = _faithful_copy(env)
        self._start = None if self._untouched else Rewinder(env)
        self.iterators = self._start.iterators() if self._start else []
        """The names of what no copy and no rewinding can set back."""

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
        """A copy, or else the object itself, set back for the while. A copy opened nothing, so it is not closed."""
        if self._untouched is not None:
            return copy.deepcopy(self._untouched), lambda: None
        assert self._start
        now, (env, relink) = Rewinder(self.env), self.itself()
        self._start.rewind()

        def give_back() -> None:
            relink()
            now.rewind()

        return env, give_back

    def __reduce__(self) -> Any:
        return GivenEnv, (self._untouched or self.env,)


def _faithful_copy(env: Env) -> Env | None:
    # EzPickle builds anew from the constructor's arguments, and `__del__` would close what copies share.
    if any(isinstance(layer, EzPickle) or hasattr(layer, "__del__") for layer in layers(env)):
        return None
    try:
        twin = copy.deepcopy(env)
    except Exception:  # whatever an object raises to say that it cannot be copied
        return None
    return twin if State(twin).digests().keys() == State(env).digests().keys() else None
