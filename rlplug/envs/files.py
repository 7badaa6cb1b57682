"""Keeps an environment from erasing the logs and videos that training has written.

A wrapper such as SB3's `Monitor` starts its file anew whenever it is built. Python's audit events are the
one place where that can be seen coming. The hook returns at once in any thread that is not within `FileGuard`.
"""

import os
import shutil
import sys
import threading
import time
from collections.abc import Callable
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
    """Within it, a file or folder that is about to be erased is first kept under a name that ends in `suffix`."""

    def __init__(self, suffix: str = "training") -> None:
        _listen()
        self._suffix, self._since = suffix, time.time()
        self.keeps_removed = True
        """False within episodes, where an environment may well use files up."""
        self._written: set[Path] = set()
        self._set_aside: dict[Path, Path] = {}

    @property
    def has_written(self) -> bool:
        return bool(self._written)

    def __enter__(self) -> None:
        self._outer, _active.guard = _active.guard, self

    def __exit__(self, *exception: object) -> None:
        _active.guard = self._outer

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return `function` within this guard. A `with` statement would cost a quick step a tenth of its time."""

        def guarded(*arguments: Any) -> Any:
            _active.guard = self
            try:
                return function(*arguments)
            finally:
                _active.guard = None

        return guarded

    def before_writing(self, path: Path, *, truncates: bool = False, removes: bool = False) -> None:
        removes &= self.keeps_removed
        is_new = path in self._written or any(folder in self._set_aside for folder in path.parents)
        self._written.add(path)
        if is_new or not (truncates or removes):
            return
        names = (Path(f"{path}.{self._suffix}{f'-{number}' if number > 1 else ''}") for number in count(1))
        aside = next(name for name in names if not name.exists())
        _active.guard = None  # these calls raise audit events too
        with suppress(OSError):  # it is not there, or Windows holds it open
            if truncates and path.is_file():
                self._set_aside[path] = path.replace(aside)
            elif (
                removes and path.stat().st_mtime < self._since
            ):  # so not a simulator's output for this environment
                shutil.copytree(path, aside, copy_function=os.link) if path.is_dir() else aside.hardlink_to(
                    path
                )
                self._set_aside[path] = aside
        _active.guard = self

    def put_back(self) -> None:
        """Give the old files their names again. What was written in their place ends in `.evaluation`."""
        while self._set_aside:
            path, aside = self._set_aside.popitem()
            with suppress(OSError):
                if path.is_dir():
                    shutil.rmtree(f"{path}.evaluation", ignore_errors=True)
                path.replace(f"{path}.evaluation")
            with suppress(OSError):  # the environment may have deleted the folder around it
                aside.replace(path)


@cache
def _listen() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if (guard := _active.guard) is None:
        return
    match event, arguments:
        case "open", (name, _, flags) if flags & (os.O_WRONLY | os.O_RDWR) and not isinstance(name, int):
            how = {"truncates": bool(flags & os.O_TRUNC)}
        case ("os.remove", (name, -1)) | ("shutil.rmtree", (name, None)) | ("os.rename", (_, name, _, -1)):
            how = {"removes": True}
        case "os.mkdir", (name, _, -1) if not Path(os.fsdecode(name)).exists():
            how = {}
        case _:
            return
    path = Path(os.fsdecode(name)).resolve()
    if "__pycache__" not in path.parts and not path.is_char_device():
        guard.before_writing(path, **how)
