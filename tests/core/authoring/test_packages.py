"""Outside packages work once pip has installed them."""

import sys
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import rlplug
from helpers import ROOT, Scripted, pip_install, python, same_agents
from rlplug import RlplugError
from rlplug.registry.catalog import catalog

DEEP = [ROOT / "examples/rlplug-munchausen", ROOT / "examples/rlplug-c51"]


def install(*sources):
    """Install packages for this process, and return the variables with which a new process finds them."""
    env = pip_install("site", *sources)
    sys.path.append(env["PYTHONPATH"])
    catalog.cache_clear()
    return env


def test_new_packages_install_pass_their_checks_and_work_together():
    names = {"agent": "my-q", "deep-agent": "my-deep", "exploration": "Blur", "env": "hall_way"}
    for kind, name in names.items():
        rlplug.new(kind, name)
    env = install("./rlplug-my-q", "./rlplug-my-deep", "./rlplug-blur", "./rlplug-hall-way")
    env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    done = python("-m", "pytest", "-q", "-p", "no:cacheprovider", "--ignore", "site", env=env)
    assert "4 passed" in done.stdout
    assert rlplug.train(env="hall-way", agent="my-q", exploration="blur", steps=20_000).summary["regret"] == 0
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
    install(*sorted(set(ROOT.glob("examples/rlplug-*")) - set(DEEP)))
    for name in ("sarsa", "expected-sarsa", "dyna-q", "thompson", "windygridworld"):
        assert (report := rlplug.check(name)), str(report)
    # Fifteen steps is the known shortest way through the wind. On the cliff, SARSA keeps off the edge.
    assert rlplug.solve("windygridworld", within_limit=True).start_value == -15
    windy = rlplug.train(env="windygridworld", agent="dyna-q", exploration="thompson")
    assert windy.summary["mean_return"] == -15
    cliff = {"env": "CliffWalking-v1", "exploration": {"epsilon": 0.1}, "steps": 40_000, "eval_episodes": 1}
    assert rlplug.train(**cliff, agent="expected-sarsa").summary["mean_return"] == -15


def test_the_deep_example_plugins_pass_their_checks_resume_exactly_and_take_images():
    install(*DEEP)
    for name in ("munchausen", "c51"):
        assert (report := rlplug.check(name)), str(report)
        agent = {"name": name, "net_arch": [16]}
        settings = {"env": "CartPole-v1", "agent": agent, "steps": 1000, "eval_episodes": 0}
        rlplug.train(**settings, stop_at=500, out=name)
        assert same_agents(rlplug.resume(name), rlplug.train(**settings))
        pixels = Scripted(spaces.Box(0, 255, (26, 26, 3), np.uint8), script=lambda env, a: {"reward": a})
        small = agent | {"batch_size": 8, "learning_rate": 3e-3}
        summary = rlplug.train(env=pixels, agent=small, steps=400, eval_episodes=2).summary
        assert (summary["backend"][:5], summary["mean_return"]) == ("torch", 5), summary
    for name, most in (("munchausen", 30), ("c51", 100)):
        files = ROOT.glob(f"examples/rlplug-{name}/rlplug_{name}/*.py")
        assert 0 < sum(len(path.read_text().splitlines()) for path in files) < most
