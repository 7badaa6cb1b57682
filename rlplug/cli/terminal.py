"""What the commands share: options, JSON output and the progress bar."""

import json
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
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
Checkpoint = Annotated[str, Option(help="last, previous, best or finished-N.")]
Workers = Annotated[int | None, Option(help="Processes. By default one for each core; 0 stays in this one.")]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler to run on.")]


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
        with _progress(unit) as report:
            yield report
    except KeyboardInterrupt as interruption:
        for note in getattr(interruption, "__notes__", ()):
            print(note, file=sys.stderr)
        raise
    except BrokenPipeError as error:  # typer would take it for a closed standard output, and exit in silence
        raise RuntimeError("A pipe or a connection broke.") from error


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
