"""Saves what has changed in an environment since its first reset, and makes the same changes to a new one.

A change has the `path` of an attribute or a key, and its encoded `value`. With `in_place`, the object at that path has
itself changed, so that all which refer to it see that.
"""

import copy
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from types import BuiltinMethodType, FunctionType
from typing import Any

import numpy as np
from gymnasium.utils import EzPickle

from rlplug.config.values import decode
from rlplug.envs.encoding import Decoder, Encoder, encoded_key, put
from rlplug.envs.snapshot import (
    GENERATORS,
    MAPPINGS,
    SCALARS,
    Node,
    Path,
    Snapshot,
    digest_of,
    is_a,
    is_plain_object,
    is_within,
    name_of,
    parts_of,
)
from rlplug.errors import redacted
from rlplug.runs.checkpoint import EnvState

MAX_ITEMS = 256
"""Up to this size, a container's unchanged items are not stored, so they may hold anything."""
_DELETED = object()
_DECLARED = "state_dict()"


def save_state(start: Snapshot, failed: bool = False, left_out: Sequence[str] = ()) -> EnvState:
    """Return the changes since `start`, and name those that cannot be stored. `left_out` is skipped.

    If the run has `failed`, what holds a NaN is not stored.
    """
    encoder, changes, unkept = Encoder(start, without_nans=failed), [], []
    for path, value, in_place in _changes(start):
        if is_within(name_of(path), left_out):
            continue
        declared = path[-1] == _DECLARED
        try:  # besides what is no data, a `state_dict` may need a simulator that has just failed
            given = value.state_dict() if declared else value
            code = (
                ["deleted"]
                if value is _DELETED
                else encoder.encoded(given, in_place=in_place, declared=declared)
            )
            changes.append({"path": encoded_key([*path]), "in_place": in_place, "value": code})
        except Exception:
            keys = [
                key if type(key) is int else redacted(key) if type(key) is str else type(key).__name__
                for key in path
            ]
            is_data = hasattr(type(value), "__array__") and not (in_place or failed)
            unkept.append(
                {"path": keys, "needed": not declared, "digest": digest_of(value) if is_data else None}
            )
    return EnvState(changes, np.frombuffer(encoder.buffer, np.uint8), unkept, failed)


def _declares_state(node: Node) -> bool:
    return len(node.path) == 1 and all(
        hasattr(type(node.value), name) for name in ("state_dict", "load_state_dict")
    )


def _unasked(node: Node, parts: dict[Any, Any]) -> dict[Any, Any]:
    """Return the parts that are saved automatically. With a `state_dict`, that is only Gymnasium's generator."""
    return {key: parts[key] for key in parts.keys() & {"_np_random"}} if _declares_state(node) else parts


def _is_set_by_key(value: Any) -> bool:
    return type(value) in MAPPINGS or is_plain_object(value)


def _changes(start: Snapshot) -> Iterator[tuple[Path, Any, bool]]:
    """Yield each change's path and value, and whether it was made in place."""
    waiting = [start.nodes[id(layer)] for layer in start.layers.values()]
    seen = {id(node.value) for node in waiting}
    for node in waiting:  # the list grows while it is walked
        value, before = node.value, node.parts
        if before is None:
            if node.only_advances or (node.digest is not None and digest_of(value) != node.digest):
                yield node.path, value, True
            continue
        now = parts_of(value, len(before) + MAX_ITEMS)
        if _declares_state(node):
            yield (*node.path, _DECLARED), value, False
            before, now = _unasked(node, before), _unasked(node, now or {})
        if (
            now is not None
            and _is_set_by_key(value)
            and (is_plain_object(value) or [*now][: len(before)] == [*before])
        ):
            for key, part in now.items():
                if key not in before or not _same(before[key], part):
                    yield (*node.path, key), part, False
            yield from (((*node.path, key), _DELETED, False) for key in before if key not in now)
        elif now is None or [*now] != [*before] or not all(map(_same, before.values(), now.values())):
            yield node.path, value, True
        for key in map(id, before.values()):
            if key in start.nodes and key not in seen:
                seen.add(key)
                waiting.append(start.nodes[key])


def _same(first: Any, second: Any) -> bool:
    return first is second or (type(first) is type(second) and is_a(first, SCALARS) and bool(first == second))


