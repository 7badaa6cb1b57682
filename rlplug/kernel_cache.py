"""Makes numba's cache notice a change in anything that a kernel calls or reads.

numba watches only the kernel's own file, though it compiles in the functions and constants of other files.
"""

import hashlib
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

_COMPILED_BY_NUMBA_ITSELF = ("numba", "numpy", "scipy", "math", "llvmlite")


def watch_dependencies() -> None:
    """Add the dependencies' digest to the key of every cached kernel, whichever package it is in."""
    import numba
    from numba.core.caching import Cache

    own_key = Cache._index_key

    def index_key(cache: Any, *arguments: Any) -> Any:
        described = [numba.__version__, *_described(cache._py_func, set())]
        return *own_key(cache, *arguments), hashlib.sha256(repr(described).encode()).hexdigest()

    Cache._index_key = index_key


def _described(value: Any, seen: set[int]) -> Iterator[Any]:
    """Whatever of `value` ends up in compiled code, in a form that is the same in every process."""
    if value is None or isinstance(value, int | float | complex | str | bytes):
        yield repr(value)
    elif isinstance(value, tuple):
        for item in value:
            yield from _described(item, seen)
    elif isinstance(value, frozenset):
        yield sorted(map(repr, value))
    elif hasattr(type(value), "tobytes") and hasattr(value, "dtype"):
        yield str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names
        yield from _described(value.co_consts, seen)
    elif id(value) not in seen:
        seen.add(id(value))
        function = _python_function(value)
        if function and (function.__module__ or "").partition(".")[0] not in _COMPILED_BY_NUMBA_ITSELF:
            options = getattr(value, "targetoptions", {})
            yield [
                (key, sorted(item) if isinstance(item, set) else str(item)) for key, item in options.items()
            ]
            for part in (function.__code__, function.__defaults__, *_referred_to(function)):
                yield from _described(part, seen)


def _python_function(value: Any) -> FunctionType | None:
    """The function behind a kernel, an intrinsic or a ufunc, or a plain function itself."""
    value = inspect.getattr_static(value, "_dispatcher", value)
    found = inspect.getattr_static(value, "py_func", None) or inspect.getattr_static(value, "_defn", value)
    return found if isinstance(found, FunctionType) else None


def _referred_to(function: FunctionType) -> Iterator[Any]:
    """The function's closure and globals, and the members of modules that it may name."""
    yield from (cell.cell_contents for cell in function.__closure__ or ())
    names = sorted(_names_in(function.__code__))
    spaces, modules = [function.__globals__], set()
    for space in spaces:  # the list grows while it is walked
        for value in (space[name] for name in names if name in space):
            if not isinstance(value, ModuleType):
                yield value
            elif value not in modules and value.__name__.partition(".")[0] not in _COMPILED_BY_NUMBA_ITSELF:
                modules.add(value)
                spaces.append(vars(value))


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)
