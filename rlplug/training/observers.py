"""Tells observers and the progress bar about a run, and keeps observers' failures away from it."""

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rlplug.contracts.agent import Agent
from rlplug.contracts.seeding import global_states, set_global_states
from rlplug.errors import cause
from rlplug.plans.run_plan import RunPlan
from rlplug.training.circumstances import Progress
from rlplug.training.curve import Curve

_SECONDS_BETWEEN_REPORTS = 0.1


class Observers:
    """Whoever watches a run, from `step` on."""

    def __init__(
        self, plan: RunPlan, agent: Agent, curve: Curve, step: int, progress: Progress | None
    ) -> None:
        self._observers = {found.name: found.cls(options) for found, options in plan.observers}
        for observer in self._observers.values():
            observer.agent = agent
        self.are_at_work = False
        self._curve, self._budget, self._progress = curve, plan.steps, progress
        self._told_until, self._next_report = step, 0.0
        self.failures: list[str] = []

    @property
    def wait_for_rows(self) -> bool:
        return bool(self._observers)

    def tell(self, event: str, *arguments: Any) -> None:
        if self._observers:
            with self._at_work():
                self._call(event, *arguments)

    @contextmanager
    def _at_work(self) -> Iterator[None]:
        """What an observer or its library draws from the global generators is not to change what is learned."""
        states, self.are_at_work = global_states(), True
        try:
            yield
        finally:
            self.are_at_work = False
            set_global_states(states)

    def _call(self, event: str, *arguments: Any) -> None:
        for name, observer in list(self._observers.items()):
            try:
                getattr(observer, event)(*arguments)
            except Exception as error:
                del self._observers[name]
                self.failures.append(f"The observer {name} failed in {event} and was dropped: {cause(error)}")
                warnings.warn(self.failures[-1], stacklevel=1)

    def tell_progress(self, step: int) -> None:
        """Pass on the rows that can no longer change."""
        if self._observers:
            self.tell_rows(self._curve.settled(step))
        if self._progress and (now := time.monotonic()) >= self._next_report:
            self._next_report = now + _SECONDS_BETWEEN_REPORTS
            self._progress(step, self._budget, self._curve.recent_return())

    def tell_rows(self, until: int) -> None:
        if until > self._told_until and self._observers:
            rows, self._told_until = self._curve.rows(self._told_until, until), until
            with self._at_work():
                for row in rows:
                    self._call("metrics", row)
