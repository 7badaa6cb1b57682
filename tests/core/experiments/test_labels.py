"""Labels show only the options that differ, and a secret reaches the workers but no file, name or table."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import rlplug
from rlplug import RlplugError
from stateful import OneStep

KEY = "Zq81hunter2Zq81"


class Plant(OneStep):
    def __init__(self, api_key="", size=1, colour="red"):
        self.is_let_in = api_key == KEY

    def pay(self, action):
        return self.is_let_in


def holders_of_key():
    files = [path for path in Path().rglob("*") if path.is_file()]
    assert files
    return [path for path in files if KEY in str(path) or KEY.encode() in path.read_bytes()]


def test_a_comparison_shows_what_differs_and_no_secret(monkeypatch):
    monkeypatch.setenv("PLANT_KEY", KEY)
    rlplug.register("env", "plant", Plant)
    envs = [{"name": "plant", "api_key": key, "colour": "blue"} for key in (KEY, {"$env": "PLANT_KEY"})]
    with ThreadPoolExecutor(1) as executor:  # which gets its runs pickled, as any worker does
        found = rlplug.compare(envs=envs, agents="random", steps=5, seeds=1, executor=executor, out="out")
    assert [(row["env"], row["return"]) for row in found.rows] == [
        ("plant api_key=<secret>", 1),
        ("plant api_key=$PLANT_KEY", 1),
    ]
    assert KEY not in f"{found} {found.as_data()} {[run.config for run in found.runs]}"
    assert not holders_of_key()


def test_a_search_stores_no_secret():
    rlplug.register("env", "plant", Plant)
    settings = {"env": {"name": "plant", "api_key": KEY}, "agent": "tabular-q", "steps": 5, "workers": 0}
    tuning = rlplug.tune(**settings, tune={"trials": 1, "seeds": 1, "confirm_seeds": 1}, out="out")
    assert tuning.tuned == 1
    assert KEY not in repr(tuning)
    assert not holders_of_key()
    with pytest.raises(RlplugError, match=r"agent.api_key holds a secret.*\$env"):
        rlplug.tune(**settings, tune={"ranges": {"agent.api_key": [KEY]}})
