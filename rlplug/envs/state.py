"""Saves what has changed in an environment since its first reset, and makes the same changes to a new one.

A change is a mapping with the `path` of an attribute or a key, and its encoded `value`. With `in_place`, the object
at that path has itself changed, so that all which refer to it see that. An encoded value is a JSON scalar, or a
list of a tag and its arguments. The bytes of all arrays are in one buffer, since a file can name only so many.
"""

import random
import sys
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from rlplug.config.values import NotData, decode, encode
from rlplug.envs.snapshot import (
    GENERATORS,
    MAPPINGS,
    METHODS,
    SCALARS,
    SEQUENCES,
    TEXT,
    Node,
    Path,
    Snapshot,
    digest_of,
    is_a,
    is_plain_object,
    is_within,
    layer_parts,
    name_of,
    parts_of,
)
from rlplug.runs.checkpoint import EnvState

MAX_VALUES, MAX_BYTES = 100_000, 16 * 2**20
"""The most that is saved unasked: objects in one attribute, and bytes of arrays in one environment."""
MAX_ITEMS = 256
"""Up to this size, a container's unchanged items are not stored, so they may hold anything."""
_OWN_STATE = "state_dict()"
_CONTAINERS = {kind.__name__: kind for kind in (*MAPPINGS, *SEQUENCES)}
_FACTORIES = {kind.__name__: kind for kind in (int, float, list, set, dict)}


def has_own_state(layer: Any) -> bool:
    return all(hasattr(type(layer), name) for name in ("state_dict", "load_state_dict"))


class _IsText(NotData):
    """Text may be a token, or a folder that is gone by the time of a resume."""


def save_state(start: Snapshot, without_nans: bool = False, left_out: Sequence[str] = ()) -> EnvState:
    """What has changed since `start`. What cannot be stored is named, but for the attributes in `left_out`."""
    encoder, changes, unkept = _Encoder(start, without_nans), [], []
    for path, value, in_place in _changes(start):
        if is_within(name_of(path), left_out):
            continue
        try:
            changes.append(
                {"path": encode([*path]), "in_place": in_place, "value": encoder.of_change(path, value)}
            )
        except (
            Exception
        ) as error:  # besides what is no data, a `state_dict` may need a simulator that has failed
            needed = not isinstance(error, _IsText) and path[-1] != _OWN_STATE
            unkept.append({"path": encode([*map(_storable_key, path)]), "needed": needed})
    return EnvState(changes, np.frombuffer(encoder.buffer, np.uint8), unkept)


def _storable_key(key: Any) -> Any:
    return key if type(key) in (str, int) else f"<{type(key).__name__}>"


def _changes(start: Snapshot) -> Iterator[tuple[Path, Any, bool]]:
    """Each change's path and value, and whether it was made in place."""
    declared = [layer for layer in start.layers.values() if has_own_state(layer)]
    waiting, seen = (
        [start.nodes[id(layer)] for layer in start.layers.values()],
        {*map(id, start.layers.values())},
    )
    for node in waiting:  # the list grows while it is walked
        value, before = node.value, node.parts
        if before is None:
            if not node.is_code and (node.only_advances or _digest_differs(node)):
                yield node.path, value, True
            continue
        now = layer_parts(value) if len(node.path) == 1 else parts_of(value, len(before) + MAX_ITEMS)
        if any(value is layer for layer in declared):
            yield (*node.path, _OWN_STATE), value, False
            before, now = (
                {key: parts[key] for key in parts.keys() & {"_np_random"}} for parts in (before, now or {})
            )
        if now is not None and (
            is_plain_object(value) or (type(value) in MAPPINGS and [*now][: len(before)] == [*before])
        ):
            yield from (
                ((*node.path, key), part, False)
                for key, part in now.items()
                if key not in before or not _same(before[key], part)
            )
        elif now is None or [*now] != [*before] or not all(map(_same, before.values(), now.values())):
            yield node.path, value, True
        for part in before.values():
            if id(part) in start.nodes and id(part) not in seen:
                seen.add(id(part))
                waiting.append(start.nodes[id(part)])


def _digest_differs(node: Node) -> bool:
    return node.digest is not None and digest_of(node.value) != node.digest


def _same(first: Any, second: Any) -> bool:
    return first is second or (type(first) is type(second) and is_a(first, SCALARS) and bool(first == second))


