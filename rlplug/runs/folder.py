"""A run's folder. Nothing in one is ever overwritten by another run."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from rlplug.errors import RlplugError
from rlplug.runs.checkpoint import read_state, write_state

FORMAT = 1
RECORD, METRICS, CHECKPOINT = "run.json", "metrics.csv", "checkpoint.safetensors"


def fresh_folder(parent: Path, *names: str) -> Path:
    """Make a new folder, named for what it will hold."""
    stem = "_".join(re.sub(r"[^\w.-]+", "-", name.rpartition("/")[2]).strip("-.")[:40] for name in names)
    for number in count(1):
        path = parent / f"{stem}_{number}"
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            continue
        except OSError as error:
            raise RlplugError(f"Cannot make the folder {path}: {error.strerror}.") from None
        break
    return path


@contextmanager
def claimed(path: Path, marker: str, others: Sequence[str] = ()) -> Iterator[None]:
    """Reserve a folder by creating `marker` in it. If the work fails with nothing saved, it is released."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        if any((path / name).exists() for name in others):
            raise FileExistsError
        (path / marker).touch(exist_ok=False)
    except FileExistsError:
        holds = "already holds results, or is in use" if path.is_dir() else "is a file"
        raise RlplugError(f"{path} {holds}. Name another folder.") from None
    except OSError as error:
        raise RlplugError(f"Cannot write to {path}: {error.strerror}.") from None
    try:
        yield
    except BaseException:
        if (path / marker).stat().st_size == 0:
            (path / marker).unlink()
            with suppress(OSError):
                path.rmdir()
        raise


def write_json(path: Path, data: Any) -> None:
    path.write_text(json.dumps(data, indent=2) + "\n", encoding="utf-8")


def write_run(path: Path, record: dict[str, Any], rows: Sequence[Any], columns: Sequence[str], state: Any) -> None:
    """The record goes last, so a folder that has one is whole."""
    write_state(path / CHECKPOINT, state)
    with (path / METRICS).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows(rows)
    write_json(path / RECORD, {"format": FORMAT, **record})


def read_run(path: Path) -> tuple[dict[str, Any], list[dict[str, Any]], dict[str, Any]]:
    """The record, the metrics and the checkpoint's state."""
    if not (path / RECORD).is_file():
        inside = sorted(found.parent for found in path.glob(f"*/{RECORD}"))
        hint = f" Did you mean {inside[0]}?" if inside else ""
        raise RlplugError(f"{path} holds no run: it has no {RECORD}.{hint}")
    try:
        content = (path / RECORD).read_bytes()
        if not content:
            raise RlplugError(f"The run in {path} is still training, or was killed before it was saved.")
        record = json.loads(content)
        if record["format"] > FORMAT:
            raise RlplugError(f"{path} has format {record['format']}, from a newer rlplug. Upgrade rlplug.")
        with (path / METRICS).open(newline="", encoding="utf-8-sig") as file:
            rows = [{k: json.loads(cell or "null") for k, cell in row.items()} for row in csv.DictReader(file)]
    except (OSError, KeyError, TypeError, ValueError, RecursionError, csv.Error) as error:
        raise RlplugError(f"The run in {path} is damaged: {error!r}") from None
    return record, rows, read_state(path / CHECKPOINT)
