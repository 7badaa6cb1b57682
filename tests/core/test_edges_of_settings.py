"""Settings and arguments in their less usual forms: they take effect, or get a message."""

import sys
from pathlib import Path

import pytest

import rlplug
from helpers import Scripted, write
from rlplug import RlplugError
from rlplug.config.run import merged_settings
from rlplug.registry.catalog import catalog

SHORT = {"env": "FrozenLake-v1", "agent": "random", "steps": 5, "eval_episodes": 1}


@pytest.fixture
def run():
    return rlplug.train(**SHORT)


@pytest.mark.parametrize("agents", ["random", ["random"], ("random",)])
@pytest.mark.parametrize("as_list", [False, True])
def test_naming_an_entry_of_a_grid_again_keeps_its_options(agents, as_list):
    entry = {"name": "random", "gamma": 0.5}
    config = {"env": Scripted, "agents" if as_list else "agent": [entry] if as_list else entry}
    found = rlplug.compare(config, agents=agents, steps=5, seeds=1, eval_episodes=1, workers=0)
    assert found.runs[0].config["agent"]["gamma"] == 0.5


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


def test_more_episodes_alone_are_no_held_out_problem():
    rlplug.train(**SHORT, out="run")
    found = rlplug.compare(runs=["run"], eval_episodes=2)
    assert found.runs[0].held_out is None
    with pytest.raises(RlplugError, match="Did you mean FrozenLake-v1"):
        found.figure("FrozenLake")


def test_a_plugin_may_require_a_submodule_of_what_is_not_installed():
    offer = rlplug.Offer("absent.agents:Mine", requires={"absent.agents": "absent-agents"})
    rlplug.register("agent", "mine", offer)
    assert rlplug.available("agents")[-1]["missing"] == ["absent-agents"]


def test_the_settings_of_a_search_are_a_mapping():
    with pytest.raises(RlplugError, match="tune = 5"):
        rlplug.tune(**SHORT, tune=5)


def test_the_best_config_of_a_search_names_the_module_of_its_environment():
    source = """
        import gymnasium
        gymnasium.register("Pond-v0", "gymnasium.envs.toy_text:FrozenLakeEnv", max_episode_steps=5)
    """
    write("pond.py", source)
    search = {"trials": 1, "seeds": 1, "confirm_seeds": 1, "ranges": {"agent.gamma": [0.5]}}
    tuning = rlplug.tune(**SHORT | {"env": "pond:Pond-v0"}, tune=search, workers=0)
    del sys.modules["pond"], sys.modules["gymnasium"].registry["Pond-v0"]
    catalog.cache_clear()
    assert rlplug.train(tuning.config).summary["env"] == "Pond-v0"
