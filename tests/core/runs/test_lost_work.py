"""However a run ends, what was learned is kept, and it goes on from there."""

import errno
import json
import os
import signal
import subprocess
import sys
import time
from collections import deque
from pathlib import Path

import numpy as np
import psutil
import pytest
from gymnasium.wrappers import NormalizeObservation

import rlplug
from helpers import ROOT, episode_rows, quick, same_agents, without_timings, write
from rlplug import RlplugError
from rlplug.runs import locks
from rlplug_tabular.q_learning import TabularQ
from stateful import Curriculum

posix = pytest.mark.skipif(os.name == "nt", reason="Windows cannot send these signals")


def faulty(fault, at=290):
    """A class of environment that breaks once, at its step `at`."""

    class Faulty(Curriculum):
        taken, has_broken = 0, False

        def step(self, action):
            self.taken += 1
            result = super().step(action)
            if self.taken == at and not Faulty.has_broken:
                Faulty.has_broken = True
                return fault(*result)
            return result

    return Faulty


def drop_connection(*result):
    raise ConnectionError("the simulator hung up")


FAULTS = {
    ConnectionError: drop_connection,
    SystemExit: lambda *result: sys.exit(3),
    RlplugError: lambda obs, *rest: (obs * np.nan, *rest),
}


@pytest.mark.parametrize("error", FAULTS)
@pytest.mark.parametrize("agent", ["tabular-q", "dqn", "sb3-dqn", "sb3-ppo"])
def test_a_fault_near_the_end_costs_no_step(agent, error):
    env = faulty(FAULTS[error])
    settings = {
        "env": env,
        "wrappers": ["NormalizeObservation"],
        "agent": quick(agent),
        "steps": 320,
        "out": "run",
    }
    with pytest.raises(error) as caught:
        rlplug.train(**settings)
    assert "To go on: rlplug resume run" in caught.value.__notes__[0]
    kept = rlplug.load("run")
    assert (kept.steps, kept.summary["status"]) == (289, "failed")
    assert kept.summary["updates"] == caught.value.run.summary["updates"] > 0
    assert rlplug.load("run", env=env).evaluate(5) == caught.value.run.evaluate(5)
    run = rlplug.train(**settings)  # the same command goes on
    assert (run.summary["status"], run.steps >= 320) == ("finished", True)
    assert episode_rows(run)[-1]["reward_per_step"] >= 1  # so still at level 1
    assert np.isfinite(run.make_env().reset()[0]).all() and isinstance(run.make_env(), NormalizeObservation)
    with pytest.raises(RlplugError, match="already holds results"):
        rlplug.train(**settings)


def test_without_a_folder_the_error_holds_a_run_that_can_be_saved():
    env = faulty(drop_connection)
    with pytest.raises(ConnectionError) as caught:
        rlplug.train(env=env, agent="tabular-q", steps=400)
    assert "error.run.save" in caught.value.__notes__[0]
    caught.value.run.save("run")
    assert rlplug.resume("run", env=env).summary["updates"] == 400


def test_a_run_that_the_disk_cannot_take_is_saved_elsewhere(monkeypatch):
    whole, replace = rlplug.train(env=Curriculum, agent=quick("dqn"), steps=600), Path.replace

    def full(source, target):
        if "full" in target.parts and target.suffix == ".safetensors":
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", full)
    with pytest.raises(RlplugError, match="No space left") as caught:
        rlplug.train(env=Curriculum, agent=quick("dqn"), steps=600, out="full")
    caught.value.run.save("roomy")
    run = rlplug.resume("roomy", env=Curriculum)
    assert same_agents(run, whole) and run.summary["mean_return"] == whole.summary["mean_return"]


