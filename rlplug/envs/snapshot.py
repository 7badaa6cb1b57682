"""Takes snapshots of the objects that an environment and its wrappers hold in their attributes."""

import datetime
import io
import pickle
import random
import sys
import zlib
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from pathlib import PurePath
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from rlplug.envs.layers import Env, all_layers, layers

MAX_PARTS = 20_000
"""Once a snapshot has this many parts, the objects that remain are hashed whole."""

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
TEXT = (str, bytes, PurePath)
SCALARS = (type(None), int, float, complex, np.generic, Enum, datetime.date, datetime.timedelta, range, *TEXT)
MAPPINGS = (dict, OrderedDict, defaultdict, Counter)
SEQUENCES = (list, tuple, deque, set, frozenset)
METHODS = (MethodType, BuiltinMethodType)
_CODE = (type, ModuleType, FunctionType, EnvSpec, *METHODS)
_GLOBAL_GENERATORS = (np.random.mtrand._rand, random._inst)

Path = tuple[Any, ...]
"""A layer's name, and then attribute names, keys and indices."""


def is_a(value: Any, kinds: Any) -> bool:
    """Unlike `isinstance`, it asks `value` nothing. A proxy would pass the question on to its simulator."""
    return issubclass(type(value), kinds)


def is_global_generator(value: Any) -> bool:
    return any(value is generator for generator in _GLOBAL_GENERATORS)


def attributes(value: Any) -> dict[str, Any]:
    if hasattr(type(value), "_shows_vector"):  # without the core's own machinery
        return value.__getstate__()
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
    found = {name: getattr(value, name) for name in slots if name[:2] != "__" and hasattr(value, name)}
    return found | getattr(
        value, "__dict__", {}
    )  # in one go, as the environment may be stepping in another thread


def is_plain_object(value: Any) -> bool:
    """Say whether `value` is only its attributes, unlike a DataFrame, a thread or an object written in C."""
    kind = type(value)
    if kind is SimpleNamespace or is_a(value, gymnasium.Env):
        return True
    if is_a(value, (*SCALARS, *GENERATORS, *_CODE, dict, list, tuple, Iterator)) or hasattr(
        kind, "__array__"
    ):
        return False
    if str(kind.__module__).partition(".")[0] in sys.stdlib_module_names:
        return False
    return not isinstance(kind.__new__, BuiltinMethodType) or kind.__new__ is object.__new__


def parts_of(value: Any, most: int = sys.maxsize) -> dict[Any, Any] | None:
    """Return what `value` refers to, by key. None if it is not taken apart."""
    if type(value) in MAPPINGS:
        return dict(value) if len(value) <= most else None
    if type(value) in SEQUENCES or (is_a(value, tuple) and hasattr(type(value), "_fields")):
        return dict(enumerate(value)) if len(value) <= most else None
    if type(value) is np.ndarray:
        return {"base": value.base} if type(value.base) is np.ndarray else None
    if is_a(value, METHODS):
        return {"__self__": value.__self__}
    if is_plain_object(value):
        with suppress(Exception):  # a proxy may answer any question with an error of its own
            return (
                attributes(value) if hasattr(value, "__dict__") or hasattr(type(value), "__slots__") else None
            )
    return None


class _Checksum:
    """A file that keeps only a checksum of what is written to it."""

    digest = 0

    def write(self, content: Any) -> None:
        self.digest = zlib.crc32(pickle.PickleBuffer(content).raw(), self.digest)


class _DataPickler(pickle.Pickler):
    """Leaves out mapped files and other environments."""

    def reducer_override(self, value: Any) -> Any:
        if is_a(value, np.memmap):
            return tuple, ((value.shape, value.offset),)  # reading it all is what the mapping avoids
        return (tuple, ()) if is_a(value, gymnasium.Env) else NotImplemented


def digest_of(value: Any) -> int | None:
    """Return a checksum of what `value` holds, or None if there is no telling."""
    checksum = _Checksum()
    try:
        _DataPickler(checksum, protocol=5).dump(value)
    except Exception:  # whatever an object raises to say that it cannot be pickled
        return None
    return checksum.digest


def name_of(path: Any) -> str:
    return ".".join(map(str, path))


def is_within(name: str, names: Any) -> bool:
    """Say whether `name` is one of `names`, or that of a part of one."""
    return any(f"{name}.".startswith(f"{other}.") for other in names)


