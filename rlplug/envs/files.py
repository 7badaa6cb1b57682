"""Keeps an environment from erasing the logs and videos that training has written.

A wrapper such as SB3's `Monitor` starts its file anew whenever it is built. Python's audit event for `open` is the
one moment at which that can be seen coming. The hook returns at once in any thread that is not within `FileGuard`.
"""

import os
import sys
import threading
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any


class _Active(threading.local):
    """The guard that this thread is within."""

    guard: "FileGuard | None" = None


_active = _Active()


class FileGuard:
    """Within it, a file that is about to be started anew is first moved aside, to a name that ends in `suffix`."""

    def __init__(self, suffix: str = "training") -> None:
        _listen()
        self._suffix = suffix
        self._written: set[Path] = set()
        self._set_aside: dict[Path, Path] = {}

    @property
    def has_written(self) -> bool:
        return bool(self._written)

    def __enter__(self) -> None:
        self._outer, _active.guard = _active.guard, self

    def __exit__(self, *exception: object) -> None:
        _active.guard = self._outer

    def before_writing(self, path: Path, truncates: bool) -> None:
        if truncates and path not in self._written and path.is_file():
            names = (f"{path}.{self._suffix}{f'-{number}' if number > 1 else ''}" for number in count(1))
            with suppress(OSError):  # Windows moves no file that is open
                self._set_aside[path] = path.replace(next(name for name in names if not Path(name).exists()))
        self._written.add(path)

    def put_back(self) -> None:
        """Give the old files their names again. What was written in their place ends in `.evaluation`."""
        while self._set_aside:
            path, aside = self._set_aside.popitem()
            with suppress(OSError):
                path.replace(f"{path}.evaluation")
            with suppress(OSError):  # the environment may have deleted its folder
                aside.replace(path)


@cache
def _listen() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or _active.guard is None:
        return
    path, _, flags = arguments
    if flags & (os.O_WRONLY | os.O_RDWR) and not isinstance(path, int):
        path = Path(os.fsdecode(path)).resolve()
        if "__pycache__" not in path.parts and not path.is_char_device():
            _active.guard.before_writing(path, bool(flags & os.O_TRUNC))
