"""The real libraries, with a local store and in offline mode."""

import json
import socket
from pathlib import Path

import pytest

import rlplug
from helpers import Scripted
from rlplug.training import observers

OFFLINE = {
    "DO_NOT_TRACK": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_MODE": "offline",
    "WANDB_SILENT": "true",
    "WANDB_X_DISABLE_MACHINE_INFO": "true",
    "WANDB_X_DISABLE_META": "true",
    "WANDB_X_DISABLE_STATS": "true",
}


@pytest.fixture(autouse=True)
def nothing_leaves_the_test(monkeypatch, tmp_path):
    folders = {f"WANDB_{kind}_DIR": str(tmp_path / "wandb-home") for kind in ("CACHE", "CONFIG", "DATA")}
    for name, value in (OFFLINE | folders).items():
        monkeypatch.setenv(name, value)


class Worded(Scripted):
    def __init__(self, fails_at=None, api_key=None):
        super().__init__(script=lambda env, action: {"info": {"end": "50% (or ../so)"}})
        self.fails_at = fails_at

    def step(self, action):
        if self.steps == self.fails_at:
            raise OSError("The simulator has gone.")
        return super().step(action)


SETTINGS = {"env": Worded, "agent": "tabular-q", "steps": 200, "info": ["end"], "eval_every": 100}
KEYED = {"name": Worded, "api_key": "hunter2"}


def files_with(secret):
    return [file for file in Path().rglob("*") if file.is_file() and secret in file.read_bytes()]


def curve(run, name):
    return [(row["step"], row[name]) for row in run.metrics if row[name] is not None]


def fail_at_once(settings, out):
    with pytest.raises(OSError, match="has gone"):
        rlplug.train(**settings | {"env": {"name": Worded, "fails_at": 0}}, out=out)


def test_mlflow_gets_one_run_across_a_resume_and_hears_of_a_failure(tmp_path):
    import mlflow

    uri = f"sqlite:///{tmp_path}/store.db"
    settings = SETTINGS | {"observers": [{"name": "mlflow", "tracking_uri": uri, "tags": {"team": "a"}}]}
    rlplug.train(**settings, stop_at=100, out="run")
    client = mlflow.MlflowClient(uri)
    experiment = [client.get_experiment_by_name("rlplug").experiment_id]
    assert [found.info.status for found in client.search_runs(experiment)] == ["KILLED"]
    run = rlplug.resume("run", env=Worded)
    assert not [note for note in run.summary["notes"] if "observer" in note]
    [stored] = client.search_runs(experiment)
    assert (stored.info.status, stored.info.run_name, stored.data.tags["team"]) == ("FINISHED", "run", "a")
    assert (stored.data.params["agent.name"], stored.data.metrics["summary/steps"]) == (
        "tabular-q@tabular",
        200,
    )
    assert run.findings[0].seen in stored.data.tags["rlplug.findings"]
    for name in ("mean_return", "eval_return", "action/1"):
        history = client.get_metric_history(stored.info.run_id, name)
        assert sorted((point.step, point.value) for point in history) == curve(run, name)
    assert [value for name, value in stored.data.metrics.items() if name.startswith("info/end")] == [1]
    fail_at_once(settings, "again")
    rlplug.train(**settings | {"steps": 5, "env": KEYED}, out="again")
    assert not files_with(b"hunter2")
    entries = [(found.info.status, found.data.params["steps"]) for found in client.search_runs(experiment)]
    assert sorted(entries) == [("FAILED", "200"), ("FINISHED", "200"), ("FINISHED", "5")]
    assert mlflow.active_run() is None


def test_a_silent_mlflow_server_costs_no_run_and_its_password_reaches_no_file(monkeypatch):
    from rlplug_mlflow.observer import Mlflow

    monkeypatch.setattr(observers, "_ALLOWANCE_SECONDS", 0.2)
    monkeypatch.setattr(Mlflow, "timeout", 1.0)
    with socket.create_server(("127.0.0.1", 0)) as server:  # it takes connections, and never answers
        uri = f"http://ann:hunter2@127.0.0.1:{server.getsockname()[1]}"
        with pytest.warns(UserWarning, match="The observer mlflow"):
            run = rlplug.train(**SETTINGS, observers=[{"name": "mlflow", "tracking_uri": uri}], out="run")
    assert run.summary["status"] == "finished"
    assert [note for note in rlplug.load("run").summary["notes"] if "mlflow was slow" in note]
    assert not files_with(b"hunter2")


def test_an_error_that_quotes_a_password_is_noted_without_it():
    class Refused(rlplug.Observer):
        def start(self, run_config, path):
            raise OSError("A request to https://ann:hunter@2@tracker/api failed.")

    with pytest.warns(UserWarning, match="to https://tracker/api failed"):
        run = rlplug.train(**SETTINGS, observers=[Refused])
    assert "hunter" not in str(run.summary)


def test_tensorboard_hides_the_curves_of_a_run_that_failed_in_the_folder():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    settings = SETTINGS | {"observers": ["tensorboard"]}
    rlplug.train(**settings, seed=1, out="other")
    Path("run").mkdir()
    Path("other/tensorboard").rename("run/tensorboard")
    rlplug.train(**settings, stop_at=100, out="run")
    run = rlplug.resume("run", env=Worded)
    events = EventAccumulator("run/tensorboard").Reload().Scalars("mean_return")
    assert [(event.step, event.value) for event in events] == curve(run, "mean_return")


def wandb_records(file):
    """The file is a log in LevelDB's layout: blocks of 32 KiB, with 7 bytes before each piece of a record."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, place, pieces = file.read_bytes(), 7, b""
    while place + 7 <= len(content):
        if -place % 32768 in range(1, 7):
            place += -place % 32768
            continue
        size, kind = int.from_bytes(content[place + 4 : place + 6], "little"), content[place + 6]
        pieces, place = pieces + content[place + 7 : place + 7 + size], place + 7 + size
        if kind in (1, 4):  # whole, or the last piece
            yield Record.FromString(pieces)
            pieces = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_wandb_gets_the_config_the_curves_and_the_summary():
    import wandb

    settings = SETTINGS | {"observers": [{"name": "wandb", "project": "trial"}]}
    try:
        fail_at_once(settings, "run")
        failed = Path("run/wandb-run-id.txt").read_text()
        run = rlplug.train(**settings | {"env": KEYED}, out="run")
    finally:
        wandb.teardown()
    assert not files_with(b"hunter2")
    assert not run.summary["notes"]
    [file] = [file for file in Path("run/wandb").glob("offline-run-*/*.wandb") if failed not in file.name]
    records = [*wandb_records(file)]
    history = [values(record.history.item) for record in records if record.HasField("history")]
    for name in ("mean_return", "eval_return", "action/1"):
        assert [(row["_step"], row[name]) for row in history if name in row] == curve(run, name)
    assert {record.run.project for record in records if record.HasField("run")} == {"trial"}
    assert (
        values(item for record in records for item in record.config.update)["agent.name"]
        == "tabular-q@tabular"
    )
    summary = values(item for record in records for item in record.summary.update)
    assert (summary["summary/status"], summary["summary/eval_episodes"]) == ("finished", 20)
