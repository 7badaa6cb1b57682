"""Overrides, paths and counts take the same forms in every function, or get a message."""

from pathlib import Path

import pytest

import rlplug
from helpers import Scripted
from rlplug import RlplugError
from rlplug.config.run import merged_settings

SHORT = {"env": "FrozenLake-v1", "agent": "random", "steps": 5, "eval_episodes": 1}


@pytest.fixture
def run():
    return rlplug.train(**SHORT)


def test_overrides_reach_a_class():
    run = rlplug.train(**SHORT | {"env": Scripted}, overrides=["env.length=3"])
    assert run.evaluate().lengths == [3]
    assert merged_settings(None, {"envs": (Scripted, "a")}, ["envs.length=3"]) == {
        "envs": [{"name": Scripted, "length": 3}, {"name": "a", "length": 3}]
    }
    with pytest.raises(RlplugError, match="5 has no options"):
        rlplug.train(**SHORT, overrides=["steps.more=3"])


@pytest.mark.parametrize("overrides", ["env.map_name=8x8", [("env.map_name", "8x8")]])
def test_overrides_that_are_no_list_of_settings_are_named(run, overrides):
    for call in (
        lambda: rlplug.train(**SHORT, overrides=overrides),
        lambda: rlplug.compare(**SHORT, overrides=overrides),
        lambda: rlplug.compare(runs=[], overrides=overrides),
        lambda: rlplug.check("FrozenLake-v1", overrides=overrides),
        lambda: run.evaluate(overrides=overrides),
    ):
        with pytest.raises(RlplugError, match="overrides is a list of settings"):
            call()


def test_what_is_no_path_is_named(run):
    for call in (
        lambda: rlplug.train(Scripted),
        lambda: rlplug.train(**SHORT, out=3),
        lambda: rlplug.compare([run, run]),
        lambda: rlplug.compare(runs=[run]),
        lambda: rlplug.load(run),
        lambda: rlplug.resume(run),
        lambda: rlplug.table(run.agent),
        lambda: run.save(None),
        lambda: run.evaluate(record=True),
    ):
        with pytest.raises(RlplugError, match="should be a path"):
            call()


def test_a_tilde_means_the_home_folder_everywhere(run, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setattr("rlplug.views.plots.figure_bytes", lambda figure, kind: b"")
    rlplug.plot(run, "~/plot.png")
    rlplug.play(run, gif="~/episode.gif", max_steps=1)
    Path("home/short.yaml").write_text(str(SHORT))
    rlplug.train("~/short.yaml", out="~/run")
    assert len(rlplug.compare("~/run").runs) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


def test_counts_for_a_score_may_be_written_as_for_training(run):
    assert len(run.evaluate(1e1, max_steps=1e1).returns) == 10
    assert len(rlplug.evaluate("random", "FrozenLake-v1", 1e1).returns) == 10


@pytest.mark.parametrize("given", [{"max_steps": 0}, {"max_steps": -1}, {"seed": 2**32}, {"seed": 0.5}])
def test_a_limit_or_a_seed_that_cannot_hold_is_refused(run, given):
    for call in (
        lambda: run.evaluate(**given),
        lambda: rlplug.evaluate(run.agent, "FrozenLake-v1", **given),
        lambda: rlplug.play(run, **given),
    ):
        with pytest.raises(RlplugError, match=next(iter(given))):
            call()
