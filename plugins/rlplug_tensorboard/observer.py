"""The TensorBoard observer. It uses TensorBoard's own writer, so that a tabular run imports no torch."""

import time
from pathlib import Path
from typing import Any

from pydantic import Field
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from rlplug import Observer, RlplugError


class TensorBoard(Observer):
    """Writes the run's curves as TensorBoard's events."""

    class Config(Observer.Config):
        folder: str | None = Field(
            None, description="Where to write. By default tensorboard/ in the run's folder."
        )

    def start(self, run_config: dict[str, Any], path: Path | None) -> None:
        if not (folder := self.config.folder or (path and path / "tensorboard")):
            raise RlplugError("tensorboard needs a folder: give the run an out, or set its option folder.")
        self._writer = EventFileWriter(str(folder), flush_secs=5)
        if not self.config.folder:
            # TensorBoard then hides what a run that failed in this folder logged for the steps to come.
            restart = SessionLog(status=SessionLog.START)
            self._writer.add_event(
                Event(wall_time=time.time(), step=self.first_step + 1, session_log=restart)
            )

    def metrics(self, row: dict[str, Any]) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in self.curves(row).items()]
        self._writer.add_event(Event(wall_time=time.time(), step=row["step"], summary=Summary(value=values)))

    def end(self, summary: dict[str, Any]) -> None:
        self._writer.close()
