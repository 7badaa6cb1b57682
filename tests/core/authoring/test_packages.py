"""Outside packages, installed with pip."""

import json
from pathlib import Path

import pytest

import rlplug
from helpers import ROOT, cli, pip_install, python
from rlplug import RlplugError


def test_new_packages_install_pass_their_checks_and_work_together():
    for kind, name in (("agent", "my-q"), ("exploration", "Blur"), ("env", "hall_way")):
        cli("new", kind, name)
    env = pip_install("site", "./rlplug-my-q", "./rlplug-blur", "./rlplug-hall-way")
    assert (
        "3 passed"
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
    env = pip_install("site", *sorted(ROOT.glob("examples/rlplug-*")))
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
