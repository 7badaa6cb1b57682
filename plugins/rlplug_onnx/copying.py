"""Copies an agent together with its code, so that running the copy changes nothing that the program can see.

A copied function has globals of its own. That is how it can be given another `np.array`, while NumPy stays
as it is for everybody else. Globals and attributes are copied when they are first read, so a replay never is.
"""

import builtins
import copy
import random
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from types import (
    BuiltinMethodType,
    CellType,
    FrameType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from rlplug import Agent

# The code of these packages is shared with the program, and so are their objects.
_SHARED = sys.stdlib_module_names | {"numba", "numpy", "pydantic", "rlplug_onnx", "torch"}
# Of these, functions are copied. Their objects meet shared code, which must still know their classes.
_SHARED_CLASSES = _SHARED | {"gymnasium", "pandas", "rlplug", "sb3_contrib", "scipy", "stable_baselines3"}
_PLAIN_BASES = {"abc", "typing"}
_NOT_COPIED = "__dict__", "__weakref__", "__slots__", "__init_subclass__", "__annotat", "_abc_"
_ATOMS = {type(None), bool, int, float, str, bytes}
_CACHED_FUNCTION = type(lru_cache(int))
_UNREAD = "_attributes_of_original"


class Copier:
    """A callable that copies each object once, unless `replace` gives another to use in its place."""

    def __init__(self, replace: Callable[[Any], Any] = lambda value: value) -> None:
        self._replace = replace
        self._copies: dict[int, tuple[Any, Any]] = {}
        """Each original is held beside its copy, so that no other object gets its id."""
        self._globals: dict[int, _Globals] = {}
        self.builtins = vars(builtins) | {"__import__": self._import}

    def __call__(self, value: Any) -> Any:
        if type(value) in _ATOMS:
            return value
        if id(value) not in self._copies:
            other = self._replace(value)
            self._keep(value, self._copy(value) if other is value else other)
        return self._copies[id(value)][1]

    def _keep(self, original: Any, copied: Any) -> Any:
        """Record a copy before it is filled, since its parts may lead back to it."""
        self._copies[id(original)] = original, copied
        return copied

    def _import(self, *arguments: Any, **options: Any) -> Any:
        return self(builtins.__import__(*arguments, **options))

    def _copy(self, value: Any) -> Any:
        match value:
            case ModuleType() if value is np or not _is_in(value.__name__, _SHARED):
                return _Module(value, self)
            case type() if _is_copied(value):
                return self._class(value)
            case FunctionType() if not _is_in(value.__globals__.get("__name__"), _SHARED):
                return self._function(value)
            case FunctionType() if dispatch := vars(value).get("dispatch"):  # from functools.singledispatch
                return lambda first, *more, **options: self(dispatch(type(first)))(first, *more, **options)
            case _CACHED_FUNCTION():  # its cache must get no symbolic key
                return self(value.__wrapped__)
            case MethodType() if _is_copied(type(value.__self__)):
                return MethodType(self(value.__func__), self(value.__self__))
            case MethodType() | BuiltinMethodType() if not isinstance(value.__self__, ModuleType | None):
                owner = self(value.__self__)
                return value if owner is value.__self__ else getattr(owner, value.__name__)
            case partial():
                return partial(self(value.func), *self(value.args), **self(value.keywords))
            case staticmethod() | classmethod():
                return type(value)(self(value.__func__))
            case property():
                return property(self(value.fget), self(value.fset), self(value.fdel))
            case cached_property():
                cached = copy.copy(value)
                cached.func = self(value.func)
                return cached
        return self._instance(value) if _is_copied(type(value)) else self._data(value)

    def _data(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return value.copy(order="K") if value.flags.writeable else value
        if isinstance(value, set | bytearray | np.random.Generator | np.random.RandomState | random.Random):
            return copy.deepcopy(value)
        if isinstance(value, tuple):
            items = [*map(self, value)]
            is_unchanged = all(item is own for item, own in zip(items, value))
            return value if is_unchanged else tuple.__new__(type(value), items)
        if not isinstance(value, list | deque | dict | SimpleNamespace):
            return value
        copied = self._keep(value, copy.copy(value))
        parts = vars(copied) if isinstance(copied, SimpleNamespace) else copied
        if not _ATOMS.issuperset(map(type, parts.values() if isinstance(parts, dict) else parts)):
            for key, part in [*(parts.items() if isinstance(parts, dict) else enumerate(parts))]:
                parts[key] = self(part)
        return copied

    def globals_of(self, originals: dict[str, Any]) -> dict[str, Any]:
        if id(originals) not in self._globals:
            self._globals[id(originals)] = _Globals(originals, self)
        return self._globals[id(originals)]

    def _function(self, function: FunctionType) -> FunctionType:
        # Functions that shared a variable still do.
        own = function.__closure__ or ()
        new = [cell for cell in own if id(cell) not in self._copies]
        for cell in new:
            self._keep(cell, CellType())
        names = self.globals_of(function.__globals__)
        copied = self._keep(function, FunctionType(function.__code__, names, closure=tuple(map(self, own))))
        for cell in new:
            with suppress(ValueError):  # the variable has no value yet
                self(cell).cell_contents = self(cell.cell_contents)
        copied.__defaults__, copied.__kwdefaults__ = (
            self(function.__defaults__),
            self(function.__kwdefaults__),
        )
        copied.__dict__ = self(function.__dict__)
        return copied

    def _class(self, cls: type) -> type:
        """Copy a class. The copy is no subclass of it, so that `super()` too leads to copied methods."""
        bases = tuple(self(base) for base in cls.__bases__ if base.__module__ not in _PLAIN_BASES)
        if id(cls) in self._copies:  # a base's members led here
            return self(cls)
        copied = self._keep(cls, type(cls.__name__, bases, {}))
        if not hasattr(cls, "__getattr__"):
            copied.__getattr__ = lambda instance, name: self._attribute(instance, name)
        if cls is Agent:  # an agent is copied again for each path, where the general protocol is slow
            copied.__copy__ = _shallow_copy
        for name, member in [*vars(cls).items()]:
            if not name.startswith(_NOT_COPIED) and not isinstance(member, MemberDescriptorType):
                setattr(copied, name, self(member))
        return copied

    def _instance(self, value: Any) -> Any:
        cls = self(type(value))
        if id(value) in self._copies:  # the class's members led here
            return self(value)
        copied = self._keep(value, object.__new__(cls))
        state: Any = object.__getstate__(value) or {}
        attributes = (state[0] or {}) | state[1] if isinstance(state, tuple) else state  # the second is slots
        vars(copied)[_UNREAD] = attributes
        for name in attributes:
            if hasattr(type(value), name) or hasattr(type(value), "__getattr__"):  # ours would not be asked
                self._attribute(copied, name)
        return copied

    def _attribute(self, copied: Any, name: str) -> Any:
        attributes = vars(copied).get(_UNREAD, {})
        if name not in attributes:
            return object.__getattribute__(copied, name)  # for its error
        vars(copied)[name] = self(attributes[name])
        return vars(copied)[name]


class _Globals(dict[str, Any]):
    """A module's globals, as its copied functions see them."""

    def __init__(self, originals: dict[str, Any], copier: Copier) -> None:
        # The interpreter reads these without asking `__missing__`.
        super().__init__({name: originals.get(name) for name in ("__name__", "__package__", "__spec__")})
        self["__builtins__"], self._originals, self._copier = copier.builtins, originals, copier

    def __missing__(self, name: str) -> Any:
        self[name] = self._copier(self._originals[name])
        return self[name]


class _Module:
    """A module as copied code sees it: its attributes are the copied globals."""

    def __init__(self, module: ModuleType, copier: Copier) -> None:
        vars(self).update(_module=module, _copier=copier, _names=copier.globals_of(vars(module)))

    def __getattr__(self, name: str) -> Any:
        return self._names[name] if name in self._names else self._copier(getattr(self._module, name))

    def __setattr__(self, name: str, value: Any) -> None:
        self._names[name] = value


def _shallow_copy(instance: Any) -> Any:
    copied = object.__new__(type(instance))
    vars(copied).update(vars(instance))
    return copied


def runs_copied_code(frame: FrameType) -> bool:
    return isinstance(frame.f_globals, _Globals)


def is_own_class(cls: type) -> bool:
    """Return whether a class is the program's, and not one of a library that is shared."""
    return not _is_in(cls.__module__, _SHARED_CLASSES)


def _is_in(module: Any, packages: frozenset[str]) -> bool:
    return str(module).partition(".")[0] in packages


def _is_copied(cls: type) -> bool:
    """Return whether a class is copied. One that extends a library's, as a torch module does, is shared."""
    bases = [base for base in cls.__mro__[1:-1] if base.__module__ not in _PLAIN_BASES]
    return Agent in cls.__mro__ or all(map(is_own_class, [cls, *bases]))