def restore_state(start: Snapshot, state: EnvState, spared: Sequence[str] = ()) -> list[str]:
    """Make the changes to a new environment, of which `start` was taken. Gives the names of those that failed.

    Any object but the environment and its wrappers may be the user's data, so the changes are made to copies. If the
    environment has played since `start`, its attributes are first set back, but for those in `spared`.
    """
    changes = []
    for change in state.changes:
        with suppress(LookupError):  # the code was edited since, and the change has no place any more
            path = decode(change["path"])
            changes.append((path, start.at(path if change["in_place"] else path[:-1]), change))
    decoder = Decoder(start, state.buffer, lambda path: copies.get(id(value := start.at(path)), value))
    generators = {
        id(target): decoder.decoded(change["value"])
        for _, target, change in changes
        if is_a(target, GENERATORS)
    }
    played = [(name_of(path), start.at(path[:-1]), in_place) for path, _, in_place in _changes(start)]
    changed = [
        *(target for _, target, _ in changes),
        *(holder for _, holder, in_place in played if not in_place),
    ]
    copies, failed = _private_copies(start, changed, generators)
    saved = [*spared, *(name_of(path) for path, _, _ in changes)]
    failed += [name for name, _, in_place in played if in_place and not is_within(name, saved)]

    for node in start.nodes.values():
        if id(node.value) in copies and _is_set_by_key(node.value):
            _set_back(start, node, copies, spared)
    for path, target, change in changes:
        try:
            value = decoder.decoded(change["value"])
            if change["value"] == ["deleted"]:
                _delete(copies[id(target)], path[-1])
            elif path[-1] == _DECLARED:
                target.load_state_dict(value)
            elif change["in_place"]:
                _overwrite(copies[id(target)], value)
            else:
                put(copies[id(target)], path[-1], value)
        except Exception:
            failed.append(name_of(path))
    return sorted(set(failed))


def _set_back(start: Snapshot, node: Node, copies: dict[int, Any], spared: Sequence[str]) -> None:
    """Give the copy of `node` the parts that it had at the start, or their copies."""
    holder, before = copies[id(node.value)], _unasked(node, node.parts or {})
    for key in before | _unasked(node, parts_of(holder) or {}):
        if is_within(name_of((*node.path, key)), spared) or start.is_handle(before.get(key)):
            continue
        if key in before:
            put(holder, key, copies.get(id(before[key]), before[key]))
        else:
            _delete(holder, key)


def _delete(holder: Any, key: Any) -> None:
    if is_a(holder, dict):
        del holder[key]
    else:
        object.__delattr__(holder, key)


def _private_copies(
    start: Snapshot, changed: list[Any], built: dict[int, Any]
) -> tuple[dict[int, Any], list[str]]:
    """Copy the `changed` objects and all that refer to them. A layer stands for itself, and `built` has some ready.

    Gives the copies by their originals' `id`, and the names of what keeps its hold on an original.
    """
    referrers = defaultdict(list)
    for key, node in start.nodes.items():
        for part in (*(node.parts or {}).values(), *_closed_over(node.value)):
            referrers[id(part)].append(key)
    copies: dict[int, Any] = {id(layer): layer for layer in start.layers.values()}
    # A write to a view would reach its base.
    bases = [value.base for value in changed if type(value) is np.ndarray]
    waiting = [*{*map(id, [*changed, *bases])} & start.nodes.keys()]
    stale: set[int] = set()
    stuck: set[int] = set()
    for key in waiting:  # the list grows while it is walked
        if key not in copies and key not in stale:
            is_copied = _can_be_copied(start, start.nodes[key])
            (stale if is_copied else stuck).add(key)
            waiting += referrers[key] if is_copied else []
    # `deepcopy` shares whatever its memo holds.
    memo = {key: node.value for key, node in start.nodes.items() if key not in stale} | built
    for value in (start.nodes[key].value for key in stale):
        memo |= {id(part): part for part in (parts_of(value) or {}).values() if id(part) not in stale}
    for key in stale:
        if type(view := start.nodes[key].value) is np.ndarray and id(base := view.base) in stale:
            offset = view.ctypes.data - base.ctypes.data  # type: ignore[union-attr]
            memo[key] = np.ndarray(view.shape, view.dtype, copy.deepcopy(base, memo), offset, view.strides)
        elif type(method := start.nodes[key].value) is BuiltinMethodType:  # such as `random.Random().random`
            memo[key] = getattr(copy.deepcopy(method.__self__, memo), method.__name__)
    copies |= {key: copy.deepcopy(start.nodes[key].value, memo) for key in stale}
    return copies, [name_of(start.nodes[key].path) for key in stuck]


def _can_be_copied(start: Snapshot, node: Node) -> bool:
    """Say whether an object is safe to copy. Connections, their owners and closures are not."""
    value = node.value
    owns = is_plain_object(value) and any(map(start.is_handle, (node.parts or {}).values()))
    is_opaque = is_a(value, (FunctionType, partial, EzPickle)) or node.is_handle
    return not (owns or is_opaque or hasattr(type(value), "__del__"))


def _closed_over(value: Any) -> list[Any]:
    if is_a(value, partial):
        return [getattr(value.func, "__self__", None), *value.args, *value.keywords.values()]
    with suppress(ValueError):  # an empty cell
        return [cell.cell_contents for cell in value.__closure__ or ()] if is_a(value, FunctionType) else []
    return []


def _overwrite(target: Any, value: Any) -> None:
    """Give a private copy the content of `value`."""
    if is_a(target, np.ndarray):
        np.copyto(target, value, casting="equiv")
    elif not is_a(target, GENERATORS):  # which was built anew
        target.clear()
        for key, part in (parts_of(value) or {}).items():
            put(target, key, part)
