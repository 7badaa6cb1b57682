"""The MLflow observer. It uses a client of its own, so a run that the user's code has made active is left alone."""

import re
import time
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import mlflow
from filelock import FileLock
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from pydantic import Field

from rlplug import Observer

_RUN_ID = "mlflow-run-id.txt"
_SECONDS_BETWEEN_WRITES = 5.0
_LONGEST_KEY, _LONGEST_VALUE = 250, 5_000
_STATUSES = {"finished": "FINISHED", "reached target": "FINISHED", "failed": "FAILED", "diverged": "FAILED"}


class Mlflow(Observer):
    """Records the config as parameters, the curves and scores as metrics, and the findings as tags."""

    class Config(Observer.Config):
        tracking_uri: str | None = Field(
            None, description="The store or server. By default MLFLOW_TRACKING_URI, or else mlflow.db here."
        )
        experiment: str = Field("rlplug", description="It is created if need be.")
        run_name: str | None = Field(None, description="By default the name of the run's folder.")
        tags: dict[str, str] = Field({}, description="Further tags.")

    def start(self, run_config: dict[str, Any], path: Path | None) -> None:
        if path and not self.first_step:  # a run that failed before its first checkpoint may have left one
            (path / _RUN_ID).unlink(missing_ok=True)
        uri = self.config.tracking_uri or mlflow.get_tracking_uri()
        database = uri.removeprefix("sqlite:///").partition("?")[0] if uri.startswith("sqlite:///") else None
        # The workers of a comparison start together, and only one may lay out a new database.
        with FileLock(f"{database}.lock") if database else nullcontext():
            self._client = mlflow.MlflowClient(uri)
            self._id = self._continued_run(path) or self._new_run(run_config, path)
        self._waiting: list[Metric] = []
        self._written_at = time.monotonic()

    def _continued_run(self, path: Path | None) -> str | None:
        if path and (path / _RUN_ID).exists():
            with suppress(MlflowException):  # it was deleted, or is in another store
                self._client.update_run(run_id := (path / _RUN_ID).read_text().strip(), "RUNNING")
                return run_id
        return None

    def _new_run(self, run_config: dict[str, Any], path: Path | None) -> str:
        client, config = self._client, self.config
        if client.get_experiment_by_name(config.experiment) is None:
            with suppress(MlflowException):  # another worker was quicker
                client.create_experiment(config.experiment)
        experiment = client.get_experiment_by_name(config.experiment).experiment_id
        tags = config.tags | ({"rlplug.path": str(path.resolve())} if path else {})
        run_id = client.create_run(
            experiment, tags=tags, run_name=config.run_name or (path and path.name)
        ).info.run_id
        settings = {_key(name): str(value)[:_LONGEST_VALUE] for name, value in self.flat(run_config).items()}
        client.log_batch(run_id, params=[Param(*setting) for setting in settings.items()], synchronous=True)
        if path:
            (path / _RUN_ID).write_text(run_id)
        return run_id

    def metrics(self, row: dict[str, Any]) -> None:
        self._add(self.curves(row), row["step"])
        if time.monotonic() > self._written_at + _SECONDS_BETWEEN_WRITES:
            self._write()

    def end(self, summary: dict[str, Any]) -> None:
        scores = {name: value for name, value in self.flat(summary).items() if isinstance(value, int | float)}
        self._add({f"summary/{name}": value for name, value in scores.items()}, summary["steps"])
        findings = " ".join(f"{found['seen']} {found['fix']}" for found in summary["findings"])
        self._write(RunTag("rlplug.status", summary["status"]), RunTag("rlplug.findings", findings))
        self._client.set_terminated(self._id, _STATUSES.get(summary["status"], "KILLED"))

    def _add(self, values: dict[str, float], step: int) -> None:
        now = int(time.time() * 1000)
        self._waiting += [Metric(_key(name), float(value), now, step) for name, value in values.items()]

    def _write(self, *tags: RunTag) -> None:
        self._client.log_batch(self._id, self._waiting, tags=tags, synchronous=True)
        self._waiting, self._written_at = [], time.monotonic()


def _key(name: str) -> str:
    """MLflow takes few characters, and reads a name as a path."""
    parts = re.sub(r"[^\w./ -]", "_", name[:_LONGEST_KEY]).split("/")
    return "/".join(part if part.strip(".") else "_" for part in parts)
