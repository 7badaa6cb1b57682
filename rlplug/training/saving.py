"""Writes a run to its folder while it trains, and says when the next checkpoint is due."""

import time
from typing import Any

from rlplug.runs.checkpoint import Checkpoint
from rlplug.runs.folder import BEST, RunFolder
from rlplug.runs.record import Fingerprint, Record
from rlplug.training.curve import Curve

_SHARE = 0.01  # of the time, at most, for periodic checkpoints
_LEAST_WAIT, _LONGEST_WAIT = 0.5, 3.0  # seconds for which a due checkpoint waits for the episode to end


def write_metrics(folder: RunFolder, checkpoint: Checkpoint) -> None:
    curve = Curve.of(checkpoint)
    folder.write_metrics(curve.rows(), curve.columns)


class Saver:
    """Keeps a folder in step with a run."""

    def __init__(self, folder: RunFolder, record: Record, period: float) -> None:
        self.folder, self.record, self._period = folder, record, period
        self.due_at = time.monotonic() + period
        self.has_failed = False
        """Whether the latest checkpoint could not be written."""

    @property
    def overdue_at(self) -> float:
        """From when on a checkpoint is worth more than an exact resume."""
        return self.due_at + min(max(self._period / 10, _LEAST_WAIT), _LONGEST_WAIT)

    def write_summary(self, summary: dict[str, Any]) -> None:
        self.record = self.record.model_copy(update={"summary": summary})
        self.folder.write_record(self.record)

    def write_last(self, checkpoint: Checkpoint, began: float | None = None) -> None:
        """`began` is when the work on this checkpoint did."""
        self.has_failed = True
        self.folder.write_last(checkpoint)
        self.has_failed = False
        write_metrics(self.folder, checkpoint)
        self.write_summary(checkpoint.summary)
        now, wait = time.monotonic(), self._period
        if wait > 1 and began:  # whoever asks for less wants every checkpoint, at any cost
            wait = max(wait, (now - began) / _SHARE)
        self.due_at = now + wait

    def note_fingerprints(self, fingerprints: dict[str, Fingerprint]) -> None:
        self.record = self.record.model_copy(update={"fingerprints": fingerprints})
        self.folder.write_record(self.record)

    def note_inexact(self, **reasons: Any) -> None:
        """The latest resume turned out not to be exact."""
        *earlier, latest = self.record.resumes
        latest = latest.model_copy(update={"exact": False, **reasons})
        self.record = self.record.model_copy(update={"resumes": [*earlier, latest]})

    def write_best(self, checkpoint: Checkpoint) -> None:
        self.folder.write_policy(BEST, checkpoint)
