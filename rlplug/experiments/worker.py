"""What a worker does with one run."""

import io
import os
import shutil
import sys
import tempfile
import threading
import traceback
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from rlplug.api.job import Job
from rlplug.api.problem import Problem
from rlplug.config.run import RunConfig
from rlplug.errors import RlplugError, cause
from rlplug.runs.folder import RunFolder


@dataclass(frozen=True)
class Order:
    """`setup` is a RunConfig, or a function that gives one in a worker. Equal `problem`s share a model."""

    setup: Any
    seed: int
    problem: str
    folder: Path | None = None
    record: dict[str, Any] | None = None
    send_back: bool = False
    """Whether the folder is out of the worker's reach, so that its files come back with the result."""


@dataclass(frozen=True)
class Outcome:
    summary: dict[str, Any] | None = None
    metrics: list[Any] | None = None
    files: bytes | None = None
    error: str | None = None
    details: str | None = None


# Runs seed the global generators, so threads of one process take turns.
_one_at_a_time = threading.Lock()
_modelled: dict[str, Problem] = {}


def carry_out(order: Order) -> Outcome:
    with _one_at_a_time, ExitStack() as stack:
        try:
            setup = order.setup if isinstance(order.setup, RunConfig) else order.setup()
            setup = setup.model_copy(update={"seed": order.seed})
            problem = _problem(order.problem, setup, stack)
            job = Job(problem, setup)
            path, folder, record = order.folder, None, None
            if path and order.record:
                path = Path(stack.enter_context(tempfile.TemporaryDirectory())) if order.send_back else path
                folder, record = RunFolder(path), {**order.record, "config": job.config}
                stack.enter_context(folder.claimed())
            with _one_thread():
                run = job.run(problem.env, folder, record)
            return Outcome(run.summary, run.metrics, _zipped(path) if path and order.send_back else None)
        except (Exception, SystemExit) as error:
            return Outcome(
                error=cause(error), details=None if isinstance(error, RlplugError) else traceback.format_exc()
            )


def _problem(token: str, setup: RunConfig, stack: ExitStack) -> Problem:
    """An environment with a model has no hidden state, so one copy, and its model, serve many runs."""
    if token not in _modelled:
        problem = Problem(setup.env, setup)
        if problem.model is None:
            return stack.enter_context(problem)
        _modelled.clear()
        _modelled[token] = problem
    stack.callback(_modelled[token].close, keep=1)
    return _modelled[token]


@contextmanager
def _one_thread() -> Iterator[None]:
    if os.environ.get("OMP_NUM_THREADS") == "1":
        yield
        return
    torch = sys.modules.get("torch")
    with threadpool_limits(1), ExitStack() as stack:
        if torch:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        yield


def _zipped(folder: Path) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path in sorted(folder.rglob("*")):
            if path.is_file() and not path.name.startswith("."):
                archive.write(path, path.relative_to(folder))
    return content.getvalue()


def unzip(files: bytes, folder: Path) -> None:
    partial = folder.with_name(f"{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    zipfile.ZipFile(io.BytesIO(files)).extractall(partial)
    partial.rename(folder)
