"""Runs one observer on a thread of its own, so that training can stop waiting for it."""

import contextvars
import ctypes
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from rlplug.contracts.agent import Agent
from rlplug.contracts.observer import Observer

_POLL_SECONDS = 0.05


class ObserverThread:
    """The thread that builds an observer and makes all calls to it, in the order in which they were sent.

    It is always the same thread, because a database connection works only on the thread that opened it.
    """

    def __init__(self, cls: type[Observer], config: Any, agent: Agent, first_step: int) -> None:
        self._cls, self._config, self._agent, self._first_step = cls, config, agent, first_step
        self.timeout = cls.timeout
        self.method = "start"
        """The method that is being called, or was called last."""
        self.called_at = time.monotonic()
        self.error: BaseException | None = None
        self.uses_agent = False
        self._pending = 0
        self._batches: SimpleQueue[tuple[str, Sequence[tuple[Any, ...]]] | None] = SimpleQueue()
        self._finished: SimpleQueue[None] = SimpleQueue()
        self._training_waits = threading.Event()
        self._thread = threading.Thread(
            target=self._work, name="rlplug observer", daemon=True, context=contextvars.copy_context()
        )
        self._thread.start()

    # What the training thread calls.

    def is_busy(self, wait: float = 0.0) -> bool:
        """Say whether calls are still unfinished, after waiting up to `wait` seconds for the next batch to end."""
        with suppress(Empty):
            while self._pending:
                self._finished.get(timeout=wait)
                self._pending, wait = self._pending - 1, 0.0
        return self._pending > 0

    def send(self, method: str, calls: Sequence[tuple[Any, ...]]) -> None:
        """Queue a call of `method` for each tuple of arguments."""
        if not self.is_busy():
            self.called_at = time.monotonic()
        self._pending += 1
        self._batches.put((method, calls))

    def wait(self, deadline: Callable[[], float]) -> bool:
        """Wait until all calls have returned or the deadline has passed. Returns whether they have returned."""
        self._training_waits.set()
        while self.is_busy(min(max(deadline() - time.monotonic(), 0.0), _POLL_SECONDS)):
            # The order matters: an observer that has just taken the agent has moved the deadline.
            if time.monotonic() >= deadline():
                self._training_waits.clear()
                if time.monotonic() >= deadline():
                    return False
                self._training_waits.set()
        self._training_waits.clear()
        return True

    def close(self) -> None:
        """End the thread. A call that has not returned gets `SystemExit` as soon as it runs Python code again."""
        if busy := self.is_busy():
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(self._thread.ident or 0), ctypes.py_object(SystemExit)
            )
        self._batches.put(None)
        self._training_waits.set()  # so that a thread that waits for the agent wakes up, and exits
        self._thread.join(_POLL_SECONDS if busy else None)

    # What runs on the observer's thread.

    def _work(self) -> None:
        observer = None
        while batch := self._batches.get():
            method, calls = batch
            for arguments in calls:
                if self.error is None:
                    self.method, self.called_at = method, time.monotonic()
                    try:
                        observer = self._build() if observer is None else observer
                        getattr(observer, method)(*arguments)
                    except BaseException as error:
                        self.error = error
            self._finished.put(None)

    def _build(self) -> Observer:
        observer = self._cls(self._config)
        observer.first_step, observer._borrow_agent = self._first_step, self._borrow_agent
        return observer

    def _borrow_agent(self) -> Agent:
        """An observer that has fallen behind gets the agent only when training next waits for it."""
        self.uses_agent = True
        self._training_waits.wait()
        return self._agent
