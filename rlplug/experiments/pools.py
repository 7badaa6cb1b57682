"""Carries out runs in local processes, in this process, on any executor or on a Dask cluster."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, wait
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from pydantic import Field

from rlplug.envs.shipping import Registrations, dumps
from rlplug.errors import RlplugError, cause
from rlplug.experiments.worker import (
    SECONDS_TO_STOP,
    RunReply,
    RunRequest,
    carry_out,
    carry_out_in_own_process,
    start_own_process,
    unzip,
    zipped,
)
from rlplug.plans.problems import Problems
from rlplug.plans.run_plan import RunPlan

StallSeconds = Annotated[
    float | None,
    Field(default=600.0, gt=0, le=10**6, description="A run that takes no step for so long fails."),
]

_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)

# loky would take the import of torch for a leak, and restart the worker with a warning.
_NO_RESTARTS = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}
_NO_NOTICE = {"RLPLUG_COMPILING_ADVICE": ""}  # one worker is enough to say that they are compiling

_POLL_SECONDS = 1.0
SECONDS_WITHOUT_WORKERS = 60.0
"""A cluster may take this long to replace its last worker."""

type Requests = Mapping[Any, RunRequest]
type Replies = Iterator[tuple[Any, RunReply]]
type Pool = Callable[[Requests], Replies]
"""A pool carries out requests, and yields each reply under its request's key as it arrives."""


class PoolLost(RlplugError):
    """The executor or the cluster can carry out no more runs."""


@contextmanager
def open_pool(
    plans: Sequence[RunPlan], workers: int | None, executor: Executor | None, cluster: str | None
) -> Iterator[Pool]:
    if sum(choice is not None for choice in (workers, executor, cluster)) > 1:
        raise RlplugError("Give only one of workers, executor and cluster.")
    if workers is not None and workers < 0:
        raise RlplugError(f"workers = {workers}: should be 0, for this process, or more.")
    with _terminating_like_ctrl_c(), ExitStack() as stack:
        if workers == 0:
            yield lambda requests: zip(requests, map(carry_out, requests.values()))
            return
        builders = {problem.builder for plan in plans for problem in plan.problems}
        names = [
            (builder.module, builder.env.target)
            for builder in builders
            if isinstance(builder.env.target, str)
        ]
        registrations = Registrations(
            sorted({f"{module}:{name}" if module else name for module, name in names}),
            for_factories=len(names) < len(builders),
        )
        packed: dict[int, tuple[Any, Any]] = {}

        def shipped(setup: Any) -> Any:
            if id(setup) not in packed:  # the setup is kept too, so that its id stays its own
                packed[id(setup)] = setup, partial(registrations.unpack, dumps(setup))
            return packed[id(setup)][1]

        run: Pool
        if cluster is not None:
            run = stack.enter_context(_dask(cluster, [shipped(plan.run_config) for plan in plans], plans))
        elif executor:
            run = partial(_on_executor, executor)
        else:
            run = stack.enter_context(closing(_Processes(workers)))

        def packed_request(request: RunRequest) -> RunRequest:
            scored_on = request.scored_on and shipped(request.scored_on)
            return replace(request, setup=shipped(request.setup), scored_on=scored_on)

        yield lambda requests: run({key: packed_request(request) for key, request in requests.items()})


@contextmanager
def _terminating_like_ctrl_c() -> Iterator[None]:
    """Treat SIGTERM like Ctrl-C, so that the workers save before this process ends."""
    if (
        threading.current_thread() is not threading.main_thread()
        or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
    ):
        yield
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


