"""Finds the runs below a folder, and reads what their records say. No checkpoint is opened."""

import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from rlplug.errors import RlplugError
from rlplug.runs.folder import CHECKPOINTS, RECORD, RunFolder, reporting_damage
from rlplug.runs.record import Record, Status

UNREADABLE = "unreadable"


def run_folders(top: Path) -> Iterator[Path]:
    """Yield each run at or below `top`, also one that has lost its record. Hidden folders are passed over."""
    for path, folders, files in top.walk():
        is_run = RECORD in files or (CHECKPOINTS in folders and RunFolder(path).step_checkpoints())
        if is_run:
            yield path
        folders[:] = [name for name in folders if name[0] != "." and not (is_run and name == CHECKPOINTS)]


def overview(path: Path) -> dict[str, Any]:
    """Give a run's line in a listing. A run that cannot be read has an `error`."""
    facts: dict[str, Any] = dict.fromkeys(("agent", "env", "seed", "steps", "score", "status", "error"))
    try:
        with reporting_damage(path):
            facts |= _facts(RunFolder(path), RunFolder(path).read_record())
    except RlplugError as error:
        facts |= {"status": UNREADABLE, "error": str(error)}
    return {"path": str(path), "date": last_written(path), **facts, "size": size_of(path)}


def _facts(folder: RunFolder, record: Record) -> dict[str, Any]:
    summary, config = record.summary, record.config
    score = summary.get("reward_per_step" if summary.get("endless") else "mean_return")
    # Until its first checkpoint, a run has no summary.
    return {
        "agent": str(summary.get("agent") or config["agent"]["name"]).partition("@")[0],
        "env": str(summary.get("env") or config["env"]["name"]),
        "seed": int(config["seed"]),
        "steps": int(summary.get("steps", 0)),
        "score": None if score is None else float(score),
        "status": folder.status(str(summary.get("status", Status.TRAINING))),
    }


def last_written(path: Path) -> str | None:
    """Return the local time at which a run's record was last written, in ISO 8601."""
    with suppress(OSError):
        return datetime.fromtimestamp((path / RECORD).stat().st_mtime).isoformat(" ", "seconds")
    return None


def size_of(path: Path) -> int:
    """Add up the bytes of a folder's files. A run that is training may delete some meanwhile."""
    total = 0
    for folder, _, files in os.walk(path):
        for name in files:
            with suppress(OSError):
                total += os.lstat(f"{folder}/{name}").st_size
    return total
