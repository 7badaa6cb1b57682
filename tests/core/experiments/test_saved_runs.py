"""Comparisons of runs that are already there."""

import shutil
from pathlib import Path

import gymnasium
import pytest

import rlplug
from helpers import write
from rlplug import RlplugError
from stateful import OneStep

pytestmark = pytest.mark.usefixtures("without_figures")

LAKE = {"envs": "FrozenLake-v1", "steps": 2000, "eval_episodes": 20, "workers": 0}


def test_finished_runs_of_different_problems_are_not_pooled():
    for seed, gravity in enumerate((9.8, 1.0)):
        env = gymnasium.make("Pendulum-v1", g=gravity)
        rlplug.train(env=env, agent="random", steps=1, seed=seed, eval_episodes=1, out=f"all/{seed}")
    assert [row["env"] for row in rlplug.compare(runs="all").rows] == ["Pendulum-v1", "Pendulum-v1 (2)"]


def test_finished_runs_on_data_that_no_attribute_holds_are_pooled_only_while_it_is_the_same():
    prices = []

    class Priced(OneStep):
        def pay(self, action):
            return prices[-1]

    rlplug.register("env", "priced", Priced)
    for seed, price in enumerate((1, 1, 2)):
        prices.append(price)
        rlplug.train(env="priced", agent="random", steps=1, seed=seed, eval_episodes=1, out=f"all/{seed}")
    assert [(row["seeds"], row["return"]) for row in rlplug.compare(runs="all").rows] == [(2, 1), (1, 2)]


def test_runs_under_one_name_are_labelled_by_what_differs():
    for number, (size, rate) in enumerate([("4x4", 0.1), ("4x4", 0.5), ("8x8", 0.1)]):
        env, agent = {"name": "FrozenLake-v1", "map_name": size}, {"name": "tabular-q", "learning_rate": rate}
        rlplug.train(env=env, agent=agent, steps=100, eval_episodes=1, out=f"all/{number}")
    found = rlplug.compare("all")
    assert sorted((row["env"], row["agent"]) for row in found.rows) == [
        ("FrozenLake-v1 map_name=4x4", "tabular-q learning_rate=0.1"),
        ("FrozenLake-v1 map_name=4x4", "tabular-q learning_rate=0.5"),
        ("FrozenLake-v1 map_name=8x8", "tabular-q"),
    ]
    assert {run.threshold for run in found.runs} == {0.7}


def test_a_saved_comparison_comes_back_as_it_was_without_the_runs_that_it_outdated():
    agents = [{"name": "tabular-q", "label": "mine"}, lambda obs, mask: 1 / 0]
    first = rlplug.compare(**LAKE, agents=agents, seeds=2, gamma=0.5, out="out")
    second = rlplug.compare(**LAKE, agents=agents, seeds=12, threshold=0.01, out="out")
    shutil.move("out", "moved")
    assert rlplug.compare("moved").rows == second.rows
    assert rlplug.compare("moved/earlier-1").rows == first.rows
    assert second.rows[0]["steps_to_threshold"] and second.rows[1]["failed"] == 12
    assert len(rlplug.compare(runs=["moved", "moved"]).runs) == 12


def test_a_report_gives_way_only_to_one_that_holds_all_its_runs():
    def figures(folder):
        return sorted(path.name for path in Path(folder).glob("*.png"))

    grid = {"agents": "random", "seeds": 1, "eval_episodes": 1, "workers": 0, "out": "out"}
    rlplug.compare(envs="Taxi-v4", **grid)
    assert rlplug.compare(envs=["CartPole-v1", "Taxi-v4"], **grid).earlier is None
    both, report = figures("out"), Path("out/report.html").read_bytes()
    assert both == ["figure-1-CartPole-v1.png", "figure-2-Taxi-v4.png"]
    earlier = rlplug.compare(envs="FrozenLake-v1", **grid).earlier
    assert (figures("out"), figures(earlier)) == (["figure-1-FrozenLake-v1.png"], both)
    assert (earlier / "report.html").read_bytes() == report
    write("out/comparison.json", "{")
    with pytest.raises(RlplugError, match="comparison.json is damaged"):
        rlplug.compare("out")


def test_a_comparison_as_the_first_release_saves_it_on_windows_opens():
    run = rlplug.train(env="CartPole-v1", agent="random", steps=50, eval_episodes=1, out="saved/runs/only")
    listing = r"""{"thresholds": {"pole": 9.5}, "runs": [{"env": "pole", "agent": "dice", "exploration": null,
        "seed": 0, "steps": 50, "error": null, "folder": "elsewhere\\runs\\only"}]}"""
    write("saved/comparison.json", listing)
    (found,) = rlplug.compare("saved").runs
    assert (found.env, found.agent, found.threshold, found.summary) == ("pole", "dice", 9.5, run.summary)


def test_runs_of_one_name_in_different_folders_are_not_confused():
    for seed, folder in enumerate(["runs/a", "other/a"]):
        rlplug.train(env="CartPole-v1", agent="random", steps=50, seed=seed, eval_episodes=1, out=folder)
    rlplug.compare(runs="other/a", out="out")
    assert rlplug.compare("out").runs[0].summary["seed"] == 1
    assert rlplug.compare(runs="runs/a", out="out").earlier
