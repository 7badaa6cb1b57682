"""An observer that is slow or hangs costs neither the run nor its result."""

import os
import random
import signal
import sqlite3
import threading
import time

import pytest

import rlplug
from helpers import Scripted, same_agents
from rlplug.training import observers

SETTINGS = {"env": Scripted, "agent": "tabular-q", "steps": 300, "eval_episodes": 1, "diagnose": False}


@pytest.fixture(autouse=True)
def no_thread_is_left(monkeypatch):
    monkeypatch.setattr(observers, "_ALLOWANCE_SECONDS", 0.2)
    yield
    for thread in threading.enumerate():
        if thread.name == "rlplug observer":
            thread.join(5)
            assert not thread.is_alive()


def hang():
    while True:
        time.sleep(0.01)


@pytest.mark.parametrize("uses_agent", [False, True])
@pytest.mark.parametrize("method", ["__init__", "start", "metrics", "end"])
def test_an_observer_that_hangs_is_dropped_and_changes_nothing(method, uses_agent):
    def hanging(self, *arguments):
        if uses_agent and method != "__init__":
            self.agent.q_values(0)
        hang()

    observer = type("Hanging", (rlplug.Observer,), {"timeout": 0.2, method: hanging})
    with pytest.warns(UserWarning, match="The observer Hanging"):
        run = rlplug.train(**SETTINGS, observers=[observer], out="run")
    assert same_agents(run, rlplug.train(**SETTINGS))
    assert rlplug.load("run").summary["status"] == "finished"
    assert "timeout of 0.2 seconds, and was dropped" in rlplug.load("run").summary["notes"][-1]


def test_an_observer_that_falls_behind_gets_every_row_and_finds_the_agent_between_steps():
    back, within_step, seen = threading.Event(), [False], []

    class Slow(Scripted):
        def step(self, action):
            within_step[0] = True
            if self.steps == 500:
                back.set()
                time.sleep(0.1)
            within_step[0] = False
            return super().step(action)

    class Late(rlplug.Observer):
        def metrics(self, row):
            assert back.wait(20)  # only training that goes on sets it
            self.agent.q_values(0)
            seen.append((row["step"], within_step[0]))

    with pytest.warns(UserWarning, match="fell behind"):
        run = rlplug.train(**SETTINGS | {"env": Slow, "steps": 1000}, observers=[Late])
    assert seen == [(row["step"], False) for row in run.metrics]
    assert not [note for note in run.summary["notes"] if "dropped" in note]


def test_many_short_delays_do_not_add_up():
    trained = threading.Event()

    class Dawdling(rlplug.Observer):
        def metrics(self, row):
            waited.append(not trained.wait(0.05))

    class Telling(Scripted):
        def step(self, action):
            if self.steps == 500:
                trained.set()
            return super().step(action)

    waited = []
    with pytest.warns(UserWarning, match="fell behind"):
        run = rlplug.train(**SETTINGS | {"env": Telling, "steps": 1000}, observers=[Dawdling])
    assert len(waited) == len(run.metrics) and sum(waited) < 40  # training goes on after a few


def test_all_calls_come_on_one_thread_and_the_run_stays_seeded():
    class Noisy(Scripted):
        def step(self, action):
            obs, _, *rest = super().step(action)
            return obs, random.random(), *rest

    class Database(rlplug.Observer):
        def __init__(self, config):
            self.connection = sqlite3.connect(":memory:")

        def metrics(self, row):
            self.connection.execute("select ?", [random.random() + self.agent.q_values(0)[0]])

        def end(self, summary):
            self.connection.close()

    run = rlplug.train(**SETTINGS | {"env": Noisy}, observers=[Database])
    assert same_agents(run, rlplug.train(**SETTINGS | {"env": Noisy}))
    assert not [note for note in run.summary["notes"] if "observer" in note]


def test_a_signal_saves_while_an_observer_hangs(monkeypatch):
    class Hanging(rlplug.Observer):
        timeout = 10

        def metrics(self, row):
            self.agent.q_values(0)
            os.kill(os.getpid(), signal.SIGTERM)
            hang()

    monkeypatch.setattr(observers, "_SECONDS_BEFORE_SAVE", 0.2)
    with pytest.warns(UserWarning, match="a signal stopped"), pytest.raises(rlplug.Interrupted):
        rlplug.train(**SETTINGS | {"steps": 10_000}, observers=[Hanging], out="run")
    saved = rlplug.load("run")
    assert saved.summary["status"] == "interrupted" and 0 < saved.steps < 10_000


def test_an_observer_that_is_listed_twice_runs_with_each_of_its_options():
    ended = []

    class Labelled(rlplug.Observer):
        class Config(rlplug.Observer.Config):
            label: str = ""

        def end(self, summary):
            ended.append(self.config.label)

    rlplug.train(**SETTINGS, observers=[{"name": Labelled, "label": label} for label in "ab"])
    assert ended == ["a", "b"]
