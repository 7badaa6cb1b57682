"""The user's threads, files, folder and memory are theirs."""

import asyncio
import gc
import os
import random
import shutil
import signal
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.monitor import Monitor

import rlplug
from helpers import Scripted, python, quick, write
from rlplug import RlplugError
from stateful import Curriculum, Days, OneStep, zero


@pytest.mark.parametrize("trains_in_main", [False, True])
def test_other_threads_stay_random_during_and_after_a_run(trains_in_main):
    drawn, turn, done = [], threading.Barrier(2, timeout=30), threading.Event()

    class Waiting(OneStep):
        def pay(self, action):
            turn.wait(), turn.wait()
            return np.random.default_rng().random()

    def draw():
        drawn.append((random.random(), np.random.random(), np.random.default_rng().random()))

    def train_twice():
        runs.extend(rlplug.train(env=Waiting, agent=zero, steps=3, eval_episodes=2) for _ in range(2))
        done.set(), turn.wait()

    def keep_drawing():
        while turn.wait() is not None and not done.is_set():
            draw(), turn.wait()

    runs = []
    here, there = (train_twice, keep_drawing) if trains_in_main else (keep_drawing, train_twice)
    (thread := threading.Thread(target=there, daemon=True)).start()
    here(), thread.join(), draw(), draw()
    assert np.unique(drawn).size == 3 * 12
    assert runs[0].summary["mean_return"] == runs[1].summary["mean_return"]
    assert "were not seeded" in runs[0].summary["notes"][0] or trains_in_main


def test_an_idle_pool_costs_a_run_no_seeding():
    class Drawing(OneStep):
        def pay(self, action):
            return random.random()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        first, second = (rlplug.train(env=Drawing, agent=zero, steps=3).summary for _ in range(2))
    assert (first["mean_return"], first["notes"]) == (second["mean_return"], [])


def test_a_run_leaves_numpy_and_the_import_system_as_they_were():
    script = """
        import sys, numpy
        before = [*sys.meta_path], numpy.random.bit_generator.randbits
        import rlplug
        rlplug.train(env="CartPole-v1", agent="random", steps=5, eval_episodes=1)
        assert before == ([*sys.meta_path], numpy.random.bit_generator.randbits)
    """
    python(write("script.py", script))


class Diary(Days):
    """It holds no handle, and no attribute names its file."""

    def __init__(self):
        super().__init__()
        Path("log.monitor.csv").write_text("two lines\nof header\n")

    def pay(self, action):
        with Path("log.monitor.csv").open("a") as log:
            log.write("step\n")
        return 0


class Tidy(Diary):
    def __init__(self):
        Path("log.monitor.csv").unlink(missing_ok=True)
        super().__init__()


class Summing(Days):
    """It writes its log when it is closed, under another name first."""

    steps = 0

    def pay(self, action):
        self.steps += 1
        return 0

    def close(self):
        Path("partial").write_text("line\n" * (2 + self.steps))
        Path("partial").replace("log.monitor.csv")

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


@pytest.mark.parametrize("env", [lambda: Monitor(Days(), "log"), Diary, Tidy, Summing])
def test_scoring_and_resuming_leave_the_log_of_training_whole(env):
    def lines(suffix=""):
        return len(Path(f"log.monitor.csv{suffix}").read_text().splitlines()) - 2

    rlplug.train(env=env, agent="tabular-q", steps=100, eval_episodes=3, eval_every=30, out="run")
    assert (lines(), lines(".evaluation")) == (100, 3)
    rlplug.load("run", env=env).evaluate(5)
    assert (lines(), lines(".evaluation")) == (100, 5)
    rlplug.resume("run", env=env, steps=140)
    assert (lines(".before-100"), lines(), len([*Path().glob("log*")])) == (100, 40, 3)


def test_only_training_records_videos_and_a_resume_overwrites_none(monkeypatch):
    class Drawn(Days):
        metadata, render_mode = {"render_modes": ["rgb_array"], "render_fps": 1}, "rgb_array"

        def render(self):
            return np.zeros((2, 2, 3), np.uint8)

    class Recorder(gymnasium.wrappers.RecordVideo):
        def stop_recording(self):
            saved.append(self._video_name)
            self.recording, self.recorded_frames = False, []

    monkeypatch.setitem(sys.modules, "moviepy", sys)  # which only the method above would use
    saved, env = [], lambda: Recorder(Drawn(), "videos", episode_trigger=lambda episode: episode % 4 == 0)
    rlplug.train(env=env, agent="random", steps=10, out="run").evaluate()
    assert saved == [f"rl-video-episode-{number}" for number in (0, 4, 8)]
    lake = Recorder(gymnasium.make("FrozenLake-v1", render_mode="rgb_array"), "lake", episode_trigger=bool)
    assert rlplug.make_agent("tabular-q", lambda: lake).task.has_model is False  # or no step would be filmed
    rlplug.resume("run", env=env, steps=15)
    assert (len(saved) == len({*saved}), saved[-1]) == (True, "rl-video-from-10-episode-12")


def test_a_folder_of_logs_that_each_constructor_clears_is_kept():
    class Clearing(Days):
        def __init__(self):
            super().__init__()
            shutil.rmtree("logs", ignore_errors=True)
            Path("logs").mkdir()

        def pay(self, action):
            return write(f"logs/{self.day}", "").exists()

    rlplug.train(env=Clearing, agent="random", steps=9, eval_episodes=2)
    assert [len([*Path(name).iterdir()]) for name in ("logs", "logs.evaluation")] == [9, 2]


