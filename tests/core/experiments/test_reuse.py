"""`compare` and `tune` reuse a stored run only if it still holds, however a change got there."""

import os
import shutil
import sqlite3
import sys
from contextlib import chdir, closing
from pathlib import Path

import numpy as np
import pytest
from pydantic import Field

import rlplug
from helpers import write
from stateful import Gamble, OneStep

pytestmark = pytest.mark.usefixtures("without_figures")


def compare(env, agent="tabular-q", **settings):
    rlplug.register("env", "changing", env)
    settings = {"steps": 50, "seeds": 2, "eval_episodes": 5, "workers": 0, "out": "out"} | settings
    return rlplug.compare(envs="changing", agents=agent, **settings)


def outcome(comparison):
    assert not comparison.failures
    return comparison.rows[0]["return"], {run.reused for run in comparison.runs}


def from_database():
    with closing(sqlite3.connect("prices.db")) as database:
        return database.execute("pragma user_version").fetchone()[0]


def to_database(value):
    with closing(sqlite3.connect("prices.db")) as database:
        database.execute(f"pragma user_version = {value}")


def from_helper():
    import helpers_without_init.prize

    return helpers_without_init.prize.PRIZE


def to_helper(value):
    write("helpers_without_init/prize.py", f"PRIZE = {value}")
    for name in ("helpers_without_init", "helpers_without_init.prize"):
        sys.modules.pop(name, None)
    shutil.rmtree("helpers_without_init/__pycache__", ignore_errors=True)