class _Encoder:
    """Encodes values. What the environment held at the start, a new one holds too, so that is only referred to."""

    def __init__(self, start: Snapshot, without_nans: bool) -> None:
        self.buffer = bytearray()
        self._start, self._without_nans = start, without_nans
        self._texts = {value: path for path, value in start.leaves() if type(value) in (str, bytes)}
        self._examples = {type(node.value): node.path for node in start.nodes.values()}
        self._numbers: dict[int, tuple[int, Any]] = {}
        """The new objects so far, by `id`. Each has a number, by which a second reference to it is stored."""

    def of_change(self, path: Path, value: Any) -> Any:
        size, numbers = len(self.buffer), dict(self._numbers)
        self._is_declared, self._room = path[-1] == _OWN_STATE, MAX_VALUES
        try:
            if self._is_declared:
                return self._encoded(value.state_dict())
            in_place = id(value) in self._start.nodes and self._start.nodes[id(value)].path == path
            return self._content(value) if in_place else self._encoded(value)
        except BaseException:
            del self.buffer[size:]
            self._numbers = numbers
            raise

    def _encoded(self, value: Any) -> Any:
        if is_a(value, SCALARS):
            return self._scalar(value)
        if id(value) in self._start.nodes and not self._is_declared:
            return ["start", encode([*self._start.nodes[id(value)].path])]
        if id(value) in self._numbers:
            return ["again", self._numbers[id(value)][0]]
        self._numbers[id(value)] = (number := len(self._numbers)), value
        return ["new", number, self._content(value)]

    def _scalar(self, value: Any) -> Any:
        if is_a(value, TEXT) and not (self._is_declared or hasattr(type(value), "__members__")):
            if value in self._texts:
                return ["start", encode([*self._texts[value]])]
            raise _IsText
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
            return self._array(value)
        if kind in GENERATORS:
            return ["generator", kind.__name__, encode(_generator_state(value))]
        if kind is list and len(value) > 64 and {*map(type, value)} == {float}:
            return [
                "floats",
                self._array(np.array(value)),
            ]  # a history of rewards, say, which is far quicker so
        parts = parts_of(value, sys.maxsize if self._is_declared else self._room)
        if parts is None or is_a(value, METHODS):
            raise NotData
        self._room -= len(parts)
        # Keys are names, such as those of what is counted, so their text is kept.
        items = [[encode(key), self._encoded(part)] for key, part in parts.items()]
        if kind is defaultdict and value.default_factory in _FACTORIES.values():
            return ["defaultdict", value.default_factory.__name__, items]
        if kind in _CONTAINERS.values() and kind is not defaultdict:
            return [kind.__name__, value.maxlen if kind is deque else None, items]
        if kind in self._examples and not self._is_declared and not hasattr(kind, "__del__"):
            return ["like", encode([*self._examples[kind]]), items]
        raise NotData

    def _array(self, array: np.ndarray) -> Any:
        if array.dtype.hasobject or (array.dtype.kind in "SUT" and not self._is_declared):
            raise NotData
        layout = [encode(np.lib.format.dtype_to_descr(array.dtype)), list(array.shape)]
        base = array.base
        if type(base) is np.ndarray and base.flags.forc and not self._is_declared:
            with suppress(NotData):  # else the view's own numbers will do
                offset = array.ctypes.data - base.ctypes.data
                if (
                    id(base) in self._start.nodes
                    or id(base) in self._numbers
                    or base.nbytes <= self._bytes_left
                ):
                    return ["view", *layout, self._encoded(base), offset, list(array.strides)]
        if array.nbytes > self._bytes_left and not self._is_declared:
            raise NotData
        if self._without_nans and array.dtype.kind in "fc" and np.isnan(array).any():
            raise NotData
        order: Any = "F" if np.isfortran(array) else "C"
        offset = len(self.buffer)
        self.buffer += array.tobytes(order)
        return ["array", *layout, offset, order]

    @property
    def _bytes_left(self) -> int:
        return MAX_BYTES - len(self.buffer)


def restore_state(start: Snapshot, state: EnvState, spared: Sequence[str] = ()) -> list[str]:
    """Make the changes to a new environment, of which `start` was taken. Gives the names of those that failed.

    Only the attributes of the environment and its wrappers are set. Any other object may be the user's data, so one
    that has changed is replaced by a new one, and so is each that refers to it. If the environment has played since
    `start`, its attributes are set back, but for those in `spared`.
    """
    return _Restorer(start, state, spared).restore()


