"""What the commands share: options, JSON output and the progress bar."""

import atexit
import json
import logging
import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Annotated, Any

from typer import Argument, Option

from rlplug.views.text import printable, shown

Config = Annotated[str | None, Argument(help="A YAML or TOML config.", show_default=False)]
Folder = Annotated[str, Argument(metavar="DIR", help="A run's folder.", show_default=False)]
Json = Annotated[bool, Option("--json", help="Print one JSON document and nothing else.")]
Plugins = Annotated[list[str] | None, Option("--plugin", help="A Python file or module to load as a plugin.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="As in agent.learning_rate=0.1.")
]
Steps = Annotated[str | None, Option(metavar="N", help="Training steps, as in 50000 or 2e5.")]
Seed = Annotated[int | None, Option(min=0, help="The seed.")]
Out = Annotated[
    str | None, Option(metavar="DIR", help="Where to save. By default a fresh folder under runs/.")
]
Checkpoint = Annotated[
    str | None, Option(help="last, previous, best or finished-N. With an eval_env, best by default.")
]
EvalEnv = Annotated[
    str | None,
    Option(metavar="ENV", help="Where choices are made: a name, or options such as '{months: [10]}'."),
]
TestEnv = Annotated[
    str | None,
    Option(metavar="ENV", help="Where the score is played: a name, or options such as '{months: [11]}'."),
]
Workers = Annotated[int | None, Option(help="Processes. By default one for each core; 0 stays in this one.")]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler to run on.")]


def with_held_out(settings: list[str] | None, eval_env: str | None, test_env: str | None) -> list[str]:
    """The two flags as settings, beneath those of `--set`."""
    flags = {"eval_env": eval_env, "test_env": test_env}
    return [*(f"{key}={value}" for key, value in flags.items() if value), *(settings or ())]


def emit(data: Any, text: Any, as_json: bool) -> None:
    print(json.dumps(_finite(data), indent=2, default=str) if as_json else printable(str(text)))


def _finite(data: Any) -> Any:
    """JSON has no infinity and no NaN."""
    if isinstance(data, dict):
        return {key: _finite(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [*map(_finite, data)]
    return None if isinstance(data, float) and not math.isfinite(data) else data


@contextmanager
def working(unit: str = "") -> Iterator[Any]:
    """Whatever a user's code prints goes to standard error. On a terminal, a `unit` gets a progress bar."""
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
    """A command prints them with its result."""
    logger = logging.getLogger("rlplug.findings")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """The descriptor itself is moved, since code in C and other processes know nothing of `sys.stdout`."""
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
    """C's buffers are written, and other exit handlers run, after this."""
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
