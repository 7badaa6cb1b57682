import csv
import errno
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import rlplug
from helpers import (
    STRATEGIES,
    Scripted,
    cli,
    episode_rows,
    python,
    quick,
    same_agents,
    without_timings,
    write,
)
from rlplug import RlplugError
from rlplug.authoring.sameness import same
from rlplug.runs.folder import RunFolder
from stateful import Long


def stored(path):
    state = RunFolder(Path(path)).read_checkpoint(resumable=True)
    rows = without_timings(csv.DictReader(Path(path, "metrics.csv").read_text().splitlines()))
    return state.agent, state.explorer, state.rng, rows


def test_a_run_resumed_in_a_new_process_ends_bit_for_bit_like_an_unbroken_one():
    small = {"name": "dqn", "net_arch": [16, 16], "batch_size": 16}
    cases = [
        {"env": env, "agent": agent, "exploration": strategy}
        for strategy in STRATEGIES
        for env, agent in [("Taxi-v4", "tabular-q"), ("CartPole-v1", "tabular-q"), ("CartPole-v1", small)]
    ]
    cases += [
        {
            "env": "Taxi-v4",
            "agent": {**small, "prioritized": True, "buffer_size": 700, "tau": 0.3},
            "eval_every": 300,
        },
        {"env": "Blackjack-v1", "agent": {**small, "replay": False}},
        {"env": "FrozenLake-v1", "agent": {"name": "tabular-q", "double": True, "initial_q": "random"}},
        {"env": "CartPole-v1", "agent": "random"},
    ]
    settings = {"steps": 2000, "eval_episodes": 1, "diagnose": False}
    for number, case in enumerate(cases):
        rlplug.train(**case, **settings, out=f"straight/{number}")
        paused = rlplug.train(**case, **settings, out=f"paused/{number}", stop_at=1000)
        assert 1000 <= paused.steps < 2000
    python("-c", f"import rlplug; [rlplug.resume(f'paused/{{n}}') for n in range({len(cases)})]")
    for number, case in enumerate(cases):
        assert same(stored(f"straight/{number}"), stored(f"paused/{number}")), case
        assert rlplug.load(f"paused/{number}").summary["notes"] == []


def test_a_pixel_run_resumes_exactly_and_rewrites_only_what_changed():
    settings = {
        "env": lambda: Scripted(spaces.Box(0, 255, (36, 36), np.uint8), length=20),
        "wrappers": [{"name": "FrameStackObservation", "stack_size": 2}],
        "agent": quick("dqn", train_freq=120),
        "exploration": "ucb",
        "steps": 2160,
        "eval_episodes": 0,
    }
    rlplug.train(**settings, out="straight")
    rlplug.train(**settings, out="paused", stop_at=2040)
    before = {path: path.stat().st_mtime_ns for path in Path("paused/checkpoints/pieces").iterdir()}
    rlplug.resume("paused", env=settings["env"])
    assert same(stored("straight"), stored("paused"))
    assert len(before) >= 2
    assert all(path.stat().st_mtime_ns == written for path, written in before.items())


KILLED = """
import itertools, os, sys, time, rlplug
out, renames = sys.argv[1], itertools.count(1)

def die(event, arguments):
    if event == "os.rename" and out in str(arguments[1]) and next(renames) == int(sys.argv[2]):
        os._exit(9)

sys.addaudithook(die)
# On this clock a checkpoint is always due, and never so late that it must be taken within an episode.
ticks = itertools.count()
time.monotonic = lambda: next(ticks) * 1e-5
rlplug.train(env="CartPole-v1", agent="tabular-q", steps=2500, checkpoint_seconds=1e-6, out=out)
"""


def test_a_killed_run_resumes_to_the_same_end():
    """It dies as it is about to put a file in place: once for each of a checkpoint's three files."""
    rlplug.train(env="CartPole-v1", agent="tabular-q", steps=2500, out="straight")
    unfinished = set()
    for rename in (15, 16, 17):
        python("-c", KILLED, out := f"killed{rename}", rename, code=9)
        unfinished |= {path.name for path in Path(out).rglob("*.partial")}
        assert 0 < rlplug.load(out).steps < 2500
        rlplug.resume(out)
        assert same(stored("straight"), stored(out))
    assert len(unfinished) == 3


