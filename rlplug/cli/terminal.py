"""Prints a command's result as text or JSON, and shows its progress."""

import atexit
import json
import logging
import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Annotated, Any

from typer import Option

from rlplug.views.text import printable, shown

Json = Annotated[bool, Option("--json", help="Print one JSON document and nothing else.")]


def emit(data: Any, text: Any, as_json: bool) -> None:
    print(json.dumps(_finite(data), indent=2, default=str) if as_json else printable(str(text)))


def _finite(data: Any) -> Any:
    """Replace infinity and NaN, which JSON lacks, with None."""
    if isinstance(data, dict):
        return {key: _finite(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [*map(_finite, data)]
    return None if isinstance(data, float) and not math.isfinite(data) else data


@contextmanager
def working(unit: str = "") -> Iterator[Any]:
    """Send whatever a user's code prints to standard error. On a terminal, a `unit` gets a progress bar."""
    try:
        with _output_to_stderr(), _findings_unlogged(), _progress(unit) as report:
            yield report
    except KeyboardInterrupt as interruption:
        for note in getattr(interruption, "__notes__", ()):
            print(note, file=sys.stderr)
        raise
    except BrokenPipeError as error:  # typer would take it for a closed standard output, and exit in silence
        raise RuntimeError("A pipe or a connection broke.") from error


@contextmanager
def _findings_unlogged() -> Iterator[None]:
    """Mute the log of findings, which a command prints with its result."""
    logger = logging.getLogger("rlplug.findings")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Redirect the file descriptor itself, since code in C and other processes know nothing of `sys.stdout`."""
    sys.stdout.flush()
    output = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(output, 1)
        os.close(output)
        atexit.register(_silence_output)


def _silence_output() -> None:
    """Keep C's buffers and later exit handlers from writing to standard output."""
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    os.dup2(2, 1)


@contextmanager
def _progress(unit: str) -> Iterator[Any]:
    if not (unit and sys.stderr.isatty()):
        with redirect_stdout(sys.stderr):
            yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with redirect_stdout(sys.stderr), Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("starting", total=None)

        def report(done: int, total: int, recent: float | None) -> None:
            note = "" if recent is None else f", recent return {shown(recent)}"
            bar.update(task, completed=done, total=total, description=f"{done:,} of {total:,} {unit}{note}")

        yield report
