"""Writes files so that a crash or a full disk leaves either the old content or the new."""

import json
import os
import re
import shlex
from collections.abc import Iterable
from itertools import count
from pathlib import Path, PurePath
from typing import Any

from rlplug.errors import RlplugError, short_path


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


def quoted(path: str | PurePath) -> str:
    """Quote a path for a shell command. With forward slashes, a usual one needs no quotes on Windows."""
    return shlex.quote(short_path(path).as_posix())


def command(verb: str, path: Path, plugins: Iterable[str]) -> str:
    """Give a command on a run's folder, for a user to copy."""
    flags = [word for source in plugins for word in ("--plugin", quoted(source))]
    return " ".join(["rlplug", verb, quoted(path), *flags])


def slug(*names: str) -> str:
    """Make a part of a file's name that is safe on every system."""
    return "_".join(
        re.sub(r"[^\w-]+", "-", name.rpartition("/")[2], flags=re.ASCII).strip("-")[:40] for name in names
    )


def first_free(folder: Path, pattern: str) -> Path:
    """Give the first path that does not exist, with a number from 1 up in the braces of `pattern`."""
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
    return path.absolute()