@contextmanager
def training(out):
    """A command that is past its first steps, which may have to wait for the compiler."""
    words = ["train", "--env", "CartPole-v1", "--agent", "tabular-q", "--steps", "1e8", "--out", out]
    command = [sys.executable, "-m", "rlplug", *words, "--set", "checkpoint_seconds=0.001"]
    record = Path(out, "run.json")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            while not record.exists() or json.loads(record.read_text())["summary"].get("steps", 0) < 100:
                assert process.poll() is None
                time.sleep(0.02)
            yield process
        finally:
            process.kill()


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot send these signals to one process")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_says_how_to_go_on(number):
    with training("my run") as process:
        with pytest.raises(RlplugError, match="in use by another process"):
            rlplug.resume("my run")
        process.send_signal(number)
        assert "To go on: rlplug resume 'my run'" in process.communicate()[0]
    assert process.returncode == 130
    run = rlplug.resume("my run", stop_at=1)
    assert (run.summary["status"], run.summary["notes"]) == ("stopped", [])


def test_the_compiled_loop_answers_ctrl_c():
    def interrupt(step, budget, recent):
        if step:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(rlplug.Interrupted) as caught:
        rlplug.train(env="Taxi-v4", agent="tabular-q", steps=10**11, progress=interrupt)
    assert caught.value.run.summary["loop"] == "compiled"
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_full_disk_leaves_the_previous_checkpoint_whole(monkeypatch):
    paused = rlplug.train(env="CartPole-v1", agent="tabular-q", steps=2000, stop_at=500, out="run")
    sync = os.fsync

    def full(descriptor):
        if os.fstat(descriptor).st_size > 5000:
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(RlplugError, match="No space left"):
        rlplug.resume("run")
    assert same_agents(rlplug.load("run"), paused)
    assert not list(Path("run").rglob("*.partial"))


def test_the_last_good_checkpoint_outlives_a_broken_environment():
    env = Scripted(script=lambda env, action: {"reward": np.nan} if env.steps == 900 else None)
    with pytest.raises(RlplugError, match="At step 900"):
        rlplug.train(env=env, agent="tabular-q", checkpoint_seconds=1e-6, out="run")
    assert rlplug.load("run").steps == 899


@pytest.mark.parametrize("rate", [None, {"start": 0.01, "end": 0}])
def test_extending_keeps_the_finished_policy_explores_no_more_and_learns_on(rate):
    """Episodes of one step pay 1 at first, and -1 in the extension."""

    def paying(reward):
        return Scripted(spaces.Discrete(1), length=1, script=lambda env, action: {"reward": reward})

    agent = quick("dqn", learning_rate=rate, buffer_size=200)
    finished = rlplug.train(env=paying(1.0), agent=agent, steps=1000, out="run")
    with pytest.raises(RlplugError, match="give a new total"):
        rlplug.resume("run", env=paying(1.0))
    extended = rlplug.resume("run", steps=3000, env=paying(-1.0))
    assert extended.steps == 3000
    assert extended.config["exploration"] == finished.config["exploration"]
    rows = episode_rows(extended)
    assert sum(row["episodes"] for row in rows) == 3000
    assert sum(row["episodes"] * row["mean_return"] for row in rows) == pytest.approx(1000 - 2000)
    assert [run.agent.q_values(0).max() for run in (finished, extended)] == pytest.approx([1, -1], abs=0.1)
    assert same(rlplug.load("run", checkpoint="finished-1000").agent.q_values(0), finished.agent.q_values(0))


@pytest.mark.parametrize("agent", ["sb3-dqn", "sb3-ppo", "sb3-sac"])
def test_sb3_keeps_its_optimiser_replay_count_and_schedules(agent):
    env = "Pendulum-v1" if agent == "sb3-sac" else "CartPole-v1"
    options = quick(agent, learning_rate={"start": 1e-3, "end": 1e-4})
    paused = rlplug.train(
        env=env, agent=options, steps=512, stop_at=256, eval_episodes=0, out="run"
    ).agent.model
    run = rlplug.resume("run", stop_at=384)
    model = run.agent.model
    assert run.steps == model.num_timesteps == 384
    assert "because the agent does not resume exactly" in run.summary["notes"][0]
    optimiser = model.critic.optimizer if agent == "sb3-sac" else model.policy.optimizer
    assert optimiser.param_groups[0]["lr"] == pytest.approx(1e-3 - 0.75 * 9e-4)
    updates = 384 // 32 if agent == "sb3-ppo" else (384 - 40) // 8
    assert next(iter(optimiser.state.values()))["step"] == updates
    if agent != "sb3-ppo":
        assert model.replay_buffer.size() == 384
        assert same(model.replay_buffer.observations[:256], paused.replay_buffer.observations[:256])
    if agent == "sb3-dqn":
        assert rlplug.resume("run", steps=10**6, stop_at=400).agent.model.exploration_rate == 0.05


