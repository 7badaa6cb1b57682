"""State and handles as people's environments have them."""

import multiprocessing
import os
import shutil
import sqlite3
import tempfile
import threading
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rlplug
from helpers import episode_rows, python, same_agents, write
from rlplug.envs.snapshot import Snapshot
from rlplug.envs.state import save_state
from stateful import Curriculum, Days, OneStep, zero


def resumed(env, steps=300, **settings):
    """A run that was stopped and resumed, and one that was not."""
    settings |= {"env": env, "agent": "tabular-q", "steps": steps, "eval_episodes": 2}
    rlplug.train(**settings, stop_at=steps // 2, out="run")
    return rlplug.resume("run", env=env), rlplug.train(**settings)


def test_an_object_that_answers_no_question_is_left_alone_and_a_replaced_function_is_named():
    class Proxy:
        def __getattribute__(self, name):
            raise ConnectionError

    env = Days()
    env.proxy, env.bonus = Proxy(), lambda: 0
    start = Snapshot(env)
    env.bonus = lambda: 1
    state = save_state(start)
    assert (state.changes, [entry["path"] for entry in state.unkept]) == ([], [["Days", "bonus"]])


def test_state_that_is_too_large_is_named_and_the_rest_is_kept():
    class Logging(Curriculum):
        def __init__(self):
            super().__init__()
            self.log, self.frames = [], []

        def step(self, action):
            self.log += [self.observe()] * 1000
            self.frames += [np.zeros(2**15)]
            return super().step(action)

    run, unbroken = resumed(Logging)
    assert "could not keep Logging.frames, Logging.log." in run.summary["notes"][0]
    assert same_agents(run, unbroken)


class Solver:
    def __init__(self):
        self.lock = threading.Lock()

    def solve(self):
        return 1.0


@pytest.mark.parametrize("built_at", [1, 120])
def test_a_flag_is_never_restored_without_what_it_stands_for(built_at, clock):
    class Lazy(OneStep):
        ready, calls = False, 0

        def pay(self, action):
            time_passes(0.05)  # so that a warm-up does not get to the later step
            self.calls += 1
            if self.calls >= built_at and not self.ready:
                self.solver, self.ready = Solver(), True
            return self.solver.solve() if self.ready else 0

    time_passes = clock.spend
    run, unbroken = resumed(Lazy)
    assert run.summary["status"] == "finished"
    assert "could not keep Lazy.solver" in run.summary["notes"][0]
    assert ("any other attribute of Lazy" in run.summary["notes"][0]) == (built_at > 1)
    assert same_agents(run, unbroken) == (built_at == 1)


def test_a_number_is_never_restored_beside_other_data_than_it_stands_for():
    class Sharded(OneStep):
        days, loaded = 0, None

        def pay(self, action):
            self.days += 1
            if self.loaded != self.days // 100:
                self.loaded, self.data = self.days // 100, np.full(2**21 + 1, self.days // 100)
            return self.data[0] == self.loaded

    run, _ = resumed(Sharded)
    assert "any other attribute of Sharded" in run.summary["notes"][0]
    assert run.summary["training_return"] == 1


def test_state_that_the_environment_raises_on_does_not_stop_a_resume():
    levels = [Solver.__new__(Solver) for _ in range(7)]  # which no attribute and no module holds

    class Stepping(OneStep):
        def __init__(self):
            self.level = levels[0]

        def pay(self, action):
            self.level = levels[(levels.index(self.level) + 1) % 7]
            return 0

    run, _ = resumed(Stepping)
    assert (run.steps, "any other attribute of Stepping" in run.summary["notes"][0]) == (300, True)


def test_a_secret_option_within_a_key_is_not_stored():
    class Caching(Days):
        def __init__(self, api_key):
            super().__init__()
            self.api_key, self.cache = api_key, {}

        def pay(self, action):
            return self.cache.setdefault(f"/prices?day={self.day}&key={self.api_key}", 1)

    rlplug.train(env={"name": Caching, "api_key": "hunter2-hunter2"}, agent="random", steps=5, out="run")
    assert not any(b"hunter2" in path.read_bytes() for path in Path("run").rglob("*.*"))


def test_a_connection_is_set_up_again_before_its_flag_comes_back():
    class Logged(Curriculum):
        def __init__(self):
            super().__init__()
            self.database, self.has_table = sqlite3.connect(":memory:"), False

        def step(self, action):
            if not self.has_table:
                self.has_table = bool(self.database.execute("create table steps (action)"))
            self.database.execute("insert into steps values (?)", [action])
            return super().step(action)

        def close(self):
            self.database.close()

    assert same_agents(*resumed(Logged))


def test_text_is_not_stored_and_a_resume_reads_it_anew():
    used = []

    class Signed(Curriculum):
        token, signed_in = None, False

        def step(self, action):
            if not self.signed_in:
                self.token, self.signed_in = os.environ["TOKEN"], True
            used.append(self.token)
            return super().step(action)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOKEN", "-".join(["the", "first", "token"]))  # so that it is no word of this module
        rlplug.train(env=Signed, agent="tabular-q", steps=200, stop_at=100, out="run")
        assert not any(b"the-first" in path.read_bytes() for path in Path("run").rglob("*.*"))
        patch.setenv("TOKEN", "another")
        used.clear()
        rlplug.resume("run", env=Signed)
    assert {*used} == {"another"}


def test_text_that_each_reset_sets_is_no_loss():
    class Phased(Curriculum):
        def reset(self, **arguments):
            self.phase = "start"
            return super().reset(**arguments)

        def step(self, action):
            self.phase = f"{self.left} to go"
            return super().step(action)

    run, unbroken = resumed(Phased)
    assert (run.summary["notes"], same_agents(run, unbroken)) == ([], True)


def test_state_dict_covers_text_and_a_state_that_cannot_be_loaded_is_named():
    class Declaring(Curriculum):
        history = ""

        def step(self, action):
            self.history += "ab"[action > 0]
            obs, reward, *rest = super().step(action)
            return obs, reward + self.history.count("a"), *rest

        def state_dict(self):
            return {"history": self.history, "episodes": np.array(self.episodes, ">i4")}

        def load_state_dict(self, state):
            self.history, self.episodes = state["history"], int(state["episodes"])

    run, unbroken = resumed(Declaring)
    assert (run.summary["notes"], same_agents(run, unbroken)) == ([], True)
    Declaring.load_state_dict = lambda self, state: state["missing"]
    assert "Declaring.state_dict()" in rlplug.resume("run", env=Declaring, steps=400).summary["notes"][-1]


class Guess(OneStep):
    action_space = spaces.Discrete(4)

    def reset(self, **arguments):
        super().reset(**arguments)
        self.goal = int(self.np_random.integers(4))
        return 0, {}

    def pay(self, action):
        return action == self.goal


def test_a_wrapper_that_reads_its_instance_through_a_closure_is_scored_rightly():
    inner = Guess()
    env = gymnasium.wrappers.TransformObservation(inner, lambda obs: inner.goal, spaces.Discrete(4))
    assert rlplug.train(env=env, agent="tabular-q", steps=400).summary["mean_return"] == 1


@pytest.mark.parametrize("own_seed", [42, None])
def test_a_problem_that_is_drawn_at_the_first_reset_is_one_problem(own_seed):
    class Late(Guess):
        def __init__(self):
            self.rng, self.goal = own_seed and np.random.default_rng(own_seed), None

        def reset(self, **arguments):
            OneStep.reset(self, **arguments)
            self.goal = int((self.rng or self.np_random).integers(4)) if self.goal is None else self.goal
            return 0, {}

    runs = [rlplug.train(env=Late, agent="tabular-q", steps=200, seed=seed) for seed in range(4)]
    assert [run.summary["mean_return"] for run in runs] == [1] * 4
    assert own_seed is None or runs[0].agent.act(0) == np.random.default_rng(42).integers(4)


def test_an_instance_that_is_given_again_goes_on_as_the_same_problem():
    env = Days()
    rlplug.train(env=env, agent="tabular-q", steps=200, stop_at=100, out="run")
    run = rlplug.resume("run", env=env)
    assert (run.summary["notes"], run.metrics[-1]["mean_return"]) == ([], 199)


def test_an_instance_that_connects_at_its_first_reset_connects_once():
    connections = []

    class Connecting(OneStep):
        simulator = None

        def pay(self, action):
            return 9.5

        def reset(self, **arguments):
            if self.simulator is None:
                self.simulator = "connected"
                connections.append(self)
            return super().reset(**arguments)

        def close(self):
            self.simulator = None

    assert rlplug.train(env=Connecting(), agent="tabular-q", steps=30).summary["mean_return"] == 9.5
    assert len(connections) == 1


def test_a_handle_is_not_brought_back_by_a_resume():
    class Scratch(Curriculum):
        folder = None

        def reset(self, **arguments):
            self.close()
            self.folder = tempfile.mkdtemp(dir=".")
            return super().reset(**arguments)

        def close(self):
            if self.folder:
                shutil.rmtree(self.folder)

    rlplug.train(env=Scratch, agent="tabular-q", steps=400, stop_at=250, eval_episodes=1, out="run")
    assert episode_rows(rlplug.resume("run", env=Scratch))[-1]["reward_per_step"] >= 1


def test_an_environment_that_cannot_give_its_state_does_not_cost_the_agent():
    class Dropping(Curriculum):
        wide = None

        def step(self, action):
            self.wide = np.ones(2, np.longdouble)
            if self.episodes == 50:
                raise ConnectionError
            return super().step(action)

    class Asking(Dropping):
        def state_dict(self):
            return {"level": 1 // (self.episodes < 50)}

        def load_state_dict(self, state):
            pass

    for env in (Dropping, Asking):
        with pytest.raises(ConnectionError):
            rlplug.train(env=env, agent="tabular-q", steps=600, out=env.__name__)
        assert rlplug.load(env.__name__).steps > 200


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it takes a fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_signal_to_the_environments_own_child_stops_no_run():
    class Forking(Days):
        def pay(self, action):
            context = multiprocessing.get_context("fork")
            started = context.Event()
            child = context.Process(target=lambda: (started.set(), context.Event().wait(60)))
            child.start()
            started.wait()
            child.terminate()
            child.join()
            return child.exitcode

    assert rlplug.train(env=Forking, agent=zero, steps=3, eval_episodes=1).summary["mean_return"] == -15


def test_the_same_call_goes_on_in_a_process_with_other_hashes_and_with_a_nan_option():
    script = """
        import sys, rlplug
        from gymnasium.envs.classic_control import CartPoleEnv

        class Worded(CartPoleEnv):
            def __init__(self, missing):
                super().__init__()
                self.words = set("abcdefgh")

        env = {"name": Worded, "missing": float("nan")}
        run = rlplug.train(env=env, agent="random", steps=100, stop_at=int(sys.argv[1]), eval_episodes=0, out="run")
        print(run.summary["status"], run.summary["notes"])
    """
    printed = [python(write("script.py", script), n, env={"PYTHONHASHSEED": str(n)}).stdout for n in (1, 100)]
    assert printed == ["stopped []\n", "finished []\n"]