ROUTES = {
    "csv": (lambda: np.loadtxt("prices.csv"), lambda value: write("prices.csv", str(value))),
    "memmap": (lambda: np.memmap("prices.bin", np.int64, "r")[0], lambda v: np.int64(v).tofile("prices.bin")),
    "new file": (lambda: len([*Path("data").iterdir()]), lambda value: write(f"data/{value}", "")),
    "database": (from_database, to_database),
    "helper": (from_helper, to_helper),
    "argv": (lambda: int(sys.argv[-1]), lambda value: sys.argv.append(str(value))),
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_change_gives_the_new_score_and_a_growing_log_is_no_change(route, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["script"])
    monkeypatch.syspath_prepend(Path.cwd())
    read, change = ROUTES[route]

    class Priced(OneStep):
        def pay(self, action):
            with Path("steps.log").open("a") as log:
                log.write(".")
            return read()

    change(1)
    assert [outcome(compare(Priced)) for _ in range(2)] == [(1, {False}), (1, {True})]
    change(2)
    assert [outcome(compare(Priced)) for _ in range(2)] == [(2, {False}), (2, {True})]


def test_a_copied_project_is_judged_by_its_own_data():
    class Priced(OneStep):
        def pay(self, action):
            return np.loadtxt("prices.csv")

    write("first/prices.csv", "1")
    with chdir("first"):
        compare(Priced)
    shutil.copytree("first", "second")
    with chdir("second"):
        assert outcome(compare(Priced)) == (1, {True})
        write("prices.csv", "2")
        assert outcome(compare(Priced)) == (2, {False})


def test_a_change_that_only_the_policy_reaches_is_seen():
    prize = [1.0]

    class Corridor(OneStep):
        """It pays after 30 steps to the right, and any other step ends it."""

        def reset(self, **arguments):
            self.place = 0
            return super().reset(**arguments)

        def step(self, action):
            self.place += 1
            return 0, prize[0] * (self.place == 30), action == 0 or self.place == 30, False, {}

    rlplug.register("agent", "right", lambda obs, mask: 1)
    assert [outcome(compare(Corridor, "right")) for _ in range(2)] == [(1, {False}), (1, {True})]
    prize[0] = 5.0
    assert outcome(compare(Corridor, "right", seeds=3)) == (5, {False})
    prize[0] = 1.0
    assert [run.reused for run in compare(Corridor, "right", seeds=3).runs] == [True, True, False]


def test_a_changed_rule_and_a_changed_strategy_are_seen():
    choice = [0]

    class Paid(OneStep):
        def pay(self, action):
            return 1 + action

    class Fixed(rlplug.Exploration):
        def select(self, options):
            return choice[0]

    rlplug.register("agent", "rule", lambda obs, mask: choice[0])
    rlplug.register("exploration", "fixed", Fixed)
    found = []
    for choice[0] in (0, 0, 1):
        runs = compare(Paid, ["rule", "tabular-q"], explorations="fixed", seeds=1).runs
        found.append([(run.summary["training_return"], run.reused) for run in runs])
    assert found == [[(1, False)] * 2, [(1, True)] * 2, [(2, False)] * 2]


def test_data_that_no_episode_has_met_is_a_change_too():
    prices = np.ones(1000)

    class Priced(OneStep):
        def __init__(self):
            self.prices = prices.copy()

        def pay(self, action):
            return self.prices[0]

    compare(Priced)
    prices[-1] = 2
    assert outcome(compare(Priced)) == (1, {False})
    assert len(rlplug.compare(runs="out/runs").rankings) == 2


def test_an_environment_that_never_repeats_itself_is_reused_with_a_note():
    class Live(OneStep):
        def pay(self, action):
            return int.from_bytes(os.urandom(4))

    first, second = compare(Live), compare(Live)
    assert outcome(second) == (outcome(first)[0], {True})
    assert ["config and source alone" in str(found) for found in (first, second)] == [False, True]
    assert len(rlplug.compare(runs="out/runs").rankings) == 1
    search = {"trials": 1, "seeds": 1, "confirm_seeds": 1}
    settings = {"env": "changing", "agent": "tabular-q", "steps": 5, "workers": 0, "out": "search"}
    assert [len(rlplug.tune(**settings, tune=search).notes) for _ in range(2)] == [0, 1]


def test_reuse_plays_a_small_share_of_the_steps():
    steps = [0]

    class Counted(Gamble):
        def pay(self, action):
            steps[0] += 1
            return super().pay(action)

    compare(Counted, steps=5000, seeds=3)
    first, steps[0] = steps[0], 0
    assert outcome(compare(Counted, steps=5000, seeds=3))[1] == {True}
    assert steps[0] < first / 5


def test_another_setting_is_no_reuse():
    compare(Gamble)
    assert outcome(compare(Gamble, gamma=0.5))[1] == {False}


class Dial(rlplug.StepAgent):
    class Config(rlplug.StepAgent.Config):
        action: int = Field(0)

    def act(self, obs, mask=None):
        return self.config.action

    observe = state_dict = load_state_dict = lambda self, *_: {}


def test_a_study_goes_on_until_a_change_outdates_its_scores():
    prizes = [0, 1]

    class Paid(OneStep):
        def pay(self, action):
            return prizes[action]

    def tune():
        tried, search = [], {"trials": 6, "seeds": 1, "confirm_seeds": 1, "ranges": {"agent.action": [0, 1]}}
        how = {"workers": 0, "out": "my search 100%?", "progress": lambda done, *_: tried.append(done)}
        tuning = rlplug.tune(env="paid", agent="dial", steps=5, eval_episodes=2, tune=search, **how)
        return tuning.options["agent.action"], tuning.tuned, bool(tried)

    rlplug.register("env", "paid", Paid)
    rlplug.register("agent", "dial", Dial)
    assert [tune(), tune()] == [(1, 1, True), (1, 1, False)]
    assert [path.name for path in Path().iterdir()] == ["my search 100%?"]
    assert len([*Path("my search 100%?/reference").iterdir()]) == 1
    prizes[:] = 3, 2
    assert tune() == (0, 3, True)


def test_a_search_whose_trials_all_failed_starts_anew():
    class Priced(OneStep):
        def pay(self, action):
            return float(Path("price").read_text())

    rlplug.register("env", "priced", Priced)
    search = {"trials": 1, "seeds": 1, "confirm_seeds": 1}
    settings = {"env": "priced", "agent": "tabular-q", "steps": 5, "tune": search, "workers": 0, "out": "out"}
    with pytest.raises(rlplug.RlplugError, match="Every trial failed"):
        rlplug.tune(**settings)
    write("price", "3")
    assert rlplug.tune(**settings).tuned == 3


@pytest.mark.parametrize("out", ["out", True])
def test_an_environment_that_changes_the_working_folder_diverts_nothing(out):
    home = Path.cwd()
    (home / "elsewhere").mkdir()

    class Wandering(Gamble):
        def reset(self, **arguments):
            os.chdir(home / "elsewhere")
            return super().reset(**arguments)

    with chdir(home):
        found = compare(Wandering, out=out)
    with chdir(home):
        search = {"trials": 1, "seeds": 1, "confirm_seeds": 1}
        tuning = rlplug.tune(env="changing", agent="tabular-q", steps=5, tune=search, workers=0, out=out)
    assert not [*(home / "elsewhere").iterdir()]
    assert (tuning.path / "best.yaml").is_file()
    assert [rlplug.load(run.path).steps for run in found.runs] == [50, 50]