def test_an_inexact_resume_says_so():
    rlplug.train(env=Long, agent="tabular-q", steps=3000, stop_at=300, eval_episodes=0, out="run")
    assert "saved within an episode" in rlplug.resume("run", env=Long).summary["notes"][0]


def test_a_resume_records_changed_code():
    source = "import gymnasium\nfrom gymnasium.envs.toy_text import FrozenLakeEnv\nclass Mine(FrozenLakeEnv): pass\ngymnasium.register('Mine-v0', Mine)\n"
    write("mine.py", source)
    rlplug.train(
        env="mine", plugins="mine.py", agent="tabular-q", steps=200, stop_at=100, eval_episodes=0, out="run"
    )
    write("mine.py", source + "# edited\n")
    assert "this changed: the code of the env" in cli("resume", "run", "--plugin", "mine.py").stdout


def test_an_extension_that_died_before_its_first_checkpoint_resumes():
    def die(step, budget, recent):
        raise KeyboardInterrupt

    finished = rlplug.train(env="CartPole-v1", agent="tabular-q", steps=500, out="run")
    with pytest.raises(KeyboardInterrupt):
        rlplug.resume("run", steps=5000, progress=die)
    assert rlplug.resume("run").steps == 5000
    assert (
        rlplug.load("run", checkpoint="finished-500").summary["mean_return"]
        == finished.summary["mean_return"]
    )


@pytest.mark.parametrize(
    "settings",
    [
        {
            "env": {"name": "breakfastcoffee", "dish_reward": 5e8},
            "agent": "tabular-q",
            "exploration": "softmax",
        },
        {"env": "CartPole-v1", "agent": {"name": "tabular-q", "initial_q": 1e7}},
    ],
)
def test_large_but_honest_values_are_no_divergence(settings):
    rlplug.train(**settings, steps=8000, stop_at=3000, out="run")
    assert rlplug.resume("run").summary["status"] == "finished"


def test_extending_ppo_lengthens_a_clip_range_schedule_that_ends_at_zero():
    rlplug.train(
        env="CartPole-v1", agent=quick("sb3-ppo", clip_range="lin_0.2"), steps=64, eval_episodes=1, out="run"
    )
    assert rlplug.resume("run", steps=128).config["agent"]["clip_range"]["steps"] == 128


def test_dqn_resumes_exactly_under_a_strategy_that_seldom_reads_q():
    class Blind(rlplug.Exploration):
        def select(self, choice):
            return int(choice.rng.integers(2))

    def env():
        return Scripted(spaces.Discrete(1), script=lambda env, action: {"reward": float(action)})

    settings = {"env": env, "agent": quick("dqn"), "exploration": Blind, "steps": 400, "eval_episodes": 0}
    rlplug.train(**settings, out="straight")
    rlplug.train(**settings, out="paused", stop_at=200)
    rlplug.resume("paused", env=env, exploration=Blind)
    assert same(stored("straight"), stored("paused"))


def test_a_resumed_run_stays_in_one_row_with_the_other_seeds():
    settings = {"env": "FrozenLake-v1", "agent": "tabular-q", "steps": 20_000}
    straight = rlplug.train(**settings, seed=0, out="runs/0")
    rlplug.train(**settings, seed=1, stop_at=5_000, out="runs/1")
    rlplug.resume("runs/1")
    rows = rlplug.compare(runs="runs").rows
    assert straight.summary["exploration"] == "optimistic with epsilon"
    assert [(row["exploration"], row["seeds"]) for row in rows] == [("optimistic with epsilon", 2)]
