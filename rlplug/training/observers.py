"""Tells observers and the progress bar about a run, and keeps observers' failures away from it."""

import time
import warnings
from typing import Any

from rlplug.errors import cause
from rlplug.plans.run_plan import RunPlan
from rlplug.training.circumstances import Progress
from rlplug.training.curve import Curve

_SECONDS_BETWEEN_REPORTS = 0.1


class Observers:
    """Whoever watches a run, from `step` on."""

    def __init__(self, plan: RunPlan, curve: Curve, step: int, progress: Progress | None) -> None:
        self._observers = {found.name: found.cls(options) for found, options in plan.observers}
        self._curve, self._budget, self._progress = curve, plan.steps, progress
        self._told_until, self._next_report = step, 0.0
        self.failures: list[str] = []

    def tell(self, event: str, *arguments: Any) -> None:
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
            for row in self._curve.rows(self._told_until, until):
                self.tell("metrics", row)
            self._told_until = until
