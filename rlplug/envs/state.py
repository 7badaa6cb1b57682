"""What an environment and its wrappers keep in their attributes, and how that has changed since a moment."""

import contextlib
import copy
import io
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rlplug.config.values import NotData, decode, encode
from rlplug.envs.attributes import (
    FEW,
    GENERATORS,
    attributes,
    digest_of,
    generator_state,
    overwrite,
    parts_of,
    put,
    set_generator_state,
)
from rlplug.envs.layers import Env, layers

MAX_DEPTH = 8
"""Objects within objects are followed this deep."""
_OWN_STATE = "state_dict()"

Path = tuple[Any, ...]
"""A layer's name, and then attribute names, keys and indices."""


class _Whole(NamedTuple):
    """What a layer's own `state_dict` gave. It is never taken apart."""

    state: Any


@dataclass(frozen=True)
class _Mark:
    """A value as it was: the object itself, and either its digest or the marks of its parts."""

    value: Any
    digest: int | None = None
    parts: dict[Any, "_Mark"] | None = None


class State:
    """Marks `env` as it is now. Its data is hashed, and not copied.

    With `ask_layers`, a layer that has `state_dict` and `load_state_dict` speaks for itself.
    """

    def __init__(self, env: Env, *, ask_layers: bool = False) -> None:
        self._layers, self._ask_layers = _named_layers(env), ask_layers
        seen: set[int] = set()
        self._marks = {name: _marks(self._layer_parts(name), seen, 0) for name in self._layers}

    def _layer_parts(self, name: str) -> dict[Any, Any]:
        layer: Any = self._layers[name]
        if self._ask_layers and all(hasattr(type(layer), name) for name in ("state_dict", "load_state_dict")):
            return {"_np_random": vars(layer).get("_np_random"), _OWN_STATE: _Whole(layer.state_dict())}
        return {"_np_random": None} | attributes(layer)

    def _leaves(self) -> Iterator[tuple[Path, _Mark]]:
        waiting = [((name, key), mark) for name, marks in self._marks.items() for key, mark in marks.items()]
        for path, mark in waiting:  # the list grows while it is walked
            if mark.parts is None:
                yield path, mark
            else:
                waiting += [((*path, key), part) for key, part in mark.parts.items()]  # type: ignore[misc]

    def digests(self) -> dict[str, int]:
        """A number for each marked value but generators, under its name. Equal copies give equal ones."""
        return {
            name_of(path): mark.digest
            for path, mark in self._leaves()
            if mark.digest is not None and not isinstance(mark.value, GENERATORS)
        }

    def generators(self) -> list[Any]:
        return [mark.value for _, mark in self._leaves() if isinstance(mark.value, GENERATORS)]

    def iterators(self) -> list[str]:
        """The names of what can only go forward, such as a generator function or a file that is being read."""
        return [name_of(path) for path, mark in self._leaves() if _only_advances(mark.value)]

    def rebound_since(self, earlier: "State") -> list[str]:
        """The names of the attributes that hold another object than they did."""
        return [
            name_of((name, key))
            for name, marks in self._marks.items()
            for key, mark in marks.items()
            if key in earlier._marks[name] and earlier._marks[name][key].value is not mark.value
        ]

    def changes(self) -> tuple[list[Any], list[str]]:
        """What has changed, as data for `apply`, and the names of what has changed but is no data."""
        changes, unkept = [], []
        for path, mark, value in self._changed():
            try:
                in_place = mark is not None and mark.value is value
                changes.append({"path": encode(list(path)), "in_place": in_place, "value": _as_data(value)})
            except (NotData, RecursionError):
                unkept.append(name_of(path))
        return changes, unkept

    def _changed(self) -> Iterator[tuple[Path, _Mark | None, Any]]:
        seen: set[int] = set()
        for name, marks in self._marks.items():
            yield from _changed_parts((name,), marks, self._layer_parts(name), seen)

    def apply(self, changes: list[Any]) -> None:
        """Make the same changes to this copy, which is where the other one was when it was marked."""
        for change in changes:
            name, *keys = decode(change["path"])
            layer: Any = self._layers.get(name)  # None if the wrappers have been edited since
            if layer is not None and keys == [_OWN_STATE]:
                layer.load_state_dict(_from_data(change["value"]))
            elif layer is not None:
                put(layer, keys, _from_data(change["value"]), in_place=change["in_place"])


