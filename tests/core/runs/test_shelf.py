"""Listing, describing, copying and overwriting runs."""

import json
import os
import shutil
from importlib.metadata import version
from pathlib import Path

import pytest

import rlplug
from helpers import ROOT, quick, write
from rlplug import RlplugError
from rlplug.runs.folder import move_aside
from rlplug.runs.locks import locked
from rlplug.views.listing import list_runs

OWN_ENV = """
    import gymnasium
    gymnasium.register("Pole-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=5)
"""


def train(out, env="CartPole-v1", agent="random", **settings):
    return rlplug.train(env=env, agent=agent, out=out, **{"steps": 20, "eval_episodes": 2} | settings)


def column(name, *folder, **options):
    return [run[name] for run in list_runs(*folder, **options).records()]


def bytes_in(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


def test_runs_are_listed_sorted_and_filtered(command):
    pole, cliff = train("runs/a"), train("runs/deep/b", "Taxi-v4", seed=3)
    train("runs/c", eval_episodes=0)
    for age, name in enumerate(["c", "a", "deep/b"]):
        os.utime(f"runs/{name}/run.json", (0, 1_700_000_000 - 1000 * age))
    assert column("path") == ["runs/c", "runs/a", "runs/deep/b"]
    assert column("score", sort="score") == [pole.summary["mean_return"], cliff.summary["mean_return"], None]
    assert column("path", sort="score", reverse=True) == ["runs/deep/b", "runs/a", "runs/c"]
    assert column("size", env="taxi") == [bytes_in("runs/deep/b")]
    assert column("path", env="cart*", status="finished", agent="RANDOM") == ["runs/c", "runs/a"]
    assert json.loads(command("runs", "runs/deep", "--json").out)[0]["seed"] == 3
    assert "3 runs" in command("runs").out
    assert "No runs" in command("runs", "--agent", "dqn").out
    assert "Did you mean score?" in command("runs", "--sort", "scor", code=2).err
    assert "Did you mean finished?" in command("runs", "--status", "finishd", code=2).err
    assert "no folder nowhere" in command("runs", "nowhere", code=2).err


def test_a_damaged_run_spoils_nothing(command):
    train("runs/whole")
    text = Path("runs/whole/run.json").read_text()
    data = json.loads(text)
    damages = ["", "[]", "\0\0", text[:99], "[" * 10**5, json.dumps(data | {"format": 99}), None]
    damages += [json.dumps(data | part) for part in ({"config": {}}, {"summary": {"mean_return": "high"}})]
    for number, damage in enumerate(damages):
        record = Path(shutil.copytree("runs/whole", f"runs/{number}"), "run.json")
        record.unlink() if damage is None else record.write_text(damage)
    assert column("status", sort="score") == ["finished", *["unreadable"] * len(damages)]
    assert "runs/3/run.json is damaged" in command("runs").out


def test_a_run_is_training_only_while_its_process_holds_it(command):
    train("run")
    Path("run/run.json").write_text(
        json.dumps(json.loads(Path("run/run.json").read_text()) | {"summary": {}})
    )
    assert (column("status", "run"), column("agent", "run")) == (["killed"], ["random"])
    with locked(Path("run")):
        assert "training" in command("describe", "run").out


def test_the_runs_of_earlier_releases_are_listed_described_and_copied(command):
    stored = list_runs(ROOT / "tests/core/runs").records()
    assert len(stored) == len([*ROOT.glob("tests/core/runs/**/run.json")]) > 0
    for number, run in enumerate(stored):
        assert run["agent"] in command("describe", run["path"]).out
        command("copy", run["path"], number, "--no-replay")
        assert column("score", str(number)) == [run["score"]]


def test_a_run_is_described_without_its_plugin_and_a_name_comes_before_a_folder(command):
    run = train("random", "Pole-v0", plugins=write("poles.py", OWN_ENV))
    Path("poles.py").unlink()
    assert rlplug.describe("random")["kind"] == "agent"
    assert rlplug.describe(run.path)["summary"]["mean_return"] == 5
    assert all(word in command("describe", "./random").out for word in ("poles.py", "steps: 20", "finished"))


@pytest.mark.parametrize("how", ["trained", "loaded", "command"])
def test_a_copy_without_its_replay_scores_alike(how, command):
    agent = quick("dqn", train_freq=500)
    run = train("run", agent=agent, steps=3000, eval_env={}, eval_every=1000, diagnose=False)
    if how == "command":
        command("copy", "run", "small", "--no-replay")
    else:
        (run if how == "trained" else rlplug.load("run")).save("small", replay=False)
    assert run.path.name == "run"
    assert bytes_in("small") < 0.6 * bytes_in("run")
    copy = rlplug.load("small")
    assert (copy.evaluate().returns, copy.metrics) == (run.evaluate().returns, run.metrics)
    assert copy.summary["mean_return"] == run.summary["mean_return"]
    with pytest.raises(RlplugError, match="only a policy"):
        rlplug.resume("small", steps=4000)
    assert "already holds" in command("copy", "run", "small", code=2).err
    assert "into itself" in command("copy", "run", "run/inner", code=2).err


def test_only_a_run_that_nobody_uses_is_moved_aside(monkeypatch):
    write("mine/metrics.csv", "a")
    assert move_aside(Path("mine")) is None
    for number in (1, 2):
        train("{run}", seed=number)
        assert rlplug.load(move_aside(Path("{run}"))).summary["seed"] == number
    train("{run}")
    with locked(Path("{run}")), pytest.raises(RlplugError, match="in use"):
        move_aside(Path("{run}"))
    monkeypatch.chdir("{run}")
    with pytest.raises(RlplugError, match="working folder"):
        move_aside(Path())


def test_a_variable_stands_for_the_plugin_flag(command, monkeypatch):
    adds_a_command = """
        import rlplug

        @rlplug.hookimpl
        def rlplug_commands():
            return {"greet": lambda: "hello"}
    """
    monkeypatch.setenv(
        "RLPLUG_PLUGINS", f"{write('my envs/poles.py', OWN_ENV)}, {write('greeting.py', adds_a_command)}"
    )
    assert command("greet").out == "hello\n"
    command("train", "--env", "Pole-v0", "--agent", "random", "--steps", 9, "--out", "run")
    assert "my envs/poles.py" in rlplug.describe("run")["imports"]
    monkeypatch.setenv("RLPLUG_PLUGINS", "gone.py")
    assert "RLPLUG_PLUGINS" in command("eval", "run", code=2).err
    assert command("--version").out == f"rlplug {version('rlplug')}\n"
