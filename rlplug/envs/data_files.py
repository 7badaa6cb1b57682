"""The files that an environment reads, so that a result is never taken for one on other data."""

import ast
import hashlib
import itertools
import os
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

MAX_FILES = 10_000
INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
"""The folders of installed packages, whose content their versions stand for."""
_NO_DATA = (*INSTALLED, "/proc/", "/sys/", "/dev/", "/etc/")
_CODE = (".py", ".pyc", ".so", ".pyd", ".nbi", ".nbc")
_HASHED_BYTES = 256 * 2**20  # a larger file is known by its size and time
_ENVS_PACKAGE = str(Path(__file__).parent)

_watching: list["DataFiles"] = []


class DataFiles:
    """Files that an option or the source names, or that the environment opens. What it writes is no data."""

    def __init__(self) -> None:
        self._found: dict[str, str | None] = {}
        self._written: set[str] = set()
        self._logs: set[str] = set()
        self._set_aside: list[str] = []

    @property
    def has_written(self) -> bool:
        """Whether the environment has written any file."""
        return bool(self._written)

    def digests(self) -> dict[str, str | None]:
        """Each file's or folder's digest from when it was first seen. None never matches."""
        written = {*self._written}
        written |= {str(folder) for path in written for folder in Path(path).parents}
        return {path: digest for path, digest in dict(self._found).items() if path not in written}

    def add_named_in(self, options: Any) -> None:
        if isinstance(options, Mapping | list | tuple):
            for item in options.values() if isinstance(options, Mapping) else options:
                self.add_named_in(item)
        elif isinstance(options, str | os.PathLike):
            self._add(options)

    def add_named_by_source(self, target: Any) -> None:
        """A module may have read its data when it was imported, which was too early to see."""
        file = getattr(sys.modules.get(getattr(target, "__module__", None) or ""), "__file__", None)
        if not file or file.startswith(INSTALLED) or not file.endswith(".py") or not Path(file).is_file():
            return
        for text in _file_names_in(Path(file).read_bytes()):
            for path in (Path(text), Path(file).parent / text):
                if os.path.isfile(path):  # noqa: PTH113  unlike Path's, it takes any text
                    self._add(path)

    def _add(self, given: Any) -> None:
        path = _absolute(given)
        if path in self._found or path.startswith(_NO_DATA) or path.endswith(_CODE):
            return
        if len(self._found) >= MAX_FILES:
            self._found["more files than the limit"] = None
        elif os.path.exists(path) and not Path.cwd().is_relative_to(path):  # noqa: PTH110
            self._found[path] = None  # hashing opens it too
            self._found[path] = digest_of_file(path)

    @contextmanager
    def keeping_logs(self) -> Iterator[None]:
        """Meanwhile, a copy that starts one of training's files anew gets another, which ends in `.evaluation`."""
        self._logs = {*self._written}
        try:
            yield
        finally:
            self._logs = set()
            while self._set_aside:
                path = Path(self._set_aside.pop())
                with suppress(OSError):
                    path.replace(f"{path}.evaluation")
                Path(f"{path}.training").replace(path)

    def _before_writing(self, path: str, truncates: bool) -> None:
        self._written.add(path)
        if truncates and path in self._logs and Path(path).is_file():
            self._logs.remove(path)
            with suppress(OSError):  # Windows moves no file that is open
                Path(path).replace(f"{path}.training")
                self._set_aside.append(path)

    @contextmanager
    def watching(self) -> Iterator[None]:
        _listen()
        _watching.append(self)
        try:
            yield
        finally:
            _watching.remove(self)


def changed_files(digests: Mapping[str, str | None]) -> list[str]:
    """The files that no longer have these digests."""
    return [path for path, digest in digests.items() if digest is None or digest_of_file(path) != digest]


def digest_of_file(path: str) -> str | None:
    try:
        status = Path(path).stat()
        if Path(path).is_dir():
            files = itertools.islice((file for file in Path(path).rglob("*") if file.is_file()), MAX_FILES)
            listing = sorted((str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files)
            return hashlib.sha256(repr(listing).encode()).hexdigest()[:16]
        if status.st_size > _HASHED_BYTES or not Path(path).is_file():
            return f"{status.st_size} bytes at {status.st_mtime_ns}"
        return _content_digest(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except OSError, ValueError:
        return None


@lru_cache(MAX_FILES)
def _content_digest(path: str, *version: int) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@lru_cache(64)
def _file_names_in(source: bytes) -> list[str]:
    try:
        nodes = ast.walk(ast.parse(source))
    except SyntaxError:  # it has been edited since it was imported
        return []
    texts = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    return sorted(text for text in texts if "." in text and "\n" not in text)


def _absolute(path: Any) -> str:
    return os.path.abspath(os.path.expanduser(os.fsdecode(path)))  # noqa: PTH100, PTH111  they never raise


@cache
def _listen() -> None:
    sys.addaudithook(_on_event)  # which cannot be taken away again, hence the list of who is watching


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not _watching or isinstance(arguments[0], int) or not _within_environment():
        return
    path, _, flags = arguments
    for files in [*_watching]:
        if flags & (os.O_WRONLY | os.O_RDWR):
            files._before_writing(_absolute(path), bool(flags & os.O_TRUNC))
        elif os.path.isfile(path):  # noqa: PTH113
            files._add(path)


def _within_environment() -> bool:
    """Whether this package, which makes every call to an environment, is among the callers."""
    frame: Any = sys._getframe(2)
    while frame and not frame.f_code.co_filename.startswith(_ENVS_PACKAGE):
        frame = frame.f_back
    return frame is not None and frame.f_code.co_filename != __file__