class Rewinder(State):
    """Keeps a copy of all plain data too, so that it can set `env` back."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._kept = {}
        for path, mark in self._leaves():
            with contextlib.suppress(NotData, RecursionError):
                self._kept[path] = _as_data(mark.value)

    def rewind(self) -> None:
        for path, mark, _ in [*self._changed()]:
            if mark is not None:
                self._set_back(path, mark)

    def _set_back(self, path: Path, mark: _Mark) -> None:
        put(self._layers[path[0]], path[1:], mark.value, in_place=False)
        if path in self._kept:
            overwrite(mark.value, _from_data(self._kept[path]))
        elif mark.parts is not None:
            parts = {key: part.value for key, part in mark.parts.items()}
            overwrite(mark.value, [*parts.values()] if isinstance(mark.value, list) else parts)
            for key, part in mark.parts.items():
                self._set_back((*path, key), part)


def name_of(path: Any) -> str:
    return ".".join(map(str, path))


def has_nan(data: Any) -> bool:
    """Whether one of the `changes` holds a NaN."""
    if isinstance(data, dict | list):
        return any(map(has_nan, data.values() if isinstance(data, dict) else data))
    if isinstance(data, np.ndarray):
        return data.dtype.kind == "f" and bool(np.isnan(data).any())
    return isinstance(data, float) and math.isnan(data)


def _named_layers(env: Env) -> dict[str, Env]:
    named: dict[str, Env] = {}
    for layer in reversed([*layers(env)]):
        name = type(layer).__name__
        while name in named:
            name += "'"
        named[name] = layer
    return named


def _marks(parts: dict[Any, Any], seen: set[int], depth: int) -> dict[Any, _Mark]:
    marks = {}
    for key, value in parts.items():
        if depth < MAX_DEPTH and id(value) not in seen and (inner := parts_of(value)) is not None:
            seen.add(id(value))
            marks[key] = _Mark(value, parts=_marks(inner, seen, depth + 1))
        else:
            marks[key] = _Mark(value, None if id(value) in seen else digest_of(value))
    return marks


def _changed_parts(
    path: Path, marks: dict[Any, _Mark], parts: dict[Any, Any], seen: set[int]
) -> Iterator[tuple[Path, _Mark | None, Any]]:
    for key, value in parts.items():
        mark = marks.get(key)
        if id(value) in seen:
            continue
        if mark is None or mark.parts is None:
            if mark is None or _differs(mark, value):
                yield (*path, key), mark, value
            continue
        inner = parts_of(value) if type(value) is type(mark.value) else None
        # An object may gain attributes. A container with other keys has changed as a whole.
        if inner is None or (isinstance(value, dict | list) and [*inner] != [*mark.parts]):
            yield (*path, key), mark, value
        else:
            seen.add(id(value))
            yield from _changed_parts((*path, key), mark.parts, inner, seen)


def _differs(mark: _Mark, value: Any) -> bool:
    digest = digest_of(value)
    return _only_advances(value) if digest is None and mark.digest is None else digest != mark.digest


def _only_advances(value: Any) -> bool:
    is_log = isinstance(value, io.IOBase) and (value.closed or value.writable())
    return isinstance(value, Iterator) and not is_log


def _as_data(value: Any) -> list[Any]:
    """The kind of `value`, and its data."""
    if type(value) in GENERATORS:
        return [type(value).__name__, encode(generator_state(value), keep_arrays=True)]
    if type(value) is list and len(value) > FEW and {*map(type, value)} == {float}:
        return ["floats", np.array(value)]  # a history of rewards, say, which is far quicker to store so
    return ["value", encode(value.state if isinstance(value, _Whole) else value, keep_arrays=True)]


def _from_data(data: list[Any]) -> Any:
    kind, value = data[0], decode(copy.deepcopy(data[1]))
    if kind in ("value", "floats"):
        return value if kind == "value" else value.tolist()
    generator: Any = random.Random(0) if kind == "Random" else np.random.RandomState(0)
    if kind == "Generator":
        engines: Any = {engine.__name__: engine for engine in np.random.BitGenerator.__subclasses__()}
        generator = np.random.Generator(engines[value["bit_generator"]](0))
    set_generator_state(generator, value)
    return generator
