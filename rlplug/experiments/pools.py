"""Where runs are carried out: local processes, this process, any executor, or a Dask cluster."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, as_completed, wait
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from rlplug.api.job import Job
from rlplug.api.problem import Problem
from rlplug.envs.shipping import Registrations, dumps
from rlplug.errors import RlplugError, cause
from rlplug.experiments.worker import Order, Outcome, carry_out, unzip

_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)

# loky would take the import of torch for a leak, and restart the worker with a warning.
_NO_RESTARTS = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}
_NO_NOTICE = {"RLPLUG_COMPILING_ADVICE": ""}  # one worker is enough to say that they are compiling

Results = Iterator[tuple[int, Outcome]]


class Pool(Protocol):
    def __call__(self, orders: Sequence[Order]) -> Results:
        """Each order's number and outcome, as they finish."""


@contextmanager
def open_pool(
    jobs: Sequence[Job], workers: int | None, executor: Executor | None, cluster: str | None
) -> Iterator[Pool]:
    if sum(choice is not None for choice in (workers, executor, cluster)) > 1:
        raise RlplugError("Give only one of workers, executor and cluster.")
    if workers is not None and workers < 0:
        raise RlplugError(f"workers = {workers}: should be 0, for this process, or more.")
    if workers == 0:
        yield lambda orders: enumerate(map(carry_out, orders))
        return
    recipes = [job.problem.recipe for job in jobs]
    surroundings = Registrations(
        {
            f"{r.module}:{r.env.target}" if r.module else r.env.target
            for r in recipes
            if isinstance(r.env.target, str)
        }
    )
    packed: dict[int, tuple[Any, Any]] = {}

    def portable(order: Order) -> Order:
        if id(order.setup) not in packed:  # the setup is kept too, so that its id stays its own
            packed[id(order.setup)] = order.setup, partial(surroundings.unpack, dumps(order.setup))
        return replace(order, setup=packed[id(order.setup)][1])

    with ExitStack() as stack:
        if cluster is not None:
            executor = stack.enter_context(
                _dask(cluster, [portable(Order(job.setup, 0, "")).setup for job in jobs], jobs)
            )
        run = partial(_on_executor, executor) if executor else stack.enter_context(_Processes(workers))
        yield lambda orders: run([*map(portable, orders)])


class _Processes:
    """Each worker is a pool of its own, so that a run which kills its process takes no other with it."""

    def __init__(self, workers: int | None) -> None:
        import loky

        self._most = workers or loky.cpu_count()
        self._start = partial(loky.ProcessPoolExecutor, 1)
        self._idle: list[Any] = []
        self._busy: dict[Future[Outcome], tuple[int, Any]] = {}

    def __enter__(self) -> "_Processes":
        return self

    def __exit__(self, *exception: object) -> None:
        for worker in [*self._idle, *(worker for _, worker in self._busy.values())]:
            worker.shutdown(kill_workers=True)

    def _new_worker(self) -> Any:
        return self._start(env=_ONE_THREAD | _NO_RESTARTS | (_NO_NOTICE if self._busy else {}))

    def __call__(self, orders: Sequence[Order]) -> Results:
        waiting = deque(enumerate(orders))
        while waiting or self._busy:
            while waiting and len(self._busy) < self._most:
                number, order = waiting.popleft()
                worker = self._idle.pop() if self._idle else self._new_worker()
                self._busy[worker.submit(carry_out, order)] = number, worker
            for future in wait(self._busy, return_when=FIRST_COMPLETED).done:
                number, worker = self._busy.pop(future)
                if error := future.exception():
                    worker.shutdown(kill_workers=True)
                    yield number, Outcome(error="Its worker died.", details=cause(error))
                else:
                    self._idle.append(worker)
                    yield number, future.result()


def _on_executor(executor: Executor, orders: Sequence[Order]) -> Results:
    futures = {
        executor.submit(carry_out, replace(order, send_back=True)): n for n, order in enumerate(orders)
    }
    try:
        for future in as_completed(list(futures)):
            number = futures.pop(future)
            if error := future.exception():
                yield number, Outcome(error="Its worker died.", details=cause(error))
                continue
            outcome, folder = future.result(), orders[number].folder
            if outcome.files and folder:
                unzip(outcome.files, folder)
            yield number, replace(outcome, files=None)
    finally:
        for future in futures:
            future.cancel()


@contextmanager
def _dask(address: str, setups: list[Any], jobs: Sequence[Job]) -> Iterator[Executor]:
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
        expected = [job.provenance["sources"] for job in jobs]
        reports = client.run(_what_is_lacking, setups, expected, on_error="return")
        if lacking := [f"{worker}: {report}" for worker, report in sorted(reports.items()) if report]:
            raise RlplugError("\n".join(["Some workers cannot run this:", *lacking]))
        yield client.get_executor(pure=False)


async def _what_is_lacking(setups: list[Any], expected: list[dict[str, Any]]) -> str | None:
    import asyncio

    def check() -> str | None:
        try:
            for unpack, sources in zip(setups, expected):
                setup = unpack()
                with Problem(setup.env, setup) as problem:
                    here = Job(problem, setup).provenance["sources"]
                for role in (
                    role for role, mark in sources.items() if mark and here.get(role) not in (mark, None)
                ):
                    return f"its code for the {role} differs from this machine's."
        except Exception as error:
            return cause(error).partition("\n")[0]
        return None

    return await asyncio.to_thread(check)  # the worker must go on answering its scheduler
