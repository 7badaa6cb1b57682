"""A run's folder gives its config to train again, and its agent to save again."""

import os
from pathlib import Path

import numpy as np
import pytest
from gymnasium.wrappers import NormalizeObservation
from typer.testing import CliRunner

import rlplug
from rlplug.cli.main import app
from rlplug.config.reader import as_yaml, read_config
from tests.helpers import Scripted, quick, same_agents, write

LAKE = {"env": {"name": "FrozenLake-v1", "is_slippery": False}, "agent": "tabular-q", "eval_episodes": 2}


def command(*words):
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize(
    ("agent", "env"),
    [("tabular-q", "CartPole-v1"), ("dqn", "CartPole-v1"), ("ppo", "Pendulum-v1"), ("sac", "Pendulum-v1")],
)
def test_a_run_is_repeated_from_its_folder(agent, env, recwarn):
    first = rlplug.train(env=env, agent=quick(agent), steps=150, seed=3, eval_episodes=1, out="first")
    again = rlplug.train("first")
    assert again.config == first.config and same_agents(first, again)
    assert not [warning for warning in recwarn if "may not repeat" in str(warning.message)]
    assert not same_agents(first, rlplug.train("first", seed=4))


def test_settings_are_laid_over_a_stored_config():
    rlplug.train(**LAKE, steps=50, overrides=["agent.learning_rate=0.3"], out="first")
    config = rlplug.train("first", steps=60, overrides=["env.map_name=8x8", "agent.gamma=0.5"]).config
    assert config["env"] == {"name": "FrozenLake-v1", "is_slippery": False, "map_name": "8x8"}
    assert (config["steps"], config["agent"]["gamma"]) == (60, 0.5)
    assert rlplug.train("first", agent="tabular-q").config == rlplug.load("first").config
    assert rlplug.train("first", agent="random", overrides=["exploration=null"]).summary["agent"] == "random"


def test_training_again_asks_for_objects_and_imports_nothing():
    first = rlplug.train(env={"name": Scripted, "length": 3}, agent="tabular-q", steps=30, out="first")
    with pytest.raises(rlplug.RlplugError, match="came from Python"):
        rlplug.train("first")
    assert same_agents(first, rlplug.train("first", env=Scripted))

    write("marker.py", "open('imported', 'w').close()")
    record = Path("first/run.json")
    record.write_text(record.read_text().replace("<Scripted>", "marker:CartPole-v1"))
    with pytest.raises(rlplug.RlplugError, match="which is not here"):
        rlplug.train("first", overrides=["env.length=4"])
    assert not Path("imported").exists()


def test_a_run_of_an_older_format_is_trained_with_its_options_as_they_are_named_today():
    sample = Path(__file__).parents[1] / "runs/format2/ppo"
    with pytest.warns(UserWarning, match="may not repeat"):
        run = rlplug.train(sample, eval_episodes=0)
    assert run.agent.config == rlplug.load(sample).agent.config and run.summary["status"] == "finished"


def test_a_repeat_says_when_its_init_has_changed():
    rlplug.train(**LAKE, steps=50, out="source")
    rlplug.train(**LAKE, steps=50, init="source", out="first")
    rlplug.resume("source", steps=100)
    with pytest.warns(UserWarning, match="What has changed: the init"):
        rlplug.train("first")


def test_a_dry_run_prints_a_config_that_trains_the_same_run():
    write(
        "lakes.py", "import gymnasium\ngymnasium.register('Mine-v0', 'gymnasium.envs.toy_text:FrozenLakeEnv')"
    )
    flags = ["--env", "lakes:Mine-v0", "--steps", "200", "--set", "env.max_episode_steps=9"]
    write("resolved.yaml", command("train", *flags, "--dry-run"))
    assert not Path("runs").exists()
    assert read_config("resolved.yaml")["env"]["name"] == "lakes:Mine-v0"
    command("train", *flags, "--out", "direct")
    direct, printed = rlplug.load("direct"), rlplug.train("resolved.yaml", out="printed")
    assert printed.config == direct.config and same_agents(direct, rlplug.load("printed"))


def test_yaml_keeps_text_and_numbers_apart():
    data = {
        "text": ["1e3", "null", "true", "2027-01-08", "a: b", "ü\n"],
        "numbers": [1e-05, 1e22, -np.inf, None],
    }
    assert read_config(write("data.yaml", as_yaml(data))) == data


def test_the_loaded_checkpoint_is_the_one_that_is_saved():
    def only_at_first(env, action):
        return {"reward": float(action == (env.steps <= 100))}

    env = {"name": Scripted, "script": only_at_first}
    agent = {"name": "tabular-q", "learning_rate": 0.5, "gamma": 0}
    rlplug.train(env=env, agent=agent, steps=400, eval_every=100, eval_episodes=2, out="run")
    best, last = (rlplug.load("run", checkpoint=name) for name in ("best", "last"))
    assert not same_agents(best, last)
    for name, run in {"best": best, "last": last}.items():
        run.save(name)
        saved = rlplug.load(name)
        assert same_agents(saved, run) and saved.steps == run.steps and saved.metrics == run.metrics
    assert rlplug.load("best").summary == best.summary | {"status": "saved"}
    assert rlplug.resume("last", steps=410, env=env).steps == 410


@pytest.mark.parametrize("change", ["the folder", "the agent"])
def test_a_loaded_run_saves_the_agent_that_it_holds(change):
    rlplug.train(env="CliffWalking-v1", agent="tabular-q", steps=50, eval_episodes=0, out="run")
    run = rlplug.load("run")
    if change == "the folder":
        rlplug.resume("run", steps=100)
    else:
        step = {"obs": 0, "action": 1, "action_index": 1, "reward": 9.0, "next_obs": 1}
        run.agent.observe(rlplug.Transition(**step, terminated=True, truncated=False))
    run.save("copy")
    assert same_agents(rlplug.load("copy"), run) and not same_agents(rlplug.load("run"), run)


@pytest.mark.parametrize("given", ["instance", "name", "another instance", "bare instance"])
def test_saving_from_an_own_loop_keeps_the_normalizers_statistics(given):
    def make():
        return rlplug.make_env("CartPole-v1", wrappers=["NormalizeObservation"])

    env = make()
    settings = {
        "instance": {"env": env},
        "name": {"env": "CartPole-v1", "wrappers": ["NormalizeObservation"]},
        "another instance": {"env": make()},
        "bare instance": {"env": rlplug.make_env("CartPole-v1"), "wrappers": [NormalizeObservation]},
    }[given]
    agent = rlplug.make_agent("random", **settings)
    env.reset(seed=0)
    for _ in range(5):
        env.step(0)
    if given != "instance":
        with pytest.raises(rlplug.RlplugError, match=r"save\(agent, path, env=env\)"):
            rlplug.save(agent, "mine")
        assert not Path("mine").exists()
    rlplug.save(agent, "mine", env=None if given == "instance" else env)
    loaded = rlplug.load("mine", env="CartPole-v1", wrappers=["NormalizeObservation"]).make_env()
    saved, learned = (one.get_wrapper_attr("obs_rms") for one in (loaded, env))
    assert saved.count > 5 and np.array_equal([saved.mean, saved.var], [learned.mean, learned.var])


def test_an_environment_that_changes_the_working_folder_does_not_divert_a_run(tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()

    def wandering():
        os.chdir(elsewhere)
        return Scripted(script=lambda env, action: os.chdir(elsewhere))

    rlplug.train(env=wandering, agent="tabular-q", steps=20, out="run")
    assert rlplug.load(tmp_path / "run").steps == 20 and not [*elsewhere.iterdir()]