def test_an_environment_that_changes_folder_diverts_nothing():
    class Moving(Days):
        def __init__(self):
            super().__init__()
            os.chdir("simulator")

        def pay(self, action):
            return float(Path("prize").read_text())

    home = Path.cwd()
    write("simulator/prize", "3")
    for out in ("run", True):
        run = rlplug.train(env=Moving, agent="tabular-q", steps=20, eval_every=10, out=out)
        assert (Path.cwd(), rlplug.load(run.path).summary["mean_return"]) == (home, 3)
    assert [path.name for path in Path("simulator").iterdir()] == ["prize"]


def test_an_action_that_step_changes_in_place_is_recorded_as_it_was_played():
    def scale(env, action):
        action *= 100

    seen = []

    class Watching(rlplug.StepAgent):
        def act(self, obs, mask=None):
            return np.float32([0.5])

        def observe(self, transition):
            seen.append(transition.action[0])

    env = lambda: Scripted(actions=spaces.Box(-1, 1, (1,)), script=scale)  # noqa: E731
    run = rlplug.train(env=env, agent=Watching, steps=10, eval_episodes=0)
    assert ({*seen}, {row["action_mean/0"] for row in run.metrics}) == ({0.5}, {0.5})


def test_no_more_than_two_environments_are_held_at_once():
    alive, most = weakref.WeakSet(), []

    class Heavy(Curriculum):
        def __init__(self):
            super().__init__()
            alive.add(self)
            most.append(len(alive))

    gc.disable()  # a collection that happens to come would hide a cycle
    try:
        rlplug.train(env=Heavy, agent="tabular-q", steps=300, eval_every=100, out="run")
    finally:
        gc.enable()
    assert max(most) == 2


def test_cancelling_a_step_saves_as_any_exception_does():
    def cancel(env, action):
        if env.steps == 150:
            raise asyncio.CancelledError

    with pytest.raises(asyncio.CancelledError) as caught:
        rlplug.train(env=lambda: Scripted(script=cancel), agent="tabular-q", out="run")
    assert caught.value.run.steps == rlplug.load("run").steps == 149


@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGHUP")
def test_a_closed_terminal_saves_the_run():
    def hang_up(env, action):
        if env.steps == 150:
            signal.raise_signal(signal.SIGHUP)

    earlier = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    try:
        with pytest.raises(rlplug.Interrupted):
            rlplug.train(env=lambda: Scripted(script=hang_up), agent="tabular-q", out="run")
    finally:
        signal.signal(signal.SIGHUP, earlier)
    assert rlplug.load("run").steps >= 150


class Filed(Curriculum):
    """Keeps the steps that are left in a file."""

    def __init__(self, number):
        super().__init__()
        self.file = Path(f"left{number}")

    def reset(self, **arguments):
        result = super().reset(**arguments)
        self.file.write_text(str(self.left))
        return result

    def step(self, action):
        self.left = int(self.file.read_text())
        result = super().step(action)
        self.file.write_text(str(self.left))
        return result


def test_each_open_environment_has_an_index_of_its_own():
    def train(env):
        return rlplug.train(
            env=env, agent=quick("dqn", n_envs=3, subprocesses=False), steps=90, eval_every=50
        )

    assert train(lambda env_index: Filed(env_index)).evaluate() == train(Curriculum).evaluate()
    assert {path.name for path in Path().glob("left?")} == {f"left{index}" for index in range(4)}


@pytest.mark.parametrize("subprocesses", [None, True])
def test_environments_that_draw_the_same_file_are_refused(subprocesses):
    agent = quick("dqn", n_envs=4, subprocesses=subprocesses)
    with pytest.raises(RlplugError, match="disturb each other.*env_index"):
        rlplug.train(env=lambda: Filed(random.randint(0, 10**6)), agent=agent)


def test_an_action_space_that_changes_is_refused_and_one_that_is_made_anew_is_not():
    class Growing(OneStep):
        def __init__(self, growth):
            self.limit, self.growth, self.action_space = 1, growth, spaces.Box(0, 1, (1,))

        def reset(self, **arguments):
            self.action_space = spaces.Box(0, self.limit, (1,))
            return super().reset(**arguments)

        def pay(self, action):
            self.limit += self.growth
            return 1

    assert rlplug.evaluate("random", {"name": Growing, "growth": 0}, 3).mean_return == 1
    with pytest.raises(RlplugError, match="changed its action_space.*masks"):
        rlplug.train(env={"name": Growing, "growth": 1}, agent="random")


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ({"cost": 1.0}, "more than five values"),
        ({"info": np.zeros((2, 2))}, "step gave a ndarray as its info"),
    ],
)
def test_a_step_of_another_shape_is_named(script, message):
    with pytest.raises(RlplugError, match=message):
        rlplug.train(env=lambda: Scripted(script=lambda env, action: script), agent="random")


def test_a_loaded_run_says_that_its_environment_has_changed():
    data = {"prize": 1.0, "prices": np.zeros(10_000)}

    class Paying(OneStep):
        def __init__(self):
            self.prices, self.began = data["prices"], time.time_ns()

        def pay(self, action):
            return data["prize"]

    rlplug.train(env=Paying, agent="random", steps=5, out="run")
    assert rlplug.load("run", env=Paying).evaluate().mean_return == 1
    data["prices"][-1] = 1
    with pytest.warns(UserWarning, match="has changed since this run was trained: Paying.prices.$"):
        rlplug.load("run", env=Paying).evaluate()
    data["prize"] = 2.0
    with pytest.warns(UserWarning, match="its observations or rewards"):
        rlplug.load("run", env=Paying).evaluate()
