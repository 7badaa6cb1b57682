"""Turns Ctrl-C and SIGTERM into a request to stop at the next safe point."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_DEFAULTS = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}


@contextmanager
def deferring_signals(request_stop: Callable[[], None]) -> Iterator[None]:
    """A second signal acts at once. Handlers that the caller has installed are left alone."""
    in_main = threading.current_thread() is threading.main_thread()
    ours = [
        number for number, default in _DEFAULTS.items() if in_main and signal.getsignal(number) == default
    ]

    def restore() -> None:
        for number in ours:
            signal.signal(number, _DEFAULTS[number])  # type: ignore[arg-type]

    def handle(number: int, frame: Any) -> None:
        restore()
        request_stop()

    for number in ours:
        signal.signal(number, handle)
    try:
        yield
    finally:
        restore()
