"""State and handles as people's environments have them."""

import multiprocessing
import os
import shutil
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.monitor import Monitor

import rlplug
from helpers import episode_rows, python, write
from rlplug.envs.state import Rewinder, State
from stateful import Curriculum, Days, OneStep, zero


@dataclass
class Level:
    plays: int = 0


class Tangled(gymnasium.Env):
    """Its attributes are aliases of each other's parts."""

    def __init__(self):
        levels = [Level(), Level(), Level()]
        self.level, self.levels, self.same_level = levels[0], levels, levels[0]
        self.stats = {"a": {"n": 0}, "b": {"n": 0}}
        self.counter, self.held, self.grid = self.stats["a"], Days(), np.zeros(3)

    def move(self, kind, number):
        if kind == 0:
            self.level = self.levels[number]
        elif kind == 1:
            self.counter = self.stats["ab"[number % 2]]
        elif kind == 2:
            self.stats[f"new {number}"] = [number]
        elif kind == 3:
            self.held.reset()
        self.level.plays += 1
        self.counter["n"] += 1
        self.grid[number] += 1

    def seen(self):
        return repr(
            [
                self.level,
                self.levels,
                self.same_level,
                self.stats,
                self.counter,
                self.held.next_day,
                self.grid,
            ]
        )


MOVES = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), max_size=6)


@given(MOVES, MOVES)
def test_a_restored_copy_goes_on_like_the_original_and_a_rewound_one_like_a_new_one(before, after):
    original, restored, new = Tangled(), Tangled(), Tangled()
    start = Rewinder(original)
    for move in before:
        original.move(*move)
    changes, unkept = start.changes()
    State(restored).apply(changes)

    def after_more(env):
        for move in after:
            env.move(*move)
        return env.seen()

    assert (after_more(restored), unkept) == (after_more(original), [])
    start.rewind()
    assert after_more(original) == after_more(new)


def test_objects_that_answer_no_question_and_bodies_that_are_gone_are_left_alone():
    class Proxy:
        def __getattribute__(self, name):
            raise ConnectionError

    class Body:
        def __init__(self):
            self.pointer = threading.Lock()

    env = Days()
    env.proxy, env.body, env.legs = Proxy(), Body(), [Body()]
    start = Rewinder(env)
    env.reset()
    env.body = env.legs[0] = new = Body()
    start.rewind()
    assert (env.next_day, env.body, env.legs) == (0, new, [new])


def test_a_function_that_has_been_replaced_is_named():
    env = Days()
    env.bonus = lambda: 0
    start = State(env)
    env.bonus = lambda: 1
    assert start.changes() == ([], ["Days.bonus"])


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


def test_an_instance_that_is_given_again_is_scored_from_its_beginning_unless_it_was_edited():
    env = Days()
    rlplug.train(env=env, agent="tabular-q", steps=200, stop_at=100, out="run")
    assert (
        rlplug.resume("run", env=env).summary["mean_return"]
        == rlplug.evaluate(zero, env, 20).mean_return
        == 9.5
    )
    env.next_day = 50
    assert rlplug.evaluate(zero, env, 1).mean_return == 50


def test_an_instance_that_connects_at_its_first_reset_connects_once():
    connections = []

    class Connecting(Days):
        simulator = None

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


def test_scoring_leaves_the_log_of_training_whole():
    rlplug.train(env=lambda: Monitor(Days(), "log"), agent="tabular-q", steps=100, eval_episodes=3)
    lines = [
        len(Path(name).read_text().splitlines()) for name in ("log.monitor.csv", "log.monitor.csv.evaluation")
    ]
    assert lines == [102, 5]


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
