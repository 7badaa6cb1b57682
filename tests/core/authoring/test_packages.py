"""Outside packages, installed with pip."""

import json
import os
from pathlib import Path

import pytest

import rlplug
from helpers import ROOT, cli, pip_install, python
from rlplug import RlplugError


def installed(*sources):
    """The variables with which a new process finds the packages, the tests' helpers, and this rlplug."""
    paths = [pip_install("site", *sources)["PYTHONPATH"], str(ROOT / "tests"), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, paths))}


def test_new_packages_install_pass_their_checks_and_work_together():
    for kind, name in (
        ("agent", "my-q"),
        ("deep-agent", "my-deep"),
        ("exploration", "Blur"),
        ("env", "hall_way"),
    ):
        cli("new", kind, name)
    env = installed("./rlplug-my-q", "./rlplug-my-deep", "./rlplug-blur", "./rlplug-hall-way")
    assert (
        "4 passed"
        in python("-m", "pytest", "-q", "-p", "no:cacheprovider", "--ignore", "site", env=env).stdout
    )
    words = ["train", "--env", "hall-way", "--agent", "my-q", "--exploration", "blur", "--steps", 20_000]
    assert json.loads(cli(*words, "--json", env=env).stdout)["regret"] == 0
    assert len(Path("rlplug-my-q/rlplug_my_q/agent.py").read_text().splitlines()) <= 30
    assert len(Path("rlplug-blur/rlplug_blur/exploration.py").read_text().splitlines()) <= 10


def test_new_refuses_bad_names_and_overwrites_nothing():
    rlplug.new("agent", "mine")
    for name, message in (
        ("mine", "is there already"),
        ("dqn", "is taken"),
        ("../up", "cannot name a package"),
    ):
        with pytest.raises(RlplugError, match=message):
            rlplug.new("agent", name)


def test_the_example_plugins_install_pass_their_checks_and_learn():
    env = installed(*sorted(ROOT.glob("examples/rlplug-*")))
    script = """
import rlplug
for name in ("sarsa", "expected-sarsa", "dyna-q", "thompson", "windygridworld"):
    assert (report := rlplug.check(name)), str(report)
print(rlplug.solve("windygridworld", within_limit=True).start_value)
print(rlplug.train(env="windygridworld", agent="dyna-q", exploration="thompson").summary["mean_return"])
cliff = {"env": "CliffWalking-v1", "exploration": {"epsilon": 0.1}, "steps": 40_000, "eval_episodes": 1}
print(rlplug.train(**cliff, agent="expected-sarsa").summary["mean_return"])
"""
    # Fifteen steps is the known shortest way through the wind. On the cliff, SARSA keeps off the edge.
    assert python("-c", script, env=env).stdout.split() == ["-15.0", "-15.0", "-15.0"]


def test_the_deep_example_plugins_pass_their_checks_resume_exactly_and_take_images():
    env = installed(ROOT / "examples/rlplug-munchausen", ROOT / "examples/rlplug-c51")
    script = """
import numpy as np, rlplug
from gymnasium import spaces
from helpers import Scripted, same_agents

for name in ("munchausen", "c51"):
    assert (report := rlplug.check(name)), str(report)
    settings = {"env": "CartPole-v1", "agent": {"name": name, "net_arch": [16]}, "steps": 1000, "eval_episodes": 0}
    rlplug.train(**settings, stop_at=500, out=name)
    assert same_agents(rlplug.resume(name), rlplug.train(**settings))
    pixels = Scripted(spaces.Box(0, 255, (26, 26, 3), np.uint8), script=lambda env, action: {"reward": action})
    small = {"name": name, "net_arch": [16], "batch_size": 8, "learning_rate": 3e-3}
    summary = rlplug.train(env=pixels, agent=small, steps=400, eval_episodes=2).summary
    assert (summary["backend"][:5], summary["mean_return"]) == ("torch", 5), summary
"""
    python("-c", script, env=env)
    for name, most in (("munchausen", 30), ("c51", 100)):
        files = ROOT.glob(f"examples/rlplug-{name}/rlplug_{name}/*.py")
        assert 0 < sum(len(path.read_text().splitlines()) for path in files) < most
