"""Reports a run to its observers and its progress bar, and keeps their failures and delays away from it."""

import math
import re
import time
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rlplug.config.values import decode
from rlplug.errors import cause
from rlplug.seeding import global_states, set_global_states
from rlplug.training.callbacks import Callback
from rlplug.training.observer_thread import ObserverThread

if TYPE_CHECKING:
    from rlplug.training.trainer import Trainer

_SECONDS_BETWEEN_REPORTS = 0.1
# Training waits for an observer out of an allowance. It starts full, and a share of the time refills it.
_ALLOWANCE_SECONDS, _ALLOWANCE_SHARE = 10.0, 0.1
# After a signal, the longest wait before the run is saved, and then for `end`.
_SECONDS_BEFORE_SAVE, _SECONDS_AFTER_SAVE = 1.0, 5.0


class ObserverCallback(Callback):
    """Passes a run's metrics on to its observers and its progress bar.

    Training waits for their calls, so that they neither see the agent within a step nor disturb the global
    generators. An observer that takes too long falls behind. If it uses the agent, it is dropped instead.
    """

    def __init__(self, trainer: Trainer) -> None:
        super().__init__(trainer)
        self._threads: dict[str, ObserverThread] = {}
        self._full_at: dict[str, float] = {}
        """When each observer's allowance will be full again."""
        self._sent_until, self._next_report = trainer.step, 0.0
        self.are_running = False
        self.failures: list[str] = []

    @property
    def want_rows(self) -> bool:
        return bool(self._threads)

    def start(self) -> None:
        trainer = self.trainer
        for number, (observer, config) in enumerate(trainer.plan.observers, 1):
            name = f"{observer.name} (number {number})" if observer.name in self._threads else observer.name
            self._threads[name] = ObserverThread(observer.cls, config, trainer.agent, trainer.step)
        try:
            path = trainer.writer.folder.path if trainer.writer else None
            self._call_all("start", [(decode(trainer.plan.config), path)])
        except BaseException:
            self._close()
            raise

    def on_sync(self) -> None:
        trainer, progress = self.trainer, self.trainer.options.progress
        if self._threads:
            self.send_rows(trainer.metrics.complete_until(trainer.step))
        if progress and (now := time.monotonic()) >= self._next_report:
            self._next_report = now + _SECONDS_BETWEEN_REPORTS
            progress(trainer.step, trainer.plan.steps, trainer.metrics.totals(last_bins=10)[1])

    on_training_end = on_sync

    def send_rows(self, until: int) -> None:
        if until > self._sent_until and self._threads:
            rows, self._sent_until = self.trainer.metrics.rows(self._sent_until, until), until
            if rows:
                self._call_all("metrics", [(row,) for row in rows])

    def end(self, summary: dict[str, Any]) -> list[str]:
        """Call each observer's `end`, and give the failures that this added."""
        known = len(self.failures)
        try:
            self._call_all("end", [(summary,)])
        finally:
            self._close()
        return self.failures[known:]

    def _stop_requested(self) -> bool:
        return self.trainer.watchdog.stop_asked_at is not None

    def _call_all(self, method: str, calls: Sequence[tuple[Any, ...]]) -> None:
        if not self._threads:
            return
        # What an observer or its library draws from the global generators must not change what is learned.
        states, self.are_running = global_states(), True
        try:
            for name in list(self._threads):
                self._call(name, method, calls)
        finally:
            self.are_running = False
            set_global_states(states)

    def _call(self, name: str, method: str, calls: Sequence[tuple[Any, ...]]) -> None:
        thread, began, is_end = self._threads[name], time.monotonic(), method == "end"
        full_at = max(self._full_at.get(name, began), began)
        allowance = 0.0 if thread.is_busy() else _ALLOWANCE_SECONDS - (full_at - began) * _ALLOWANCE_SHARE
        after_signal = _SECONDS_AFTER_SAVE if is_end else _SECONDS_BEFORE_SAVE

        def deadline() -> float:
            if thread.uses_agent:
                limit = max(thread.called_at, began) + thread.timeout
            elif is_end:
                limit = min(thread.called_at, began) + thread.timeout
            else:
                limit = began + min(allowance, thread.timeout)
            return min(limit, began + after_signal if self._stop_requested() else math.inf)

        thread.send(method, calls)
        try:
            has_returned = thread.wait(deadline)
        except BaseException:  # such as Ctrl-C, after which the agent is saved, and must be left alone
            self._threads.pop(name).close()
            raise
        self._full_at[name] = full_at + (time.monotonic() - began) / _ALLOWANCE_SHARE

        if (error := thread.error) is not None:
            self._threads.pop(name).close()
            if isinstance(error, KeyboardInterrupt | SystemExit):  # it asks to stop the program
                raise error
            self._note(f"The observer {name} failed in {thread.method} and was dropped: {cause(error)}")
        elif not has_returned and (thread.uses_agent or is_end):
            self._threads.pop(name).close()
            limit = (
                "when a signal stopped the run"
                if self._stop_requested()
                else f"after its timeout of {thread.timeout:g} seconds"
            )
            self._note(f"The observer {name} was still in {thread.method} {limit}, and was dropped.")
        elif not has_returned:
            self._note(
                f"The observer {name} was slow and fell behind. Training went on without waiting for it."
            )

    def _note(self, text: str) -> None:
        text = re.sub(r"(?<=://)[^/\s]*@", "", text)  # an error may quote an address with its password
        if text not in self.failures:
            self.failures.append(text)
            warnings.warn(text, stacklevel=1)

    def _close(self) -> None:
        while self._threads:
            self._threads.popitem()[1].close()
