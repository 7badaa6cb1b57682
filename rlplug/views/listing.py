"""Lists saved runs as a table."""

import re
from fnmatch import fnmatchcase
from os import PathLike
from typing import Any

from rlplug.config.reader import user_path
from rlplug.errors import RlplugError, normal_name, short_path, suggest
from rlplug.runs.inventory import UNREADABLE, overview, run_folders
from rlplug.runs.record import Status
from rlplug.views.text import Table

_COLUMNS = ("path", "date", "agent", "env", "seed", "steps", "score", "status", "size", "error")
_LARGEST_FIRST = ("date", "steps", "score", "size")


def list_runs(
    folder: str | PathLike[str] = "runs",
    *,
    agent: str | None = None,
    env: str | None = None,
    status: str | None = None,
    sort: str = "date",
    reverse: bool = False,
) -> Table:
    """List the runs below a folder, the newest first. No plugin is needed.

    `agent`, `env` and `status` keep the runs that match, and may hold `*`. `sort` names a column: dates, steps,
    scores and sizes go from the largest down. A damaged run has the status "unreadable" and an `error`.
    """
    top = short_path(user_path(folder, "folder"))
    if not top.is_dir():
        raise RlplugError(f"There is no folder {top}. Name the one that holds your runs.")
    if sort not in _COLUMNS:
        raise RlplugError(f"Cannot sort by {sort!r}. {suggest(str(sort), _COLUMNS)}")
    statuses = [*Status, UNREADABLE]
    if status and not any(_matches(known, status) for known in statuses):
        raise RlplugError(f"There is no status {status!r}. {suggest(str(status), statuses)}")
    wanted = {"agent": agent, "env": env, "status": status}
    runs = [
        run
        for run in map(overview, sorted(run_folders(top)))
        if all(not pattern or _matches(run[key], pattern) for key, pattern in wanted.items())
    ]
    descending = (sort in _LARGEST_FIRST) != reverse
    ordered = sorted(
        (run for run in runs if _is_given(run[sort])), key=lambda run: run[sort], reverse=descending
    )
    ordered += [run for run in runs if not _is_given(run[sort])]
    return Table(_COLUMNS, [[run[column] for column in _COLUMNS] for run in ordered])


def _is_given(value: Any) -> bool:
    return value is not None and value == value  # NaN would upset the order of the others


def _matches(name: str | None, pattern: str) -> bool:
    """As elsewhere, an environment's name may be given without its namespace and version."""
    if name is None:
        return False
    short = name.rpartition("/")[2]
    forms = name, short, re.sub(r"-v\d+$", "", short)
    return any(fnmatchcase(normal_name(form), normal_name(str(pattern))) for form in forms)
