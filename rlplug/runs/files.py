"""Writes files so that a crash or a full disk leaves either the old content or the new."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from rlplug.errors import RlplugError

LOCK = ".lock"


def write_atomically(path: Path, content: bytes | str) -> None:
    partial = path.with_name(f"{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if partial.exists():
            partial.unlink()
        raise RlplugError(f"Cannot write {path}: {error.strerror}. What was saved before is whole.") from None


def write_json(path: Path, data: Any) -> None:
    write_atomically(path, json.dumps(data, indent=2, ensure_ascii=False) + "\n")


def slug(*names: str) -> str:
    """A part of a file's name, safe on every system."""
    return "_".join(
        re.sub(r"[^\w-]+", "-", name.rpartition("/")[2], flags=re.ASCII).strip("-")[:40] for name in names
    )


def first_free(folder: Path, pattern: str) -> Path:
    """The first path that does not exist, with a number from 1 up in the braces of `pattern`."""
    return next(path for number in count(1) if not (path := folder / pattern.format(number)).exists())


def fresh_folder(*names: str) -> Path:
    """Make a new folder under `runs/`, named for what it will hold."""
    for number in count(1):
        path = Path("runs", f"{slug(*names)}_{number}")
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            continue
        except OSError as error:
            raise RlplugError(f"Cannot make the folder {path}: {error.strerror}.") from None
        break
    return path


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other processes out of `folder`. The system drops the lock if this one is killed."""
    from filelock import FileLock, Timeout

    lock = FileLock(folder / LOCK, timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise RlplugError(f"{folder} is in use by another process. Name another folder.") from None
    except OSError as error:
        raise RlplugError(f"Cannot write to {folder}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()