@pytest.mark.parametrize("agent", ["dqn", "sb3-dqn"])
@pytest.mark.parametrize("ending", [ConnectionError, rlplug.Interrupted, "deleted"])
def test_a_run_that_is_trained_but_not_scored_is_finished_by_resume(agent, ending):
    class Fragile(Curriculum):
        trained, is_broken = False, ending != "deleted"

        def close(self):
            Fragile.trained |= self.episodes > 35

        def step(self, action):
            if self.trained and self.is_broken:
                drop_connection() if ending is ConnectionError else signal.raise_signal(signal.SIGTERM)
            return super().step(action)

    settings = {"env": Fragile, "agent": quick(agent), "steps": 200, "out": "run"}
    if ending == "deleted":
        rlplug.train(**settings, stop_at=100)
        rlplug.resume("run", env=Fragile)
        max(Path("run/checkpoints").glob("step-*")).unlink()
    else:
        with pytest.raises(ending) as caught:
            rlplug.train(**settings)
        assert ending is not ConnectionError or "rlplug eval run --seed 1" in caught.value.__notes__[1]
        assert rlplug.load("run").summary["status"] == "trained"
    with pytest.raises(RlplugError, match="not finished"):
        rlplug.compare(runs="run")
    Fragile.is_broken = False
    assert rlplug.resume("run", env=Fragile).summary["status"] == "finished"
    assert rlplug.compare(runs="run").rows[0]["steps"] >= 200
    extended = rlplug.resume("run", steps=240, env=Fragile)
    assert agent == "dqn" or extended.agent.model.replay_buffer.size() >= 240


@posix
def test_a_step_is_abandoned_once_so_that_what_follows_is_not_cut_short(monkeypatch):
    monkeypatch.setattr("rlplug.training.watchdog.GRACE_SECONDS", 0.05)
    tidied = []

    def hang(*result):
        signal.raise_signal(signal.SIGINT)
        time.sleep(60)

    class Tidy(TabularQ):
        def learn(self, training):
            try:
                super().learn(training)
            finally:
                time.sleep(0.3)
                tidied.append(training.step)

    with pytest.raises(rlplug.Interrupted):
        rlplug.train(env=faulty(hang), agent=Tidy, steps=320, out="run")
    assert tidied == [289]
    assert all(row["action/0"] is not None for row in episode_rows(rlplug.load("run", agent=Tidy)))