class _Processes:
    """Each worker is a pool of its own, so that a run which kills its process takes no other with it."""

    def __init__(self, workers: int | None) -> None:
        import loky

        self._most = workers or loky.cpu_count()
        self._start = partial(
            loky.ProcessPoolExecutor, 1, initializer=start_own_process, initargs=(os.getpid(),)
        )
        self._idle: list[Any] = []
        self._busy: dict[Future[RunReply], tuple[Any, Any]] = {}

    def close(self) -> None:
        """Tell busy workers to save their runs, and end all workers."""
        busy = [worker for _, worker in self._busy.values()]
        try:
            if os.name == "posix":  # on Windows SIGTERM kills, and Ctrl-C has reached the workers already
                for pid in [pid for worker in busy for pid in worker._processes or ()]:
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGTERM)
            wait(self._busy, SECONDS_TO_STOP)
        finally:
            for worker in [*self._idle, *busy]:
                worker.shutdown(kill_workers=True)

    def _new_worker(self) -> Any:
        return self._start(env=_ONE_THREAD | _NO_RESTARTS | (_NO_NOTICE if self._busy else {}))

    def __call__(self, requests: Requests) -> Replies:
        waiting = deque(requests.items())
        while waiting or self._busy:
            while waiting and len(self._busy) < self._most:
                key, request = waiting.popleft()
                worker = self._idle.pop() if self._idle else self._new_worker()
                self._busy[worker.submit(carry_out_in_own_process, request)] = key, worker
            for future in wait(self._busy, return_when=FIRST_COMPLETED).done:
                key, worker = self._busy.pop(future)
                if error := future.exception():
                    worker.shutdown(kill_workers=True)
                    message = "Its worker died, or hung past stall_seconds."
                    yield key, RunReply(error=message, details=cause(error))
                else:
                    self._idle.append(worker)
                    yield key, future.result()


def _on_executor(
    executor: Executor, requests: Requests, check_alive: Callable[[], None] = lambda: None
) -> Replies:
    check_alive()
    futures = {
        executor.submit(carry_out, replace(request, files=zipped(request.folder))): key
        for key, request in requests.items()
    }
    try:
        while futures:
            done = wait(futures, _POLL_SECONDS, FIRST_COMPLETED).done
            for future in (future for future in done if not future.cancelled()):
                key = futures.pop(future)
                if error := future.exception():
                    check_alive()
                    yield key, RunReply(error="Its worker died.", details=cause(error))
                    continue
                reply, folder = future.result(), requests[key].folder
                if reply.files and folder:
                    unzip(reply.files, folder)
                yield key, replace(reply, files=None)
            if any(future.cancelled() for future in futures):
                check_alive()
                raise PoolLost("The executor cancelled the remaining runs. Start it again, and repeat this.")
            if not done:
                check_alive()
    finally:
        for future in futures:
            future.cancel()


@contextmanager
def _dask(address: str, setups: list[Any], plans: Sequence[RunPlan]) -> Iterator[Pool]:
    try:
        from distributed import Client
    except ImportError:
        raise RlplugError("A cluster needs Dask: pip install distributed") from None
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RlplugError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        if not client.nthreads():
            raise RlplugError(
                f"The scheduler at {address} has no workers yet. Start some with 'dask worker'."
            )
        expected = [plan.provenance.sources for plan in plans]
        reports = client.run(_what_is_lacking, setups, expected, on_error="return")
        if lacking := [f"{worker}: {report}" for worker, report in sorted(reports.items()) if report]:
            raise RlplugError("\n".join(["Some workers cannot run this:", *lacking]))
        yield partial(
            _on_executor, client.get_executor(pure=False), check_alive=_ClusterCheck(client, address)
        )


class _ClusterCheck:
    """This raises once a Dask cluster has lost its scheduler, or has been without workers for too long."""

    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address
        self._empty_since: float | None = None

    def __call__(self) -> None:
        try:
            workers = self._client.nthreads() if self._client.status == "running" else None
        except OSError, RuntimeError, CancelledError:  # the client closes itself meanwhile
            workers = None
        if workers is None:
            raise PoolLost(
                f"The Dask scheduler at {self._address} is gone. Start it and its workers again, and repeat this."
            )
        self._empty_since = None if workers else self._empty_since or time.monotonic()
        if self._empty_since and time.monotonic() - self._empty_since > SECONDS_WITHOUT_WORKERS:
            raise PoolLost(
                f"The Dask scheduler at {self._address} has had no workers for {SECONDS_WITHOUT_WORKERS:g} seconds. "
                "Start some with 'dask worker', and repeat this."
            )


async def _what_is_lacking(setups: list[Any], expected: list[dict[str, Any]]) -> str | None:
    import asyncio

    def check() -> str | None:
        try:
            for unpack, sources in zip(setups, expected):
                setup = unpack()
                here = RunPlan.of(Problems.of(setup.env, setup), setup).provenance.sources
                for role, digest in sources.items():
                    if digest and here.get(role) not in (digest, None):
                        return f"its code for the {role} differs from this machine's."
        except Exception as error:
            return cause(error).partition("\n")[0]
        return None

    return await asyncio.to_thread(check)  # the worker must go on answering its scheduler
