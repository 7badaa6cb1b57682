"""Reads and writes a run's folder, whose format docs/runs.md gives."""

import csv
import io
import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rlplug.errors import RlplugError, suggest
from rlplug.runs.checkpoint import Checkpoint
from rlplug.runs.files import first_free, write_atomically, write_json
from rlplug.runs.locks import LOCK, is_locked, locked
from rlplug.runs.record import Record, Status
from rlplug.runs.tensors import SUFFIX, Damaged, check_format, pieces_of, read_with_format, write_state

RECORD, METRICS, CHECKPOINTS = "run.json", "metrics.csv", "checkpoints"
COMPARISON = "comparison.json"
BEST = "best"


@contextmanager
def reporting_damage(path: Path) -> Iterator[None]:
    """Raise `Damaged` for the errors that reading malformed content may cause, which can be of many types."""
    try:
        yield
    except (
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        AssertionError,
        ArithmeticError,
        RuntimeError,
    ) as error:
        raise Damaged(f"The run in {path} is damaged, or its agent has changed: {error!r}") from error


def runs_within(path: Path) -> list[Path]:
    """Find the runs in a folder of runs, or in a comparison's folder."""
    return sorted(found.parent for found in [*path.glob(f"*/{RECORD}"), *path.glob(f"runs/*/{RECORD}")])


def move_aside(path: Path) -> Path | None:
    """Rename the folder to `NAME-earlier-N` if it holds a run, and return where that run is now."""
    if not (path / RECORD).exists():
        return None
    path = path.resolve()  # a link stays, and leads to the new run
    if Path.cwd().is_relative_to(path):
        raise RlplugError(f"Cannot move {path} aside, since it holds the working folder. Name another.")
    if is_locked(path):
        raise RlplugError(f"{path} is in use by another process. Name another folder.")
    aside = first_free(path.parent, path.name.replace("{", "{{").replace("}", "}}") + "-earlier-{}")
    try:
        path.rename(aside)
        path.mkdir()
    except OSError as error:
        raise RlplugError(f"Cannot move {path} aside: {error.strerror}.") from None
    return aside


