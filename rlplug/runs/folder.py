"""A run's folder. docs/runs.md gives its format."""

import csv
import io
import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rlplug.errors import RlplugError, suggest
from rlplug.runs.checkpoint import FORMAT, SUFFIX, check_format, pieces_of, read_state, write_state
from rlplug.runs.files import LOCK, locked, write_atomically, write_json

RECORD, METRICS, CHECKPOINTS = "run.json", "metrics.csv", "checkpoints"
COMPARISON = "comparison.json"
_RECORD_KEYS = {"config": dict, "summary": dict, "python_objects": list, "imports": list, "resumes": list}


def runs_within(path: Path) -> list[Path]:
    """The runs in a folder of runs, or in a comparison's folder."""
    return sorted(found.parent for found in [*path.glob(f"*/{RECORD}"), *path.glob(f"runs/*/{RECORD}")])


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._checkpoints = path / CHECKPOINTS

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder for a new run. If that fails before its first checkpoint, it is free again."""
        abandoned = False
        try:
            with locked(self.path):
                if any((self.path / name).exists() for name in (RECORD, METRICS, CHECKPOINTS, COMPARISON)):
                    raise RlplugError(
                        f"{self.path} already holds results. Name another folder, or resume that run."
                    )
                try:
                    yield
                except Exception:
                    if abandoned := not any(self._checkpoints.glob(f"*{SUFFIX}")):
                        self._clear()
                    raise
        finally:
            if abandoned:  # only now, since Windows keeps the lock's file while it is held
                with suppress(OSError):
                    self.path.rmdir()

    def _clear(self) -> None:
        shutil.rmtree(self._checkpoints, ignore_errors=True)
        with suppress(OSError):
            (self.path / RECORD).unlink(missing_ok=True)
            (self.path / LOCK).unlink(missing_ok=True)

    def write_record(self, record: dict[str, Any]) -> None:
        write_json(self.path / RECORD, {**record, "format": FORMAT})

    def read_record(self) -> dict[str, Any]:
        path = self.path / RECORD
        if not path.is_file():
            inside = runs_within(self.path)
            hint = f" Did you mean {inside[0]}?" if inside else ""
            if (self.path / COMPARISON).exists():
                hint = f" It holds a comparison, which compare opens.{hint}"
            raise RlplugError(f"{self.path} holds no run: it has no {RECORD}.{hint}")
        try:
            record = json.loads(path.read_bytes())
            check_format(record["format"], self.path)
            for key, kind in _RECORD_KEYS.items():
                if not isinstance(record[key], kind):
                    raise TypeError(f"{key} is no {kind.__name__}")
        except (OSError, KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
            raise RlplugError(f"{path} is damaged: {error!r}") from None
        return record

    def write_metrics(self, rows: Sequence[Any], columns: Sequence[str]) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(text, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        write_atomically(self.path / METRICS, text.getvalue())

    def steps_saved(self) -> list[Path]:
        return sorted(self._checkpoints.glob(f"step-*{SUFFIX}"))

    def write_last(self, step: int, state: dict[str, Any]) -> None:
        """Write a checkpoint to resume from, and keep only the one before it."""
        write_state(self._checkpoints / f"step-{step:013}{SUFFIX}", state, resumable=True)
        saved = self.steps_saved()
        for path in saved[:-2]:
            path.unlink()
        if pieces := list(self._checkpoints.glob("pieces/*")):
            needed = set().union(*map(pieces_of, saved[-2:]))
            for path in pieces:
                if path.stem not in needed:
                    path.unlink()

    def write_policy(self, name: str, state: dict[str, Any]) -> None:
        write_state(self._checkpoints / (name + SUFFIX), state, resumable=False)

    def read_checkpoint(self, name: str = "last", *, resumable: bool = False) -> dict[str, Any]:
        saved = self.steps_saved()
        paths = {path.stem: path for path in self._checkpoints.glob(f"*{SUFFIX}") if path not in saved}
        paths |= dict(zip(("last", "previous"), reversed(saved)))
        if not paths:
            raise RlplugError(
                f"The run in {self.path} has no checkpoint yet. 'rlplug resume' starts it again."
            )
        if name not in paths:
            raise RlplugError(f"The run in {self.path} has no checkpoint {name!r}. {suggest(name, paths)}")
        try:
            return read_state(paths[name], resumable=resumable)
        except RlplugError as error:
            if name == "last" and "previous" in paths and "damaged" in str(error):
                raise RlplugError(f"{error}\nDelete it to fall back on {paths['previous'].name}.") from None
            raise
