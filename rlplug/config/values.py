"""Writes Python data as JSON values and reads it back with the same types. Reading runs no code.

A value that JSON has no form for becomes a mapping with a tag, such as {"$tuple": [1, 2]}.
"""

import datetime
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from enum import Enum
from functools import reduce
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from rlplug.config.secrets import Secret
from rlplug.config.text import LeftOut, Text
from rlplug.errors import RlplugError

MAX_LISTED = 100_000
"""An array with more elements than this is not written out as a list."""

_ARRAY_KINDS = "biufUmM"
_FACTORIES = {factory.__name__: factory for factory in (int, float, list, set, dict)}


class NotData(Exception):
    """A value holds an object, which only code could rebuild."""


def encode(value: Any, *, keep_arrays: bool = False) -> Any:
    """Return `value` as JSON values. With `keep_arrays`, numeric arrays stay arrays, and are copied."""

    def each(items: Any) -> list[Any]:
        return [encode(item, keep_arrays=keep_arrays) for item in items]

    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is list:
        return each(value)
    if kind is dict and all(type(key) is str and key not in _READERS for key in value):
        return dict(zip(value, each(value.values())))
    if kind in (dict, OrderedDict, Counter):
        return {f"${kind.__name__}": [*map(each, value.items())]}
    if kind is defaultdict and value.default_factory in _FACTORIES.values():
        return {"$defaultdict": [value.default_factory.__name__, [*map(each, value.items())]]}
    if kind is tuple:
        return {"$tuple": each(value)}
    if kind in (set, frozenset):
        return {f"${kind.__name__}": sorted(each(value), key=repr)}
    if kind is deque:
        return {"$deque": [each(value), value.maxlen]}
    if kind is np.ndarray or issubclass(kind, np.generic):
        return _encode_array(value, keep_arrays)
    return _encode_single(value)


def _encode_array(value: Any, keep_arrays: bool) -> Any:
    if keep_arrays and isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.itemsize <= 8:
        return value.copy()
    if (
        value.dtype.kind not in _ARRAY_KINDS
        or value.dtype.char == "g"
        or (value.size > MAX_LISTED and not keep_arrays)
    ):
        raise NotData
    elements = (value.astype(np.int64) if value.dtype.kind in "mM" else value).ravel().tolist()
    return {
        "$numpy": [str(value.dtype), list(value.shape) if isinstance(value, np.ndarray) else None, elements]
    }


def _encode_single(value: Any) -> Any:
    kind = type(value)
    if kind is Secret:  # it is decoded as this plain mapping, so a decoded config never holds its value
        return value.as_data()
    if kind in (Text, LeftOut):
        return {"$text" if kind is Text else "$object": str(value)}
    if issubclass(kind, PurePath):
        return {"$path": value.as_posix()}
    if kind is bytes:
        return {"$bytes": value.hex()}
    if kind is range:
        return {"$range": [value.start, value.stop, value.step]}
    if kind is datetime.timedelta:
        return {"$timedelta": [value.days, value.seconds, value.microseconds]}
    # A named time zone has rules that its offset does not tell.
    if kind in (datetime.date, datetime.datetime) and isinstance(
        getattr(value, "tzinfo", None), datetime.timezone | None
    ):
        return {f"${kind.__name__}": value.isoformat()}
    if issubclass(kind, Enum) and _member(kind.__module__, kind.__qualname__, value.name) is value:
        return {"$enum": [kind.__module__, kind.__qualname__, value.name]}
    raise NotData


def _member(module: str, qualified_name: str, name: str) -> Any:
    """Look up a member of an Enum whose module is imported already."""
    kind: Any = reduce(
        lambda owner, part: getattr(owner, "__dict__", {}).get(part),
        qualified_name.split("."),
        sys.modules.get(module),
    )
    member = kind.__members__.get(name) if isinstance(kind, type) and issubclass(kind, Enum) else None
    return LeftOut(f"<{qualified_name}>") if member is None else member


def _array(dtype: str, shape: list[int] | None, elements: list[Any]) -> Any:
    if np.dtype(dtype).kind not in _ARRAY_KINDS or np.dtype(dtype).itemsize > 4 * 4096:
        raise ValueError(f"{dtype} is no dtype of data")
    array = np.array(elements, dtype)
    return array[0] if shape is None else array.reshape(shape)


_READERS: dict[str, Callable[[Any], Any]] = {
    **{f"${kind.__name__}": kind for kind in (dict, OrderedDict, tuple, set, frozenset)},
    "$Counter": lambda items: Counter(dict(items)),
    "$defaultdict": lambda parts: defaultdict(_FACTORIES[parts[0]], parts[1]),
    "$deque": lambda parts: deque(*parts),
    "$numpy": lambda parts: _array(*parts),
    "$text": Text,
    "$object": LeftOut,
    "$path": Path,
    "$bytes": bytes.fromhex,
    "$range": lambda parts: range(*parts),
    "$timedelta": lambda parts: datetime.timedelta(*parts),
    "$date": datetime.date.fromisoformat,
    "$datetime": datetime.datetime.fromisoformat,
    "$enum": lambda parts: _member(*parts),
}


def decode(value: Any) -> Any:
    """Undo `encode`. Values without tags come back as they are, in new lists and dicts."""
    if type(value) is list:
        return [*map(decode, value)]
    if type(value) is not dict:
        return value
    if len(value) != 1 or (tag := next(iter(value))) not in _READERS:
        return {key: decode(item) for key, item in value.items()}
    try:
        return _READERS[tag](decode(value[tag]))
    except (TypeError, ValueError, LookupError, OverflowError) as error:
        raise RlplugError(f"Cannot read {value!r:.80}: {error}.") from None
