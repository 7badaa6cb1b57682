"""Stores the values of an environment's attributes as JSON, and builds them again without running any code.

An encoded value is a JSON scalar, or a list of a tag and its arguments. What the environment held after its first
reset, a new one holds too, so that is stored as its path. All arrays share one buffer, as a file can name only so many.
"""

import random
import sys
from collections import defaultdict, deque
from collections.abc import Callable
from enum import Enum
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from rlplug.config.values import NotData, decode, encode
from rlplug.envs.constants import constants_of
from rlplug.envs.snapshot import (
    GENERATORS,
    MAPPINGS,
    METHODS,
    SCALARS,
    SEQUENCES,
    TEXT,
    Snapshot,
    digest_of,
    is_a,
    is_plain_object,
    parts_of,
)
from rlplug.errors import redacted

MAX_VALUES, MAX_BYTES = 100_000, 16 * 2**20
"""The most that is saved unasked: objects in one attribute, and bytes of arrays in one environment."""
_CONTAINERS = {kind.__name__: kind for kind in (*MAPPINGS, *SEQUENCES, SimpleNamespace)}
_FACTORIES = {kind.__name__: kind for kind in (int, float, list, set, dict)}


class Encoder:
    """Encodes the values of one environment, in the order in which a `Decoder` has to read them."""

    def __init__(self, start: Snapshot, without_nans: bool) -> None:
        self.buffer = bytearray()
        self._start, self._without_nans = start, without_nans
        self._texts = {value: path for path, value in start.leaves() if type(value) in (str, bytes)}
        self._constants: dict[Any, list[Any]] = {}
        """The address of each constant: of text by its value, and of any other by its `id`."""
        for address, value in constants_of(start):
            self._constants.setdefault(value if type(value) is str else id(value), address)
        self._examples = {type(node.value): node.path for node in start.nodes.values()}
        self._seen: dict[int, tuple[int, Any]] = {}
        """The new objects so far, by `id`. Each has a number, by which a second reference to it is stored."""

    def encoded(self, value: Any, *, in_place: bool = False, declared: bool = False) -> Any:
        """With `in_place`, the content of an object of the start. What is `declared` may be text, and any size."""
        size, seen = len(self.buffer), len(self._seen)
        self._is_declared, self._room = declared, sys.maxsize if declared else MAX_VALUES
        try:
            return self._content(value) if in_place else self._value(value)
        except Exception:
            del self.buffer[size:]
            while len(self._seen) > seen:
                self._seen.popitem()
            raise

    def _value(self, value: Any) -> Any:
        if is_a(value, SCALARS):
            return self._scalar(value)
        if id(value) in self._start.nodes and not self._is_declared:
            return ["start", encode([*self._start.nodes[id(value)].path])]
        if id(value) in self._constants and not (self._is_declared or _is_code(value)):
            return ["constant", encoded_key(self._constants[id(value)]), digest_of(value)]
        if id(value) in self._seen:
            return ["again", self._seen[id(value)][0]]
        self._seen[id(value)] = (number := len(self._seen)), value
        return ["new", number, self._content(value)]

    def _scalar(self, value: Any) -> Any:
        if is_a(value, TEXT) and not (self._is_declared or is_a(value, Enum)):
            if value in self._texts:
                return ["start", encode([*self._texts[value]])]
            if value in self._constants:
                return ["constant", encoded_key(self._constants[value]), "text"]
            raise NotData  # new text may be a token, or a folder that is gone by the time of a resume
        if is_a(value, np.generic):
            return ["item", self._array(np.asarray(value))]
        if self._without_nans and value != value:
            raise NotData
        if type(value) is complex:
            return ["complex", value.real, value.imag]
        return value if value is None or type(value) in (bool, int, float) else ["data", encode(value)]

    def _content(self, value: Any) -> Any:
        kind = type(value)
        if kind is np.ndarray:
            return self._view(value) or self._array(value)
        if kind in GENERATORS:
            return ["generator", kind.__name__, encode(generator_state(value))]
        if (
            kind is list and len(value) > 64 and {*map(type, value)} == {float}
        ):  # such as a history of rewards
            return ["floats", self._array(np.array(value))]
        parts = parts_of(value, self._room)
        if parts is None or is_a(value, METHODS) or hasattr(kind, "__del__"):
            raise NotData
        self._room -= len(parts)
        items = [[encoded_key(key), self._value(part)] for key, part in parts.items()]
        if kind is defaultdict and value.default_factory in _FACTORIES.values():
            return ["defaultdict", value.default_factory.__name__, items]
        if kind in _CONTAINERS.values() and kind is not defaultdict:
            return [kind.__name__, value.maxlen if kind is deque else None, items]
        if kind in self._examples:  # a class is never imported by its name, since that would run code
            return ["like", ["start", encode([*self._examples[kind]])], items]
        if id(kind) in self._constants:
            return ["like", ["class", encode(self._constants[id(kind)])], items]
        raise NotData

    def _view(self, array: np.ndarray) -> Any:
        """Encode an array as a view, if it shares the memory of one that is known or small enough to store."""
        base = array.base
        if type(base) is not np.ndarray or not base.flags.forc or base.dtype.hasobject or self._is_declared:
            return None
        if (
            id(base) in self._start.nodes
            or id(base) in self._seen
            or len(self.buffer) + base.nbytes <= MAX_BYTES
        ):
            offset = array.ctypes.data - base.ctypes.data
            return ["view", *_layout(array), self._value(base), offset, list(array.strides)]
        return None

    def _array(self, array: np.ndarray) -> Any:
        is_text = array.dtype.kind in "SU" and not self._is_declared
        is_too_large = len(self.buffer) + array.nbytes > MAX_BYTES and not self._is_declared
        has_nans = self._without_nans and array.dtype.kind in "fc" and np.isnan(array).any()
        if array.dtype.hasobject or is_text or is_too_large or has_nans:
            raise NotData
        offset = len(self.buffer)
        self.buffer += array.tobytes("A")
        return ["array", *_layout(array), offset, "F" if np.isfortran(array) else "C"]