class RunFolder:
    """Reads and writes the files of one run. Without `replay`, what only training needs is never written."""

    def __init__(self, path: Path, *, replay: bool = True) -> None:
        self.path, self._replay = path, replay
        self._checkpoints = path / CHECKPOINTS

    @property
    def holds_results(self) -> bool:
        return any((self.path / name).exists() for name in (RECORD, METRICS, CHECKPOINTS, COMPARISON))

    def require_free(self) -> None:
        """Refuse a folder that already holds a run or a comparison."""
        if self.holds_results:
            raise RlplugError(f"{self.path} already holds results. Name another folder, or resume that run.")

    @contextmanager
    def claimed(self, wait: float = 0.0) -> Iterator[None]:
        """Lock the folder. If a new run fails before its first checkpoint, its files are removed."""
        abandoned = False
        try:
            with locked(self.path, wait):
                was_free = not self.holds_results
                try:
                    yield
                except Exception:
                    if abandoned := was_free and not self.step_checkpoints():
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

    def write_record(self, record: Record) -> None:
        write_json(self.path / RECORD, record.model_dump())

    def read_record(self) -> Record:
        path = self.path / RECORD
        if not path.is_file():
            inside = runs_within(self.path)
            hint = f" Did you mean {inside[0]}?" if inside else ""
            if (self.path / COMPARISON).exists():
                hint = f" It holds a comparison, which compare opens.{hint}"
            raise RlplugError(f"{self.path} holds no run: it has no {RECORD}.{hint}")
        try:
            data = json.loads(path.read_bytes())
            check_format(data["format"], self.path)
            return Record.from_json(data)
        except (
            OSError,
            KeyError,
            TypeError,
            ValueError,
            AttributeError,
            OverflowError,
            RecursionError,
        ) as error:
            raise Damaged(f"{path} is damaged: {error!r}") from None

    def summary(self, record: Record, last: Checkpoint) -> dict[str, Any]:
        """Give the record's summary, which adds the scores, unless a crash has left it behind the checkpoint's."""
        summary = record.summary if record.summary.get("steps") == last.summary["steps"] else last.summary
        return summary | {"status": self.status(summary["status"])}

    def status(self, stored: str) -> str:
        """Give the stored status, unless that is "training" and the run's process is gone."""
        return Status.KILLED.value if stored == Status.TRAINING and not is_locked(self.path) else stored

    def copy_from(self, source: RunFolder, record: Record) -> None:
        """Copy a run into this folder. Its record comes last, so a copy that is cut short is no run."""
        if self.path.resolve().is_relative_to(source.path.resolve()):
            raise RlplugError(f"Cannot copy the run in {source.path} into itself. Name a folder outside it.")
        left_out = shutil.ignore_patterns(".*", RECORD, *(() if self._replay else (CHECKPOINTS,)))
        try:
            shutil.copytree(source.path, self.path, ignore=left_out, dirs_exist_ok=True)
        except OSError as error:
            raise RlplugError(f"Cannot copy {source.path} to {self.path}: {error}") from None
        if not self._replay:
            for name, path in source.checkpoints().items():
                if name != "previous":
                    self.write_policy(path.stem, source.read_checkpoint(name))
        self.write_record(record)  # an old run.json may hold secrets

    def write_metrics(self, rows: Sequence[Any], columns: Sequence[str]) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(text, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        write_atomically(self.path / METRICS, text.getvalue())

    def step_checkpoints(self) -> list[Path]:
        """Return the checkpoints that training can resume from, the oldest first."""
        return sorted(self._checkpoints.glob(f"step-*{SUFFIX}"))

    def write_last(self, checkpoint: Checkpoint) -> None:
        """Write a checkpoint to resume from, and keep only the one before it."""
        name = f"step-{checkpoint.trainer.step:013}{SUFFIX}"
        write_state(self._checkpoints / name, checkpoint.as_tree(), resumable=self._replay)
        saved = self.step_checkpoints()
        for path in saved[:-2]:
            path.unlink()
        if pieces := list(self._checkpoints.glob("pieces/*")):
            needed = set().union(*map(pieces_of, saved[-2:]))
            for path in pieces:
                if path.stem not in needed:
                    path.unlink()

    def write_policy(self, name: str, checkpoint: Checkpoint) -> None:
        """Write a named checkpoint, such as the best, without what only further training needs."""
        write_state(self._checkpoints / (name + SUFFIX), checkpoint.as_tree(), resumable=False)

    def rename_policy(self, name: str, new_name: str) -> None:
        (self._checkpoints / (name + SUFFIX)).replace(self._checkpoints / (new_name + SUFFIX))

    def checkpoints(self) -> dict[str, Path]:
        """Return each checkpoint's file under the name that `load` takes."""
        saved = self.step_checkpoints()
        policies = {path.stem: path for path in self._checkpoints.glob(f"*{SUFFIX}") if path not in saved}
        return dict(zip(("last", "previous"), reversed(saved))) | policies

    def read_checkpoint(self, name: str = "last", *, resumable: bool = False) -> Checkpoint:
        """Read a checkpoint. What only further training needs is read only with `resumable`."""
        paths = self.checkpoints()
        if not paths:
            raise RlplugError(
                f"The run in {self.path} has no checkpoint yet. 'rlplug resume' starts it again."
            )
        if name not in paths:
            raise RlplugError(f"The run in {self.path} has no checkpoint {name!r}. {suggest(name, paths)}")
        try:
            return self._read(paths[name], resumable)
        except Damaged as error:
            raise Damaged(f"{error}\n{self._fallback_hint(name, resumable)}") from None

    def _read(self, path: Path, resumable: bool) -> Checkpoint:
        tree, number = read_with_format(path, resumable=resumable)
        with reporting_damage(self.path):
            return Checkpoint.from_tree(tree, number)

    def _fallback_hint(self, damaged: str, resumable: bool) -> str:
        """Tell the user which other checkpoint can still be read."""
        for name, path in self.checkpoints().items():
            with suppress(RlplugError):
                self._read(path, resumable)
                if (damaged, name) == ("last", "previous"):
                    return f"Delete it to fall back on {path.name}, which is whole (--checkpoint previous)."
                return f"The checkpoint {name!r} is whole: load it with --checkpoint {name}."
        return "No other checkpoint there is whole."
