"""What an environment and its wrappers keep in their attributes, and how that has changed since a moment."""

import contextlib
import copy
import io
import math
import random
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Wrapper

from rlplug.config.values import NotData, decode, encode
from rlplug.envs.attributes import (
    FEW,
    GENERATORS,
    attributes,
    contents,
    digest_of,
    generator_state,
    is_a,
    is_mutable,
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
    """A value as it was: the object itself, and its digest, or its parts' marks, or the path of its first mark."""

    value: Any
    digest: int | None = None
    parts: dict[Any, "_Mark"] | None = None
    alias_of: Path | None = None


class _Change(NamedTuple):
    """The part at `path` now holds `value`, or else the object that was marked at `alias_of`."""

    path: Path
    value: Any = None
    in_place: bool = False
    alias_of: Path | None = None


class State:
    """Marks `env` as it is now. Its data is hashed, and not copied.

    A path always means the object that it led to then, so changes find their place though attributes
    have been bound to other objects since. With `ask_layers`, a layer that has `state_dict` and
    `load_state_dict` speaks for itself.
    """

    def __init__(self, env: Env, *, ask_layers: bool = False) -> None:
        self._layers, self._ask_layers = _named_layers(env), ask_layers
        self._first_paths: dict[int, Path] = {id(layer): (name,) for name, layer in self._layers.items()}
        self._shared: set[int] = set()
        self._roots = {
            name: _Mark(layer, parts=self._marks((name,), self._layer_parts(layer)))
            for name, layer in self._layers.items()
        }

    def _layer_parts(self, layer: Any) -> dict[Any, Any]:
        # Gymnasium makes the environment's generator late, and a wrapper has none of its own.
        generator = {} if isinstance(layer, Wrapper) else {"_np_random": vars(layer).get("_np_random")}
        if self._ask_layers and all(hasattr(type(layer), name) for name in ("state_dict", "load_state_dict")):
            return generator | {_OWN_STATE: _Whole(layer.state_dict())}
        return generator | attributes(layer)

    def _marks(self, path: Path, parts: dict[Any, Any]) -> dict[Any, _Mark]:
        marks = {}
        for key, value in parts.items():
            if is_mutable(value) and self._first_paths.setdefault(id(value), (*path, key)) != (*path, key):
                self._shared.add(id(value))
                marks[key] = _Mark(value, alias_of=self._first_paths[id(value)])
            elif len(path) <= MAX_DEPTH and (inner := parts_of(value)) is not None:
                marks[key] = _Mark(value, parts=self._marks((*path, key), inner))
            else:
                marks[key] = _Mark(value, digest_of(value))
        return marks

    def _mark_at(self, path: Any) -> _Mark | None:
        mark = self._roots.get(path[0])
        for key in path[1:]:
            mark = mark.parts.get(key) if mark and mark.parts else None
        return mark

    def _leaves(self) -> Iterator[tuple[Path, _Mark]]:
        waiting: list[tuple[Path, _Mark]] = [((name,), mark) for name, mark in self._roots.items()]
        for path, mark in waiting:  # the list grows while it is walked
            if mark.parts is not None:
                waiting += [((*path, key), part) for key, part in mark.parts.items()]
            elif mark.alias_of is None:
                yield path, mark

    def digests(self) -> dict[str, int]:
        """A number for each marked value but generators, under its name. Equal copies give equal ones."""
        return {
            name_of(path): mark.digest
            for path, mark in self._leaves()
            if mark.digest is not None and not is_a(mark.value, GENERATORS)
        }

    def portable_names(self) -> set[str]:
        """The names of the values whose digest is the same in any process, as that of a set of words is not."""
        plain = (int, float, str, np.number, np.ndarray)
        return {
            name_of(path)
            for path, mark in self._leaves()
            if is_a(mark.value, plain)
            or (
                type(mark.value) in (list, tuple)
                and all(isinstance(item, int | float) for item in mark.value)
            )
        }

    def generators(self) -> list[Any]:
        return [mark.value for _, mark in self._leaves() if is_a(mark.value, GENERATORS)]

    def iterators(self) -> list[str]:
        """The names of what can only go forward, such as a generator function or a file that is being read."""
        return [name_of(path) for path, mark in self._leaves() if _only_advances(mark.value)]

    def rebound_since(self, earlier: "State") -> list[str]:
        """The names of the attributes that hold another object than they did."""
        return [
            name_of((name, key))
            for name, root in self._roots.items()
            for key, mark in (root.parts or {}).items()
            if (before := earlier._mark_at((name, key))) and before.value is not mark.value
        ]

    def changes(self, *, only_new: bool = False) -> tuple[list[Any], list[str]]:
        """What has changed, as data for `apply`, and the names of what has changed but is no data.

        `only_new` leaves out generators, and whatever had a value other than None.
        """
        changes, unkept = [], []
        for change in self._changed():
            mark = self._mark_at(change.path)
            if only_new and (is_a(change.value, GENERATORS) or (mark and mark.value is not None)):
                continue
            try:
                how = (
                    {"alias_of": encode([*change.alias_of])}
                    if change.alias_of
                    else {"value": _as_data(change.value)}
                )
                changes.append({"path": encode([*change.path]), "in_place": change.in_place, **how})
            except NotData, RecursionError:
                unkept.append(name_of(change.path))
        return changes, unkept

    def _changed(self) -> Iterator[_Change]:
        for name, root in self._roots.items():
            yield from self._changed_parts((name,), root, self._layer_parts(root.value))

    def _changed_parts(self, path: Path, holder: _Mark, parts: dict[Any, Any]) -> Iterator[_Change]:
        for key, value in parts.items():
            here, mark = (*path, key), (holder.parts or {}).get(key)
            is_shared = mark is not None and id(mark.value) in self._shared
            if mark and mark.alias_of is None and (value is mark.value or is_shared):
                yield from self._changed_within(here, mark, mark.value)
            if mark and value is mark.value:
                continue
            if is_mutable(value) and id(value) in self._first_paths:
                self._shared.add(id(value))  # from now on it matters, wherever it was first
                yield _Change(here, alias_of=self._first_paths[id(value)])
            elif mark and not is_shared:
                yield from self._changed_within(here, mark, value)
            else:
                yield _Change(here, value)

    def _changed_within(self, path: Path, mark: _Mark, value: Any) -> Iterator[_Change]:
        """`value` is the marked object, or one that has taken its place."""
        inner = parts_of(value) if mark.parts is not None and type(value) is type(mark.value) else None
        # An object may gain attributes, and a container parts. One that has lost any has changed as a whole.
        keeps_parts = not is_a(value, dict | list) or [*(inner or ())][: len(mark.parts or ())] == [
            *(mark.parts or ())
        ]
        if inner is not None and keeps_parts:
            yield from self._changed_parts(path, mark, inner)
        elif mark.parts is not None or _differs(mark, value):
            yield _Change(path, value, in_place=value is mark.value)

    def apply(self, changes: list[Any]) -> None:
        """Make the same changes to this copy, which is where the other one was when it was marked.

        What has no place here, because the code has been edited since, is passed over.
        """
        for change in changes:
            path = decode(change["path"])
            holder, mark = self._mark_at(path[:-1]), self._mark_at(path)
            if holder is None or holder.parts is None:
                continue
            if "alias_of" in change:
                if target := self._mark_at(decode(change["alias_of"])):
                    put(holder.value, path[-1], target.value)
            elif path[-1] == _OWN_STATE:
                holder.value.load_state_dict(_from_data(change["value"]))
            elif not (change["in_place"] and mark and overwrite(mark.value, _from_data(change["value"]))):
                put(holder.value, path[-1], _from_data(change["value"]))


class Rewinder(State):
    """Keeps a copy of all plain data too, so that it can set `env` back. Attributes in `spared` stay as they are."""

    def __init__(self, env: Env, spared: Collection[str] = ()) -> None:
        super().__init__(env)
        self._spared, self._kept = spared, {}
        for path, mark in self._leaves():
            with contextlib.suppress(NotData, RecursionError):
                self._kept[path] = _as_data(mark.value)

    def rewind(self) -> None:
        for name, root in self._roots.items():
            self._set_back((name,), root)

    def _set_back(self, path: Path, mark: _Mark) -> None:
        """An object of a simulator's, such as a body, may be gone by now. So only data is ever put back."""
        if path in self._kept and digest_of(mark.value) != mark.digest:
            overwrite(mark.value, _from_data(self._kept[path]))
        if mark.parts is None:
            return
        now = contents(mark.value)
        if is_a(mark.value, dict | list) and _is_data(mark) and digest_of(mark.value) is not None:
            mark.value.clear()
            now = {}
        for key, part in mark.parts.items():
            if len(path) == 1 and key in self._spared:
                continue
            if key not in now or now[key] is not part.value:
                if not _is_data(part) or digest_of(now.get(key)) is None:
                    continue
                put(mark.value, key, part.value)
            self._set_back((*path, key), part)


def _is_data(mark: _Mark) -> bool:
    if mark.parts is not None:
        return all(map(_is_data, mark.parts.values()))
    return (digest_of(mark.value) if mark.alias_of else mark.digest) is not None


def name_of(path: Any) -> str:
    return ".".join(map(str, path))


def is_within(name: str, names: Collection[str]) -> bool:
    """Whether `name` is one of `names`, or that of a part of one."""
    return any(f"{name}.".startswith(f"{other}.") for other in names)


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


def _differs(mark: _Mark, value: Any) -> bool:
    digest = digest_of(value)
    if digest is None and mark.digest is None:  # there is no telling what they hold
        return _only_advances(value) or (value is not mark.value and callable(value))
    return digest != mark.digest


def _only_advances(value: Any) -> bool:
    is_log = is_a(value, io.IOBase) and (value.closed or value.writable())
    return is_a(value, Iterator) and not is_log


def _as_data(value: Any) -> list[Any]:
    """The kind of `value`, and its data."""
    if type(value) in GENERATORS:
        return [type(value).__name__, encode(generator_state(value), keep_arrays=True)]
    if type(value) is list and len(value) > FEW and {*map(type, value)} == {float}:
        return ["floats", np.array(value)]  # a history of rewards, say, which is far quicker to store so
    return ["value", encode(value.state if is_a(value, _Whole) else value, keep_arrays=True)]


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