@dataclass(slots=True)
class Node:
    """One object, with the first path that led to it, and either its parts or a digest of its content."""

    value: Any
    path: Path
    parts: dict[Any, Any] | None = None
    digest: int | None = None

    @property
    def is_code(self) -> bool:
        """Say whether it is a class, a function or the like, which holds no state of the environment's."""
        return is_a(self.value, _CODE) or is_global_generator(self.value)

    @property
    def is_handle(self) -> bool:
        """Say whether nothing can be told of its content, as of a socket, a file or a simulator written in C."""
        return self.parts is None and self.digest is None and not self.is_code

    @property
    def only_advances(self) -> bool:
        """Say whether it is an iterator, such as a generator function or a file that is being read."""
        value = self.value
        return is_a(value, Iterator) and not (is_a(value, io.IOBase) and (value.closed or value.writable()))


class Snapshot:
    """Notes which object each attribute holds, and hashes their data. It copies none of it.

    A container of more than `most` items is hashed whole, which is far quicker.
    """

    def __init__(self, env: Env, most: int = 64) -> None:
        self.layers = _named_layers(env)
        self.nodes = {
            id(layer): Node(layer, (name,), attributes(layer)) for name, layer in self.layers.items()
        }
        """Every object but the scalars, by its `id`."""
        waiting, room = [*self.nodes.values()], MAX_PARTS
        for holder in waiting:  # the list grows while it is walked, breadth first
            for key, value in (holder.parts or {}).items():
                if is_a(value, SCALARS) or id(value) in self.nodes:
                    continue
                parts = parts_of(value, most) if room > 0 and not _is_numbers(value, most) else None
                node = self.nodes[id(value)] = Node(value, (*holder.path, key), parts)
                if node.parts is not None:
                    room -= len(node.parts)
                    waiting.append(node)
                elif not node.is_code:
                    node.digest = digest_of(value)

    def at(self, path: Any) -> Any:
        """Return what `path` led to. Raises a `LookupError` if it led nowhere."""
        value = self.layers[path[0]]
        for key in path[1:]:
            value = (self.nodes[id(value)].parts or {})[key]
        return value

    def is_handle(self, value: Any) -> bool:
        return id(value) in self.nodes and self.nodes[id(value)].is_handle

    def leaves(self) -> Iterator[tuple[Path, Any]]:
        """Yield the path and the value of each scalar, and of each object that was not taken apart."""
        for node in self.nodes.values():
            if node.parts is None:
                yield node.path, node.value
            for key, value in (node.parts or {}).items():
                if is_a(value, SCALARS):
                    yield (*node.path, key), value

    def digests(self) -> dict[str, Any]:
        """Return a value for each leaf but the generators, by name, which is equal for equal environments."""
        return {
            name_of(path): self.nodes[id(value)].digest if id(value) in self.nodes else _as_compared(value)
            for path, value in self.leaves()
            if not is_a(value, GENERATORS)
        }

    def generators(self) -> list[Any]:
        return [
            node.value for node in self.nodes.values() if is_a(node.value, GENERATORS) and not node.is_code
        ]


def _is_numbers(value: Any, most: int) -> bool:
    """Say whether `value` is a short list or tuple of numbers, or of tuples of those, and so shares nothing."""
    if type(value) not in (list, tuple) or len(value) > most:
        return False
    return all(
        issubclass(type(item), (int, float, np.number, np.bool_))
        or (type(item) is tuple and _is_numbers(item, most))
        for item in value
    )


def differing(first: dict[str, Any], second: dict[str, Any]) -> list[str]:
    """Return the names under which two sets of digests disagree."""
    return sorted({name for name, _ in first.items() ^ second.items()})


def _as_compared(scalar: Any) -> Any:
    """NaN equals itself here."""
    return repr(scalar) if is_a(scalar, float | complex | np.generic) else scalar


def _named_layers(env: Env) -> dict[str, Env]:
    named: dict[str, Env] = {}
    taken: Counter[str] = Counter()
    for layer in reversed(all_layers(env)):
        name = type(layer).__name__
        named[name + "'" * taken[name]] = layer
        taken[name] += 1
    return named


def opaque_layers(snapshot: Snapshot, env: Env) -> list[str]:
    """Name the layers of a vector environment that keep state where it cannot be read, and do not declare it."""
    plain = {*map(id, layers(env))}
    owners = {node.path[0] for node in snapshot.nodes.values() if node.is_handle}
    return [
        name
        for name, layer in snapshot.layers.items()
        if id(layer) not in plain
        and (name in owners or type(layer).__new__ is not object.__new__)
        and not hasattr(type(layer), "load_state_dict")
    ]


def seed_generator(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    else:
        generator.seed(seed)