def test_zeroed_weights_are_named_with_the_checkpoint_that_is_whole():
    rlplug.train(env="CartPole-v1", agent="dqn", steps=300, stop_at=100, eval_episodes=0, out="run")
    rlplug.resume("run")
    previous, last = sorted(Path("run/checkpoints").glob("step-*"))
    for path, advice in ((last, f"fall back on {previous.name}"), (previous, "No other checkpoint")):
        content = bytearray(path.read_bytes())
        for start in range(len(content) // 4, len(content), 20_000):
            content[start : start + 4096] = bytes(len(content[start : start + 4096]))
        path.write_bytes(content)
        with pytest.raises(RlplugError, match=f"(?s){last.name} is damaged.*has changed.*{advice}"):
            rlplug.load("run")


class Schedule:
    def __init__(self):
        self.recent, self.seen = deque(maxlen=5), {}


class Rich(Curriculum):
    """Keeps its state in every ordinary way, beside a large table that it loads late and never changes."""

    def __init__(self):
        super().__init__()
        self.schedule, self.counts, self.rng, self.table = (
            Schedule(),
            np.zeros(3),
            np.random.default_rng(),
            None,
        )
        self.view, self.context = self.counts[1:], {"data": np.arange(10**6), "cursor": 0}

    def reset(self, **arguments):
        self.table = np.ones(10**6) if self.table is None else self.table
        self.context["cursor"] += 1
        self.schedule.recent.append(self.rng.random())
        self.schedule.seen[self.level, "x"] = np.int8(self.episodes % 100)
        return super().reset(**arguments)

    def step(self, action):
        obs, reward, *rest = super().step(action)
        self.counts[action] += 1
        extra = sum(self.schedule.recent) + self.view.sum() + self.context["cursor"] + len(self.schedule.seen)
        return obs, reward + extra / 100, *rest


class Opaque(Curriculum):
    def __init__(self):
        super().__init__()
        self.days = iter(range(10**6))

    def reset(self, **arguments):
        self.level_offset = next(self.days)
        return super().reset(**arguments)

    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward + self.level_offset, *rest


class Telling(Opaque):
    def state_dict(self):
        return {"episodes": self.episodes}

    def load_state_dict(self, state):
        self.episodes, self.days = state["episodes"], iter(range(state["episodes"], 10**6))


@pytest.mark.parametrize("env", [Curriculum, Rich, Telling, Opaque])
def test_an_environments_state_travels_with_the_checkpoint_or_is_named(env):
    settings = {"env": {"name": env, "reset_options": [{}, {}]}, "agent": "tabular-q", "steps": 1000}
    straight = rlplug.train(**settings)
    rlplug.train(**settings, stop_at=300, out="run")
    rlplug.resume("run", stop_at=600, env=env)
    run = rlplug.resume("run", env=env)
    assert sum(path.stat().st_size for path in Path("run").rglob("*")) < 200_000
    if env is Opaque:
        assert "could not keep Opaque.days" in run.summary["notes"][0]
    else:
        assert same_agents(run, straight) and run.summary["notes"] == []
        assert without_timings(run.metrics) == without_timings(straight.metrics)


def test_a_folder_is_held_and_let_go_of_where_the_file_system_has_no_locks(monkeypatch):
    fcntl = pytest.importorskip("fcntl")

    def no_locks(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", no_locks)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.5)  # which its holder must never stall for
    rlplug.train(env="CartPole-v1", agent="tabular-q", steps=200, stop_at=50, out="run")
    with locks.locked(Path("run")):
        marker = Path("run", locks.LEASE).read_text()
        with pytest.raises(RlplugError, match="in use"):
            rlplug.resume("run")
    assert os.uname().nodename in marker
    Path("run", locks.LEASE).write_text(marker.replace(os.uname().nodename, "another-node"))
    assert rlplug.resume("run").summary["status"] == "finished"


SLOW = """
import contextlib, ctypes, pathlib, time, gymnasium
from stateful import Curriculum

class Slow(Curriculum):
    '''Until the file `mended` exists, its step 300 writes the file `stuck` and begins the trouble.'''
    def __init__(self, trouble):
        super().__init__()
        self.trouble, self.taken = trouble, 0

    def step(self, action):
        self.taken += 1
        if self.taken >= 300 and not pathlib.Path("mended").exists():
            pathlib.Path("stuck").touch()
            if self.trouble == "in C":
                mutex, libc = ctypes.create_string_buffer(64), ctypes.CDLL(None)
                libc.pthread_mutex_lock(mutex), libc.pthread_mutex_lock(mutex)
            while self.trouble == "retries":
                with contextlib.suppress(BaseException):
                    time.sleep(3600)
            time.sleep(3600 if self.trouble == "hang" else 0.1)
            self.left += self.trouble == "endless"
        return super().step(action)

gymnasium.register("Slow-v0", Slow)
"""


def started(*words):
    """A command on the slow environment, in a group of its own, once that has got stuck."""
    write("slow.py", SLOW)
    process = subprocess.Popen(
        [sys.executable, "-m", "rlplug", *map(str, words), "--plugin", "slow.py", "--out", "out"],
        env=os.environ
        | {"PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")])},
        start_new_session=True,
    )
    wait_until(lambda: Path("stuck").exists() or process.poll() is not None)
    return process


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def wait_until_all_have_ended(process):
    def is_left(other):
        try:
            return os.getpgid(other.pid) == process.pid and other.status() != psutil.STATUS_ZOMBIE
        except ProcessLookupError, psutil.Error:
            return False

    process.wait(60)
    wait_until(lambda: not any(map(is_left, psutil.process_iter())))


def saved_steps():
    return [
        json.loads(path.read_text())["summary"]["steps"]
        for path in Path("out").rglob("run.json")
        if "reference" not in path.parts
    ]


