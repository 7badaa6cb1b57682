"""Finds package versions and digests of source code, by which a run can tell that its code has changed."""

import ast
import hashlib
import inspect
import platform
import sys
from collections.abc import Iterable
from functools import cache, partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from rlplug.processes import INSTALLED
from rlplug.registry.catalog import catalog

_LIBRARIES = ("gymnasium", "numpy", "numba", "scipy", "torch", "stable-baselines3", "sb3-contrib")


@cache
def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None


@cache
def _providers(module: str) -> list[str]:
    if module.startswith("rlplug") or module == "gymnasium":
        return []  # these are known without a search through every installed package
    from importlib.metadata import packages_distributions

    return packages_distributions().get(module, [])


def versions(targets: Iterable[Any]) -> dict[str, str]:
    """Return the versions of Python, the libraries, the installed plugins, and the packages of `targets`."""
    packages = [*_LIBRARIES]
    for module in filter(None, map(_module_of, targets)):
        if str(getattr(module, "__file__", "")).startswith(INSTALLED):
            packages += _providers(module.__name__.partition(".")[0])
    found = {package: _version(package) for package in packages}
    found |= {plugin.package: plugin.version for plugin in catalog().plugins.loaded.values()}
    return {"python": platform.python_version(), **{name: number for name, number in found.items() if number}}


def _module_of(target: Any) -> Any:
    return sys.modules.get(getattr(target, "__module__", None) or "")


def source_fingerprint(target: Any) -> str | None:
    """Return a hash of the code behind a class or function, or None if that is unknown.

    It is unknown in a notebook, and where a file was edited after it may have been imported.
    """
    while isinstance(target, partial):
        target = target.func
    is_installed = str(getattr(_module_of(target), "__file__", "")).startswith(INSTALLED)
    return (
        _installed_fingerprint(target) if is_installed and isinstance(target, type) else _fingerprint(target)
    )


@cache
def _installed_fingerprint(cls: type) -> str | None:
    """Hash an installed class's package once, since this process goes on running the code that it imported."""
    return _fingerprint(cls)


def _fingerprint(target: Any) -> str | None:
    files: set[Path] = set()
    for part in inspect.getmro(target) if isinstance(target, type) else [target]:
        module = _module_of(part)
        file = getattr(module, "__file__", None)
        if part is target and not (file and Path(file).is_file()):
            return None
        if file and (part is target or not file.startswith(INSTALLED)):
            package = sys.modules.get(module.__name__.partition(".")[0])
            _collect(Path(getattr(package, "__file__", None) or file), files)
    started, imported = _process_start(), catalog().plugins.imported_at
    if any(path.stat().st_mtime > imported.get(str(path), started) for path in files):
        return None
    digests = sorted(_file_digest(path, path.stat().st_mtime_ns) for path in files)
    return hashlib.sha256("".join(digests).encode()).hexdigest()[:16]


@cache
def _process_start() -> float:
    import psutil

    # Linux can report this up to a second early. The registry was surely loaded after the start.
    return min(psutil.Process().create_time() + 1, catalog().plugins.started_at)


def _collect(file: Path, files: set[Path]) -> None:
    """Add a package's every file, or a lone module and the neighbours that it imports."""
    if file in files:
        return
    if file.name == "__init__.py":
        files.update(file.parent.rglob("*.py"))
        return
    files.add(file)
    for name in _imports_of(file, file.stat().st_mtime_ns) if file.suffix == ".py" else ():
        stem, top = file.parent / name.replace(".", "/"), file.parent / name.partition(".")[0]
        for neighbour in (Path(f"{stem}.py"), top / "__init__.py"):
            if neighbour.is_file():
                _collect(neighbour, files)


@cache
def _imports_of(path: Path, modified: int) -> list[str]:
    nodes = [*ast.walk(ast.parse(path.read_bytes()))]
    names = [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
    return names + [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]


@cache
def _file_digest(path: Path, modified: int) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