class _Restorer:
    """Builds the objects that take the place of changed ones."""

    def __init__(self, start: Snapshot, state: EnvState, spared: Sequence[str]) -> None:
        self._start, self._buffer, self._spared = start, state.buffer, spared
        self._failed: list[str] = []
        self._contents: dict[int, Any] = {}
        """For an object that has changed as a whole, by its `id`: its encoded content."""
        self._assigned: dict[int, dict[Any, Any]] = defaultdict(dict)
        """For an object of which parts were set: those parts, encoded."""
        self._built: dict[Any, Any] = {}
        self._definitions: dict[int, Any] = {}
        for change in state.changes:
            path = decode(change["path"])
            self._note_definitions(change["value"])
            with suppress(LookupError):  # the code was edited since, and the change has no place any more
                if change["in_place"]:
                    self._contents[id(start.at(path))] = change["value"]
                else:
                    self._assigned[id(start.at(path[:-1]))][path[-1]] = change["value"]
        self._stale = self._with_referrers({*self._contents, *self._assigned} & start.nodes.keys())

    def _note_definitions(self, code: Any) -> None:
        """Objects are built in another order than they were encoded in."""
        if type(code) is list:
            if code and type(code[0]) is str and code[0] == "new" and len(code) == 3:
                self._definitions[code[1]] = code[2]
            for part in code:
                self._note_definitions(part)

    def _with_referrers(self, changed: set[int]) -> set[int]:
        referrers = defaultdict(list)
        for key, node in self._start.nodes.items():
            for part in (node.parts or {}).values():
                referrers[id(part)].append(key)
        waiting, stale = [*changed], set()
        for key in waiting:  # the list grows while it is walked
            if key not in stale and len(self._start.nodes[key].path) > 1:
                stale.add(key)
                waiting += referrers[key]
        return stale

    def restore(self) -> list[str]:
        played = [(path, value) for path, value, in_place in _changes(self._start) if in_place]
        self._failed += [
            name_of(path)
            for path, value in played
            if id(value) not in self._contents
            and self._is_still_used(path)
            and not is_within(name_of(path), self._spared)
        ]
        for layer in self._start.layers.values():
            node = self._start.nodes[id(layer)]
            parts = self._new_parts(node)
            for key in ({"_np_random"} & parts.keys()) if has_own_state(layer) else parts:
                object.__setattr__(layer, key, parts[key])
            try:
                if _OWN_STATE in parts:
                    layer.load_state_dict(parts[_OWN_STATE])  # type: ignore[attr-defined]
            except Exception:
                self._failed.append(name_of((*node.path, _OWN_STATE)))
        for node in self._start.nodes.values():
            if any(id(part) in self._stale for part in _closed_over(node.value)):
                self._failed.append(name_of(node.path))
        return sorted(set(self._failed))

    def _is_still_used(self, path: Path) -> bool:
        """Whether no saved change puts something else in the way to `path`."""
        holders = (id(self._start.at(path[:length])) for length in range(1, len(path)))
        return not any(
            holder in self._contents or key in self._assigned.get(holder, ())
            for holder, key in zip(holders, path[1:])
        )

    def _new_parts(self, node: Node) -> dict[Any, Any]:
        """The parts of `node`, with their changes. A part whose change fails stays as it is."""
        parts = dict(node.parts or {})
        if is_plain_object(node.value) or type(node.value) in MAPPINGS:
            for key, now in (parts_of(node.value) or {}).items():
                if self._is_handle(parts.get(key)) or is_within(name_of((*node.path, key)), self._spared):
                    parts[key] = now
        assigned = self._assigned.get(id(node.value), {})
        for key in parts | assigned:
            try:
                parts[key] = self._decoded(assigned[key]) if key in assigned else self._current(parts[key])
            except Exception:
                self._failed.append(name_of((*node.path, key)))
        return parts

    def _is_handle(self, value: Any) -> bool:
        return id(value) in self._start.nodes and self._start.nodes[id(value)].is_handle

    def _current(self, old: Any) -> Any:
        """What takes the place of `old`, which the environment held at the start."""
        key = id(old)
        if key not in self._stale:
            return old
        if key in self._built:
            return self._built[key]
        if key in self._contents:
            return self._from_content(key, self._contents[key])
        node = self._start.nodes[key]
        has_handles = is_plain_object(old) and any(map(self._is_handle, (node.parts or {}).values()))
        if has_handles or hasattr(type(old), "__del__"):
            raise NotData  # it owns something, which cannot have two owners
        return self._filled(key, old, partial(self._new_parts, node))

    def _decoded(self, code: Any) -> Any:
        match code:
            case ["start", path]:
                return self._current(self._start.at(decode(path)))
            case ["again", number] | ["new", number, _]:
                key = ("new", number)
                return (
                    self._built[key]
                    if key in self._built
                    else self._from_content(key, self._definitions[number])
                )
            case ["item", array]:
                return self._from_content(None, array)[()]
            case ["complex", real, imaginary]:
                return complex(real, imaginary)
            case ["data", data]:
                return decode(data)
            case list():
                return self._from_content(None, code)
        return code

    def _from_content(self, key: Any, content: Any) -> Any:
        match content:
            case ["array", descr, shape, offset, order]:
                dtype = _dtype(descr)
                built: Any = np.ndarray(shape, dtype, self._buffer, offset, order=order).copy(order)
            case ["view", descr, shape, base, offset, strides]:
                built = np.ndarray(shape, _dtype(descr), self._decoded(base), offset, strides)
            case ["floats", array]:
                built = self._decoded(array).tolist()
            case ["generator", kind, state]:
                built = _generator(kind, decode(state))
            case ["data", data]:
                built = decode(data)
            case [tag, argument, items]:
                if tag == "like":
                    example = self._start.at(decode(argument))
                elif tag == "defaultdict":
                    example = defaultdict(_FACTORIES[argument])
                else:
                    example = deque(maxlen=argument) if tag == "deque" else _CONTAINERS[tag]()
                return self._filled(
                    key, example, lambda: {decode(name): self._decoded(part) for name, part in items}
                )
        self._built[key] = built
        return built

    def _filled(self, key: Any, example: Any, get_parts: Any) -> Any:
        """A new object like `example`. It is known under `key` before it has its parts, which may refer back to it."""
        kind: Any = type(example)
        if is_a(example, tuple | frozenset):
            values = get_parts().values()
            built = kind._make(values) if hasattr(kind, "_fields") else kind(values)
        elif kind is np.ndarray:
            offset = example.ctypes.data - example.base.ctypes.data
            built = np.ndarray(example.shape, example.dtype, get_parts()["base"], offset, example.strides)
        elif is_a(example, METHODS):
            owner = get_parts()["__self__"]
            built = (
                MethodType(example.__func__, owner)
                if kind is MethodType
                else getattr(owner, example.__name__)
            )
        else:
            built = self._built[key] = _empty_like(example)
            try:
                _fill(built, get_parts())
            except Exception:
                del self._built[key]
                raise
        return self._built.setdefault(key, built) if key is not None else built


