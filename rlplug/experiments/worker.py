"""Carries out one run in a worker: it trains the run, or evaluates its stored agent again."""

import faulthandler
import io
import os
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
import traceback
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from rlplug.config.run import RunConfig
from rlplug.envs.problem import Problem
from rlplug.errors import RlplugError, cause, redacted
from rlplug.evaluation.evaluator import Evaluator
from rlplug.plans.problems import Problems
from rlplug.plans.run_plan import RunPlan
from rlplug.plans.stored_run import returned_checkpoint
from rlplug.processes import when_parent_dies
from rlplug.runs.folder import RunFolder
from rlplug.runs.record import Record
from rlplug.seeding import dedicated_process
from rlplug.spaces.matching import check_spaces
from rlplug.training.options import RunOptions
from rlplug.training.resuming import train_into
from rlplug.training.trainer import Trainer
from rlplug.training.watchdog import GRACE_SECONDS

SECONDS_TO_STOP = 4 * GRACE_SECONDS
"""A worker that is told to stop has this long to save its run."""


def this_process() -> tuple[str, int]:
    return socket.gethostname(), os.getpid()


@dataclass(frozen=True)
class RunRequest:
    """A request asks for one run, which resumes from what its `folder` holds."""

    setup: Any
    """This is a RunConfig, or a function that returns one in a worker."""
    seed: int
    problems_key: str
    """Requests with the same key have the same problems, which a worker then looks at only once."""
    run_options: RunOptions
    folder: Path | None = None
    record: Record | None = None
    files: bytes | None = None
    """This is the folder, zipped, for a worker that cannot reach it. The reply brings it back."""
    only_scores: bool = False
    """If this is set, the agent in `folder` is evaluated again, and the folder stays as it is."""
    scored_on: Any = None
    """This is given like `setup`. If it is, the run is tested on that config's problem instead of its own."""
    sender: tuple[str, int] = field(default_factory=this_process)
    """Any other process is a worker, whose global generators a run may seed from any thread."""


@dataclass(frozen=True)
class RunReply:
    """A reply holds a run's summary and metrics, or else its error."""

    summary: dict[str, Any] = field(default_factory=dict)
    metrics: list[Any] = field(default_factory=list)
    files: bytes | None = None
    error: str | None = None
    details: str | None = None


# Runs seed the global generators, so threads of one process take turns.
_one_at_a_time = threading.Lock()
_latest_problems: dict[str, Problems] = {}


def carry_out(request: RunRequest) -> RunReply:
    with _one_at_a_time, ExitStack() as stack:
        if request.sender != this_process():
            stack.enter_context(dedicated_process())
        path = request.folder
        if path and request.files is not None:
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "run")
            unzip(request.files, path)
        try:
            plan = _plan(request)
            with _one_thread():
                reply = _score(plan, request, path) if request.only_scores else _train(plan, request, path)
        except (Exception, SystemExit) as error:
            details = None if isinstance(error, RlplugError) else redacted(traceback.format_exc())
            reply = RunReply(error=cause(error), details=details)
        return reply if request.files is None or request.only_scores else replace(reply, files=zipped(path))


def _plan(request: RunRequest) -> RunPlan:
    setup, scored_on = (given() if callable(given) else given for given in (request.setup, request.scored_on))
    setup, given = setup.model_copy(update={"seed": request.seed}), request.run_options
    if request.problems_key not in _latest_problems:
        _latest_problems.clear()
        with _ending_if_stalled(given):
            _latest_problems[request.problems_key] = problems_of(setup, scored_on)
    return RunPlan.of(_latest_problems[request.problems_key], setup)


def problems_of(setup: RunConfig, scored_on: RunConfig | None) -> Problems:
    problems = Problems.of(setup.env, setup)
    if scored_on is None:
        return problems
    test = Problem(scored_on.scored_env, scored_on)
    check_spaces(problems.training, test, f"the unchanged {test.name}")
    return replace(problems, test=test)


def _train(plan: RunPlan, request: RunRequest, path: Path | None) -> RunReply:
    if path and request.record:
        folder, record = RunFolder(path), request.record.model_copy(update={"config": plan.config})
        with folder.claimed(SECONDS_TO_STOP):
            run = train_into(plan, folder, record, request.run_options)
    else:
        run = Trainer(plan, request.run_options).run()
    return RunReply(run.summary, run.metrics)


def _score(plan: RunPlan, request: RunRequest, path: Path | None) -> RunReply:
    assert path
    folder, agent, setup = RunFolder(path), plan.build_agent(), plan.run_config
    folder.read_checkpoint(returned_checkpoint(folder, folder.read_record())).restore(agent)

    def played(problem: Problem) -> dict[str, Any]:
        scorer = Evaluator(agent, problem, setup.seed, request.run_options.stream, criteria=setup.criteria)
        scorer.callback = partial(_watched, request.run_options)
        return scorer.play(setup.eval_episodes).summary()

    variants = {name: played(problem) for name, problem in plan.test_problems.items()}
    return RunReply(played(plan.problems.test) | {"test_envs": variants})


def _watched(given: RunOptions, timesteps: Iterator[Any]) -> Iterator[Any]:
    """Hand on an episode's timesteps, and take each as a sign of life."""
    while True:
        with _ending_if_stalled(given):
            renew_at = time.monotonic() + 1
            for timestep in timesteps:
                yield timestep
                if time.monotonic() > renew_at:
                    break
            else:
                return


@contextmanager
def _ending_if_stalled(given: RunOptions) -> Iterator[None]:
    """End a worker that hangs outside training, where no watchdog runs and nothing is there to save."""
    if not (given.owns_process and given.stall_seconds and sys.__stderr__):
        yield
        return
    faulthandler.dump_traceback_later(given.stall_seconds + SECONDS_TO_STOP, exit=True, file=sys.__stderr__)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()


def carry_out_in_own_process(request: RunRequest) -> RunReply:
    try:
        return carry_out(replace(request, run_options=replace(request.run_options, owns_process=True)))
    except KeyboardInterrupt:
        return RunReply(error="Its worker was told to stop.")


def start_own_process(parent: int) -> None:
    """From now on this process saves its run and ends as soon as `parent` is gone."""

    def save() -> None:
        if _one_at_a_time.locked():
            os.kill(os.getpid(), signal.SIGTERM)
        _one_at_a_time.acquire(timeout=SECONDS_TO_STOP)

    if os.name == "posix":
        signal.signal(signal.SIGINT, lambda *_: None)  # the parent passes Ctrl-C on, as SIGTERM
    when_parent_dies(parent, save)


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


def zipped(folder: Path | None) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path in sorted(folder.rglob("*")) if folder else ():
            if folder and path.is_file() and not path.name.startswith("."):
                archive.write(path, path.relative_to(folder))
    return content.getvalue()


def unzip(files: bytes, folder: Path) -> None:
    """Replace `folder`, which stays as it is until the new content is whole."""
    archive = zipfile.ZipFile(io.BytesIO(files))
    if archive.namelist():
        partial = folder.with_name(f"{folder.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        archive.extractall(partial)
        shutil.rmtree(folder, ignore_errors=True)
        partial.rename(folder)