@posix
@pytest.mark.parametrize("trouble", ["endless", "hang", "in C", "retries"])
def test_checkpoints_and_signals_do_not_wait_for_the_environment(trouble):
    words = ["--env", "slow", "--set", f"env.trouble={trouble}", "--set", "checkpoint_seconds=1"]
    process = started("train", *words, "--agent", "tabular-q")
    wait_until(lambda: min(saved_steps()) >= 299)
    assert rlplug.load("out").summary["status"] == "training"
    process.terminate()
    assert process.wait(30) == 130
    assert rlplug.load("out").summary["status"] == "interrupted"


@posix
def test_a_signal_to_the_whole_group_leaves_no_subprocess_and_a_saved_run():
    agent = "{name: sb3-a2c, n_envs: 2, subprocesses: true}"
    process = started("train", "--env", "slow", "--set", "env.trouble=hang", "--set", f"agent={agent}")
    os.killpg(process.pid, signal.SIGTERM)
    wait_until_all_have_ended(process)
    assert (process.returncode, saved_steps()) == (130, [598])


@posix
@pytest.mark.parametrize(
    ("verb", "number"), [("compare", "SIGTERM"), ("compare", "SIGKILL"), ("tune", "SIGKILL")]
)
def test_a_killed_experiment_leaves_no_worker_and_goes_on_where_it_was(
    verb, number, monkeypatch, without_figures
):
    config = {
        "env": {"name": "slow", "trouble": "slow"},
        "agent": "tabular-q",
        "steps": 500,
        "eval_episodes": 2,
    }
    config |= {"seeds": 1} if verb == "compare" else {"tune": {"trials": 1, "seeds": 1, "confirm_seeds": 1}}
    write("config.yaml", json.dumps(config))
    process = started(verb, "config.yaml")
    process.send_signal(getattr(signal, number))
    wait_until_all_have_ended(process)
    (stopped_at,) = saved_steps()
    assert 299 <= stopped_at < 500
    write("mended", "")
    monkeypatch.syspath_prepend(ROOT / "tests")
    monkeypatch.setattr("shutil.rmtree", lambda *arguments, **options: None)  # so that a trial's run stays
    go_on = getattr(rlplug, verb)
    resumed, straight = (
        go_on("config.yaml", plugins="slow.py", workers=0, out=out) for out in ("out", "straight")
    )
    resumes = [
        json.loads(path.read_text())["resumes"]
        for path in Path("out").rglob("run.json")
        if "reference" not in path.parts
    ]
    assert [entry["step"] for entries in resumes for entry in entries] == [stopped_at]
    if verb == "compare":
        curves = [without_timings(found.runs[0].metrics) for found in (resumed, straight)]
        assert (
            curves[0][:50] == curves[1][:50] and episode_rows(resumed.runs[0])[-1]["reward_per_step"] >= 2
        )  # the level by then
    else:
        assert (resumed.options, resumed.tuned, resumed.trials) == (
            straight.options,
            straight.tuned,
            straight.trials,
        )


@posix
def test_runs_that_hang_fail_alone_and_are_kept():
    envs = [{"name": "slow", "trouble": trouble} for trouble in ("hang", "in C")]
    config = {"envs": [*envs, "FrozenLake-v1"], "agent": "tabular-q", "steps": 400, "seeds": 1}
    write("config.yaml", json.dumps(config))
    for env in (Curriculum, "FrozenLake-v1"):  # each loop has its kernels, and compiling takes no step either
        rlplug.train(env=env, agent="tabular-q", steps=400)
    process = started("compare", "config.yaml", "--workers", 2, "--set", "stall_seconds=5")
    wait_until_all_have_ended(process)
    errors = [run["error"] for run in json.loads(Path("out/comparison.json").read_text())["runs"]]
    assert ["stall_seconds" in str(error) for error in errors] == [True, True, False]
    assert sorted(saved_steps()) == [299, 299, 400]