class Decoder:
    """Builds what an `Encoder` stored. `at` gives the object that takes the place of the start's at a path."""

    def __init__(self, start: Snapshot, buffer: np.ndarray, at: Callable[[Any], Any]) -> None:
        self._buffer, self._at = buffer, at
        self._constants = {tuple(address): value for address, value in constants_of(start)}
        self._new: dict[int | None, Any] = {}

    def decoded(self, code: Any, number: int | None = None) -> Any:
        match code:
            case ["new", number, content]:
                self._new[number] = self.decoded(content, number)
                return self._new[number]
            case ["again", number]:
                return self._new[number]
            case ["start", path]:
                return self._at(decode(path))
            case ["constant", address, digest]:
                constant = self._constants[tuple(decode(address))]
                is_same = type(constant) is str if digest == "text" else digest == digest_of(constant)
                if _is_code(constant) or not is_same:
                    raise NotData  # the environment had changed it
                return constant
            case ["data", data]:
                return decode(data)
            case ["complex", real, imaginary]:
                return complex(real, imaginary)
            case ["item", array]:
                return self.decoded(array)[()]
            case ["floats", array]:
                return self.decoded(array).tolist()
            case ["array", descr, shape, offset, order]:
                return np.ndarray(shape, _dtype(descr), self._buffer, offset, order=order).copy(order)
            case ["view", descr, shape, base, offset, strides]:
                return np.ndarray(shape, _dtype(descr), self.decoded(base), offset, strides)
            case ["generator", kind, state]:
                return _generator(kind, decode(state))
            case [tag, argument, items]:
                return self._container(tag, argument, items, number)
        return code

    def _container(self, tag: str, argument: Any, items: list[Any], number: int | None) -> Any:
        match tag, argument:
            case "like", ["class", address]:
                example = self._constants[tuple(decode(address))]
            case _:
                example = self.decoded(argument) if tag == "like" else _CONTAINERS[tag]
        kind: Any = example if isinstance(example, type) else type(example)
        if issubclass(kind, tuple | frozenset):
            values = [self.decoded(part) for _, part in items]
            return kind._make(values) if hasattr(kind, "_fields") else kind(values)
        if kind is defaultdict:
            built: Any = defaultdict(example.default_factory if tag == "like" else _FACTORIES[argument])
        elif tag != "like":
            built = deque(maxlen=argument) if kind is deque else kind()
        elif hasattr(kind, "__del__") or not is_plain_object(built := object.__new__(kind)):
            raise NotData  # the file was not written by `Encoder`
        self._new[number] = built  # its parts may refer back to it
        for key, part in items:
            put(built, decode(key), self.decoded(part))
        return built


def _is_code(value: Any) -> bool:
    """Say whether `value` is code. A run's folder is data, so it never decides which function an attribute holds."""
    return callable(value) or is_a(value, ModuleType)


def holds_objects(code: Any) -> bool:
    """Say whether an encoded value holds an object of one of the user's classes."""
    return type(code) is list and any(
        (type(part) is str and part == "like") or holds_objects(part) for part in code
    )


def encoded_key(key: Any) -> Any:
    """Keys are names, such as those of what is counted, so their text is kept unless it holds a secret."""
    if redacted(text := repr(key)) != text:
        raise NotData
    return encode(key)


def put(holder: Any, key: Any, value: Any) -> None:
    """Set one part of a container or an object. The index after a sequence's last adds to it."""
    if is_a(holder, set):
        holder.add(value)
    elif is_a(holder, list | deque) and key == len(holder):
        holder.append(value)
    elif is_a(holder, list | deque | dict):
        holder[key] = value
    elif not key.startswith("__"):
        object.__setattr__(holder, key, value)


def _layout(array: np.ndarray) -> list[Any]:
    return [encode(np.lib.format.dtype_to_descr(array.dtype)), list(array.shape)]


def _dtype(descr: Any) -> np.dtype:
    dtype = np.lib.format.descr_to_dtype(decode(descr))
    if dtype.hasobject:  # its bytes would be taken for addresses
        raise NotData
    return dtype


def generator_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        sequence = getattr(generator.bit_generator.seed_seq, "state", None)  # from which `spawn` goes on
        return {**generator.bit_generator.state, "sequence": sequence}
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state(legacy=False)


def _generator(kind: str, state: Any) -> Any:
    if kind == "Random":
        (generator := random.Random(0)).setstate(state)
        return generator
    engines: Any = {engine.__name__: engine for engine in np.random.BitGenerator.__subclasses__()}
    sequence = np.random.SeedSequence(**(state.get("sequence") or {"entropy": 0}))
    engine = engines[state["bit_generator"]](sequence)
    if kind == "RandomState":
        (legacy := np.random.RandomState(engine)).set_state(state)
        return legacy
    engine.state = state
    return np.random.Generator(engine)
