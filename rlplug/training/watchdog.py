"""Watches a run from a thread, so that it is saved and stopped on time however slow its environment is."""

import _thread
import faulthandler
import os
import signal
import socket
import sys
import threading
import time
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, Self

from rlplug.processes import STOP_SIGNALS
from rlplug.runs.record import Status

if TYPE_CHECKING:
    from rlplug.training.trainer import Trainer

GRACE_SECONDS = 2.0
"""How long a stop waits for the episode to end, and then again for the step to."""
_TICK_SECONDS = 0.1
_DEFAULT_HANDLERS = (signal.SIG_DFL, signal.default_int_handler)


class Abandoned(BaseException):
    """Raised into a step that takes too long. Like Ctrl-C, it passes an environment's `except Exception`."""

    def __init__(self, *, agent_is_consistent: bool) -> None:
        self.agent_is_consistent = agent_is_consistent


class Watchdog:
    """Turns Ctrl-C, SIGTERM and SIGHUP into a request to stop. Handlers that the caller has installed are left alone.

    A run that takes no step for `stall_seconds` is stopped too. If the run owns its process, that is ended
    where nothing else helps.
    """

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._stall_seconds, self._may_exit = trainer.options.stall_seconds, trainer.options.owns_process
        self.stop_asked_at: float | None = None
        self.stalled = False
        self._signals: dict[int, Any] = {}
        self._has_had_signal = False
        self._interrupting = self._abandoned = self._done = self._gave_up = self._terminated = False

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._receiver, self._sender = (stack.enter_context(end) for end in socket.socketpair())
            self._receiver.settimeout(_TICK_SECONDS)
            self._sender.setblocking(False)
            if threading.current_thread() is threading.main_thread():
                self._take_signals(stack)
            thread = threading.Thread(target=self._watch, name="rlplug watchdog", daemon=True)
            thread.start()
            stack.callback(thread.join)
            self._undo = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done = True
        self._sender.send(b"\0")
        self._undo.close()

    def _take_signals(self, stack: ExitStack) -> None:
        for number in STOP_SIGNALS:
            if signal.getsignal(number) in _DEFAULT_HANDLERS:
                self._signals[number] = signal.signal(number, self._handle)
                stack.callback(signal.signal, number, self._signals[number])
        # Python runs no handler while the main thread is in C, but it writes the signal's number here.
        if (earlier := signal.set_wakeup_fd(self._sender.fileno())) != -1:
            signal.set_wakeup_fd(earlier)  # an event loop needs it more
        else:
            stack.callback(signal.set_wakeup_fd, -1)
        _with_signals.append(self)
        stack.callback(_with_signals.remove, self)

    def give_signals_back(self) -> None:
        """Restore the earlier handlers in a process that the environment has forked."""
        signal.set_wakeup_fd(-1)
        for number, handler in self._signals.items():
            signal.signal(number, handler)

    def _handle(self, number: int, frame: Any) -> None:
        now = time.monotonic()
        if self._interrupting:
            self._interrupting = False
        elif not self._has_had_signal:
            self._has_had_signal, self._terminated = True, number != signal.SIGINT
            self.stop_asked_at = self.stop_asked_at or now
            if self._trainer.status is Status.TRAINING:
                return
        # A scheduler may signal both the process and its group. Any other second signal acts at once.
        elif number == signal.SIGINT or now - (self.stop_asked_at or now) > 3 * GRACE_SECONDS:
            signal.signal(number, self._signals[number])
            signal.raise_signal(number)
        else:
            return
        trainer = self._trainer
        if not self._done and (trainer.agent_is_idle or (self.stalled and not self._abandoned)):
            self._abandoned = True
            raise Abandoned(agent_is_consistent=trainer.agent_is_idle)

    def _heartbeat(self) -> object:
        """Give a value that changes with every step, in training and in evaluation, and with the status."""
        return self._trainer.step, self._trainer.validation.counter.step, self._trainer.status

    def _watch(self) -> None:
        beat, beat_at = self._heartbeat(), time.monotonic()
        while not self._done:
            with suppress(TimeoutError):
                if heard := set(self._receiver.recv(64)) & self._signals.keys():
                    self._terminated |= self.stop_asked_at is None and heard != {signal.SIGINT}
                    self.stop_asked_at = self.stop_asked_at or time.monotonic()
            now = time.monotonic()
            if (latest := self._heartbeat()) != beat:
                beat, beat_at = latest, now
            if self._stall_seconds and self.stop_asked_at is None:
                self._arm_last_resort(self._stall_seconds)
                if now - beat_at > self._stall_seconds:
                    self.stalled, self.stop_asked_at = True, now - GRACE_SECONDS
            if self._done:
                break
            if self.stop_asked_at is None:
                if self._trainer.checkpoints.is_overdue():
                    self._try_saving(Status.TRAINING)
            elif now - self.stop_asked_at > GRACE_SECONDS:
                self._force_stop(now - max(beat_at, self.stop_asked_at + GRACE_SECONDS))
        if self._stall_seconds and self._may_exit:
            faulthandler.cancel_dump_traceback_later()

    def _try_saving(self, status: Status) -> bool:
        # The environment may change its attributes meanwhile. A lasting fault shows at the run's next sync.
        with suppress(Exception):
            return self._trainer.checkpoints.save_while_waiting(status)
        return False

    def _arm_last_resort(self, stall_seconds: float) -> None:
        """Have faulthandler end the process, since code that hangs with the GIL held stops this thread too."""
        if self._may_exit and sys.__stderr__:
            faulthandler.dump_traceback_later(
                stall_seconds + 15 * GRACE_SECONDS, exit=True, file=sys.__stderr__
            )

    def _force_stop(self, stuck_seconds: float) -> None:
        if self._signals and not self._interrupting:
            self._interrupting, number = True, max(self._signals)
            if hasattr(signal, "pthread_kill"):  # which, unlike the other way, ends a sleep or a read
                signal.pthread_kill(threading.main_thread().ident or 0, number)
            else:
                _thread.interrupt_main(signal.Signals(number))
        # A run that is saved already gets longer, as its environment may take a while to close.
        patience = GRACE_SECONDS * (1 if self._trainer.status is Status.TRAINING else 2)
        if stuck_seconds > patience and not self._gave_up:
            self._gave_up = self._try_saving(Status.FAILED if self.stalled else Status.INTERRUPTED)
            if (self._gave_up and (self._terminated or self._may_exit)) or (self.stalled and self._may_exit):
                os._exit(130)


_with_signals: list[Watchdog] = []


def _after_fork() -> None:
    for watchdog in _with_signals[:1]:
        watchdog.give_signals_back()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
