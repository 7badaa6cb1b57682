"""Finds the objects that every new environment has too, so that a checkpoint need only refer to them."""

import hashlib
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from rlplug.envs.snapshot import MAPPINGS, SCALARS, Snapshot, digest_of, is_a, is_plain_object, parts_of
from rlplug.processes import INSTALLED

_MAX_ITEMS = 1_000_000


def constants_of(start: Snapshot) -> Iterator[tuple[list[Any], Any]]:
    """Yield the address and the value of each record in a large container, and of what the code defines.

    Among the latter are the levels in a module's list, its classes, and the words in its methods.
    """
    for node in start.nodes.values():
        if node.parts is None and (items := _items(node.value)) and digest_of(node.value) == node.digest:
            yield from (([*node.path, key], item) for key, item in items.items())
    inner = type(next(iter(start.layers.values())))
    classes = {
        kind
        for node in start.nodes.values()
        if is_plain_object(node.value)
        for kind in type(node.value).__mro__
    }
    for kind in classes:
        if kind is not inner and _is_installed(kind):
            continue
        module = getattr(sys.modules.get(kind.__module__), "__dict__", {})
        for name, value in (module | dict(vars(kind))).items():
            yield [kind.__qualname__, name], value
            if not name.startswith("__"):
                yield from (([kind.__qualname__, name, key], item) for key, item in _items(value).items())
            for word in _words(value.__code__) if type(value) is FunctionType else ():
                yield [hashlib.sha256(word.encode(errors="replace")).hexdigest()[:16]], word


def _items(value: Any) -> dict[Any, Any]:
    """Return the items of a list or a mapping, by their place. Numbers are left out."""
    parts = parts_of(value, _MAX_ITEMS) if type(value) in (list, tuple, *MAPPINGS) else None
    return {
        place: item
        for place, item in enumerate((parts or {}).values())
        if type(item) is str or not is_a(item, SCALARS)
    }


def _is_installed(kind: type) -> bool:
    return str(getattr(sys.modules.get(kind.__module__), "__file__", INSTALLED[0])).startswith(INSTALLED)


def _words(code: Any) -> Iterator[str]:
    for constant in code.co_consts if type(code) is CodeType else code:
        if type(constant) is str:
            yield constant
        elif type(constant) in (CodeType, tuple):
            yield from _words(constant)