def _empty_like(example: Any) -> Any:
    kind = type(example)
    if kind is deque:
        return deque(maxlen=example.maxlen)
    if kind is defaultdict:
        return defaultdict(example.default_factory)
    return kind() if kind in (*_CONTAINERS.values(), SimpleNamespace) else object.__new__(kind)


def _fill(holder: Any, parts: dict[Any, Any]) -> None:
    if is_a(holder, list | deque):
        holder.extend(parts.values())
    elif is_a(holder, set):
        holder.update(parts.values())
    elif is_a(holder, dict):
        for key, part in parts.items():
            holder[key] = part
    else:
        for name, part in parts.items():
            object.__setattr__(holder, name, part)


def _closed_over(value: Any) -> list[Any]:
    """What a function goes on reading, whatever attributes are set."""
    if is_a(value, partial):
        return [getattr(value.func, "__self__", None), *value.args, *value.keywords.values()]
    with suppress(ValueError):  # an empty cell
        return [cell.cell_contents for cell in value.__closure__ or ()] if is_a(value, FunctionType) else []
    return []


def _dtype(descr: Any) -> np.dtype:
    dtype = np.lib.format.descr_to_dtype(decode(descr))
    if dtype.hasobject:  # its bytes would be taken for addresses
        raise NotData
    return dtype


def _generator_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        sequence = getattr(generator.bit_generator.seed_seq, "state", None)  # from which `spawn` goes on
        return {**generator.bit_generator.state, "sequence": sequence}
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state(legacy=False)


def _generator(kind: str, state: Any) -> Any:
    if kind == "Random":
        (generator := random.Random(0)).setstate(state)
        return generator
    engines: Any = {engine.__name__: engine for engine in np.random.BitGenerator.__subclasses__()}
    engine = engines[state["bit_generator"]](
        np.random.SeedSequence(**(state.get("sequence") or {"entropy": 0}))
    )
    if kind == "RandomState":
        (legacy := np.random.RandomState(engine)).set_state(state)
        return legacy
    engine.state = state
    return np.random.Generator(engine)
