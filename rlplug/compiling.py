"""This module compiles kernels with numba, and keeps them in a cache that never gives stale code.

numba's own cache watches only a kernel's file, though it compiles in the functions and constants of other files.
Kernels that rlplug makes or is given get the cache below instead. All others keep numba's.
"""

import hashlib
import inspect
import os
import pickle
import sys
import uuid
from collections.abc import Iterator
from contextlib import suppress
from enum import EnumType
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache, NullCache
from numba.core.serialize import dumps
from numba.extending import is_jitted

_COMPILED_BY_NUMBA_ITSELF = ("numba", "numpy", "scipy", "math", "llvmlite")
_ADVICE = "RLPLUG_COMPILING_ADVICE"  # empty in a worker that should give no notice


def njit(target: Any = None, /, *, cache: bool = False, **options: Any) -> Any:
    """Compile as numba's `njit` does, but with a cache that notices any change in what the kernel calls or reads.

    `target` is the function, or else a signature or a list of signatures to compile at once.
    """

    def decorate(function: Any, signatures: list[Any]) -> Any:
        kernel = numba.njit(**options)(function)
        if is_jitted(kernel):  # it is not under NUMBA_DISABLE_JIT
            if cache:
                kernel._cache = _KernelCache(kernel)
            for signature in signatures:
                kernel.compile(signature)
            if signatures:
                kernel.disable_compile()
        return kernel

    if isinstance(target, FunctionType):
        return decorate(target, [])
    signatures = [] if target is None else target if isinstance(target, list) else [target]
    return partial(decorate, signatures=signatures)


def keep_fresh(kernel: Any) -> None:
    """Move a plugin's kernel, and the kernels that it calls, from numba's cache to rlplug's."""
    if is_jitted(kernel) and not isinstance(kernel._cache, _KernelCache):
        _move_to_own_cache(_Dependencies(kernel).kernels)


def _move_to_own_cache(kernels: list[Any]) -> None:
    """Give rlplug's cache to those of `kernels` that have numba's. Each comes after those that it calls."""
    foreign = [kernel for kernel in kernels if not isinstance(kernel._cache, _KernelCache)]
    cached = [kernel for kernel in foreign if isinstance(kernel._cache, FunctionCache)]
    for kernel in cached:
        kernel._cache = _KernelCache(kernel)
    # A kernel that has a signature, or that was called already, may have loaded stale code by now.
    if any(kernel.stats.cache_hits for kernel in cached):
        for kernel in foreign:
            kernel.recompile()


class _KernelCache(NullCache):
    """This is one kernel's cache. It has a file for each signature, in the folder that numba would use.

    A file begins with the digest of all that was compiled into it, and is replaced in one step. So a write that
    fails at any point leaves at most an old file, which no longer matches.
    """

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self._storage: Any = None
        with suppress(RuntimeError):  # no folder can be written, as in many containers
            self._storage = CompileResultCacheImpl(kernel.py_func)
            self._source_stamp = self._storage.locator.get_source_stamp()

    @property
    def cache_path(self) -> str | None:
        return self._storage.locator.get_cache_path() if self._storage else None

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        dependencies = _Dependencies(self._kernel)
        if self._storage:
            # Loading imports the modules that the code came from, and one of them may have been renamed since.
            with suppress(OSError, EOFError, pickle.UnpicklingError, ImportError):
                content = self._path(signature, context.codegen()).read_bytes()
                if content.startswith(header := self._header(dependencies)):
                    stored_signature, code = pickle.loads(content.removeprefix(header))
                    if stored_signature == signature:
                        return self._storage.rebuild(context, code)
        _say_that_kernels_compile(can_be_kept=self._storage is not None)
        _move_to_own_cache(dependencies.kernels[:-1])  # their code is about to be compiled into this kernel
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if not (self._storage and self._storage.check_cachable(compiled)):
            return
        content = self._header(_Dependencies(self._kernel)) + dumps(
            (signature, self._storage.reduce(compiled))
        )
        path = self._path(signature, compiled.codegen)
        unfinished = path.with_name(f"{uuid.uuid4().hex}.tmp")
        with suppress(OSError):  # a full disk costs only the time to compile again
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                unfinished.write_bytes(content)
                unfinished.replace(path)
            finally:
                unfinished.unlink(missing_ok=True)

    def _path(self, signature: Any, codegen: Any) -> Path:
        # Kernels that are made of one function, with other options or closures, each get a file.
        closure = _Dependencies(tuple(cell.cell_contents for cell in self._kernel.py_func.__closure__ or ()))
        variant = _digest((signature, codegen.magic_tuple(), _options(self._kernel), closure.description))
        return Path(str(self.cache_path), f"{self._storage.filename_base}.{variant[:16]}.nbc")

    def _header(self, dependencies: "_Dependencies") -> bytes:
        return _digest((numba.__version__, self._source_stamp, dependencies.description)).encode()


class _Dependencies:
    """These are the functions and constants that numba compiles in along with a value."""

    def __init__(self, value: Any) -> None:
        self.kernels: list[Any] = []
        """These are the kernels among them. Each comes after those that it calls."""
        self._seen: set[int] = set()
        self.description = [*self._describe(value)]
        """This describes their code and values in a form that is the same in every process."""

    def _describe(self, value: Any) -> Iterator[Any]:
        if value is None or isinstance(value, int | float | complex | str | bytes):
            yield repr(value)
        elif isinstance(value, tuple):
            for item in value:
                yield from self._describe(item)
        elif isinstance(value, frozenset | EnumType):
            yield sorted(map(repr, value))
        elif hasattr(type(value), "tobytes") and hasattr(value, "dtype"):
            yield str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        elif isinstance(value, CodeType):
            yield value.co_code, value.co_names
            yield from self._describe(value.co_consts)
        elif id(value) not in self._seen:
            self._seen.add(id(value))
            function = _python_function(value)
            if function and (function.__module__ or "").partition(".")[0] not in _COMPILED_BY_NUMBA_ITSELF:
                yield _options(value)
                for part in (function.__code__, function.__defaults__, *_referred_to(function)):
                    yield from self._describe(part)
                if is_jitted(value):
                    self.kernels.append(value)


def _options(kernel: Any) -> list[tuple[str, Any]]:
    options = getattr(kernel, "targetoptions", {})
    return [
        (name, sorted(value) if isinstance(value, set) else str(value)) for name, value in options.items()
    ]


def _digest(description: Any) -> str:
    return hashlib.sha256(repr(description).encode()).hexdigest()


def _python_function(value: Any) -> FunctionType | None:
    """Return the function behind a kernel, an intrinsic or a ufunc, or a plain function itself."""
    value = inspect.getattr_static(value, "_dispatcher", value)
    found = inspect.getattr_static(value, "py_func", None) or inspect.getattr_static(value, "_defn", value)
    return found if isinstance(found, FunctionType) else None


def _referred_to(function: FunctionType) -> Iterator[Any]:
    """Yield the function's closure and globals, and the members of modules that it may name."""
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


@cache  # so that it is said once
def _say_that_kernels_compile(can_be_kept: bool) -> None:
    is_watched = sys.stderr and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    if is_watched and os.environ.get(_ADVICE) != "":
        advice = (
            "Only a first run has to wait for this."
            if can_be_kept
            else "To keep them, set NUMBA_CACHE_DIR to a folder."
        )
        # A worker writes over its parent's progress bar.
        print(f"\rrlplug is compiling its kernels. {advice:46}", file=sys.stderr)
