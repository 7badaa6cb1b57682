"""Takes an environment's attributes apart, hashes them, and writes values back into them."""

import pickle
import random
import sys
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from types import ModuleType, SimpleNamespace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
FEW = 64
"""A dict or list up to this size is taken apart, so that what stays as it is in it need not be stored."""

_NO_STATE = (EnvSpec, type, ModuleType)
_WHOLE = (*GENERATORS, Iterator, Enum, dict, list, tuple)


def is_a(value: Any, kinds: Any) -> bool:
    """Unlike `isinstance`, it asks `value` nothing. A proxy would pass the question on to its simulator."""
    return issubclass(type(value), kinds)


def attributes(value: Any) -> dict[str, Any]:
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
    found = {name: getattr(value, name) for name in slots if name[:2] != "__" and hasattr(value, name)}
    found |= getattr(value, "__dict__", {})  # in one go, as the environment may be stepping in another thread
    return {name: part for name, part in found.items() if not is_a(part, _NO_STATE)}


def keep_attributes_quick(value: Any) -> None:
    """Once an object's `__dict__` has been looked at, Python 3.11 finds its attributes slowly.

    That costs a cheap environment a tenth of its speed. Taking an entry out gives the dict the quick layout.
    """
    if entries := vars(value):
        name, part = entries.popitem()
        entries[name] = part


def parts_of(value: Any) -> dict[Any, Any] | None:
    """The parts of a small container, or of an object whose class is written in Python. Else None."""
    kind = type(value)
    if kind in (dict, list):
        items = contents(value) if len(value) <= FEW else {}
        return items if items and (kind is dict or any(map(is_mutable, items.values()))) else None
    if is_a(value, gymnasium.Space):
        return {"_np_random": getattr(value, "_np_random", None)}
    # A DataFrame or a tensor is not its attributes, and a thread's or a process's are not ours to set.
    if is_a(value, _WHOLE) or hasattr(kind, "__array__"):
        return None
    if (
        kind is SimpleNamespace
        or getattr(kind, "__module__", "sys").partition(".")[0] not in sys.stdlib_module_names
    ):
        with suppress(Exception):  # a proxy, say, may answer any question with an error of its own
            return attributes(value) if hasattr(value, "__dict__") or hasattr(kind, "__slots__") else None
    return None


def is_mutable(value: Any) -> bool:
    """Whether it matters that two attributes hold this very object, and not merely equal ones."""
    return not (
        value is None or is_a(value, int | float | str | bytes | tuple | frozenset | np.generic | Enum)
    )


def contents(holder: Any) -> dict[Any, Any]:
    if isinstance(holder, dict | list):
        return dict(holder) if isinstance(holder, dict) else dict(enumerate(holder))
    return attributes(holder)


class _Digester(pickle.Pickler):
    """Pickles into a checksum. The bytes are never kept."""

    def __init__(self) -> None:
        super().__init__(self, protocol=5)
        self.digest = 0

    def write(self, content: Any) -> None:
        self.digest = zlib.crc32(pickle.PickleBuffer(content).raw(), self.digest)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.memmap):
            return tuple, ((value.shape, value.offset),)  # reading it all is what the mapping avoids
        return (tuple, ()) if isinstance(value, gymnasium.Env) else NotImplemented


def digest_of(value: Any) -> int | None:
    """A checksum of what `value` holds, or None if there is no telling."""
    digester = _Digester()
    try:
        digester.dump(value)
    except Exception:  # whatever an object raises to say that it cannot be pickled
        return None
    return digester.digest


def put(holder: Any, key: Any, value: Any) -> None:
    """Set one part of a container or an object."""
    if isinstance(holder, list):
        holder[key : key + 1] = [value]
    elif isinstance(holder, dict):
        holder[key] = value
    elif isinstance(key, str) and key[:2] != "__":
        object.__setattr__(holder, key, value)


def overwrite(target: Any, value: Any) -> bool:
    """Give `target` the content of `value`, if it is of a kind that can be changed in place."""
    if type(target) is not type(value):
        return False
    if isinstance(target, np.ndarray) and target.shape == value.shape and target.flags.writeable:
        target[...] = value
    elif isinstance(target, list | deque):
        target.clear()
        target.extend(value)
    elif isinstance(target, dict | set):
        target.clear()
        target.update(value)
    elif isinstance(target, GENERATORS):
        set_generator_state(target, generator_state(value))
    else:
        return False
    return True


def generator_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state(legacy=False)


def set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)


def seed_generator(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.Generator):
        set_generator_state(generator, type(generator.bit_generator)(seed).state)
    else:
        generator.seed(seed)
