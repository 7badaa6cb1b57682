"""What a run was trained on is what it loads, and nothing stale is reused."""

import datetime
import enum
import json
from collections import Counter, deque
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import rlplug
from helpers import Scripted, write
from rlplug import RlplugError
from rlplug.config.values import decode, encode
from stateful import Days, Noise, OneStep


class Colour(enum.Enum):
    RED = 1


HASHABLE = st.recursive(
    st.one_of(
        st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), st.dates(), st.binary(max_size=3)
    )
    | st.sampled_from(["a", "$tuple", "name", "<x>", Path("a/b"), Colour.RED, np.float32(0.1), range(3)]),
    lambda parts: st.tuples(parts, parts),
    max_leaves=3,
)
DATA = st.recursive(
    HASHABLE
    | arrays.arrays(
        st.sampled_from(["?", "i2", "f4", "U2", "M8[D]"]),
        arrays.array_shapes(min_dims=0, min_side=0, max_side=2),
    ),
    lambda parts: st.one_of(
        st.lists(parts, max_size=3),
        st.tuples(parts),
        st.dictionaries(HASHABLE, parts, max_size=3),
        st.sets(st.integers(0, 7)),
        st.lists(parts, max_size=2).map(lambda items: deque(items, 5)),
        st.lists(st.integers(0, 1)).map(Counter),
    ),
    max_leaves=6,
)


@given(DATA)
def test_data_comes_back_through_json_with_its_types(value):
    assert repr(decode(json.loads(json.dumps(encode(value))))) == repr(value)


class Takes(OneStep):
    def __init__(self, option=None):
        self.option = option

    def pay(self, action):
        return 0


@pytest.mark.parametrize(
    "option",
    [
        {8: 20},
        [(1, 2), (3, 4)],
        {(0, 1): 2.0},
        np.eye(2, dtype=np.int8),
        datetime.date(2026, 1, 5),
        Colour.RED,
    ],
)
def test_an_option_is_loaded_as_it_was_given(option):
    gymnasium.register("Takes-v0", Takes)
    run = rlplug.train(env={"name": "takes", "option": option}, agent="random", steps=1, out="run")
    again = rlplug.train(json.loads(Path("run/run.json").read_text())["config"])
    for found in (rlplug.load("run"), run, again):
        assert repr(found.make_env().unwrapped.option) == repr(found.config["env"]["option"]) == repr(option)


def test_an_object_is_asked_for_by_its_options_name():
    class Frame:
        pass

    gymnasium.register("Takes-v0", Takes)
    run = rlplug.train(env={"name": "takes", "option": [Frame()]}, agent="tabular-q", steps=1, out="run")
    for loaded in (rlplug.load("run"), rlplug.load("run", env=Takes)):
        assert loaded.agent.act(0) == 0
        with pytest.raises(RlplugError, match=r"option option of the env.*env=\{'option': \.\.\.\}"):
            loaded.evaluate()
    with pytest.raises(RlplugError, match="option was a Python object"):
        rlplug.train(run.config)
    assert rlplug.load("run", env={"option": (frame := Frame())}).make_env().unwrapped.option is frame


class Base(Takes):
    def __init__(self, pov: bool = False, rate=0.5, size=3, note=None, title: str = "", **more):
        super().__init__(dict(pov=pov, rate=rate, size=size, note=note, title=title, **more))


class Derived(Base):
    def __init__(self, natural=False, **kwargs):
        super().__init__(natural=natural, **kwargs)


def arrived(line):
    gymnasium.register("Derived-v0", Derived)
    write("config.yaml", f"agent: random\nsteps: 1\nenv:\n  name: derived\n  {line}\n")
    rlplug.train("config.yaml", out="run")
    return rlplug.load("run").make_env().unwrapped.option[line.partition(":")[0]]


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("pov: no", False),
        ("natural: Off", False),
        ("rate: '0.1'", 0.1),
        ("size: 1e3", 1000),
        ("size: auto", "auto"),
        ("title: no", "no"),
        ("note: north", "north"),
        ("note: {$text: no}", "no"),
    ],
)
def test_an_option_arrives_as_it_was_meant(line, value):
    assert repr(arrived(line)) == repr(value)


@pytest.mark.parametrize(
    "line",
    [
        "natural: false,",
        "natural: “false”",
        "natural: flase",
        "pov: maybe",
        "rate: 0,1",
        "size: 1 000",
        "note: no",
        "other: 0,1",
        "note: {deep: off}",
    ],
)
def test_an_ambiguous_option_gets_a_message(line):
    with pytest.raises(RlplugError, match=f"{line.partition(':')[0]}.* = "):
        arrived(line)


def test_a_trained_agent_is_not_trained_in_name_only():
    trained = rlplug.train(env=Days, agent="tabular-q", steps=5)
    with pytest.raises(RlplugError, match="trained already.*resume"):
        rlplug.train(env=Days, agent=trained.agent)


@pytest.mark.parametrize(
    "envs",
    [
        [{"name": Noise, "edge": edge} for edge in (9, -9)],
        [lambda: Noise(9), lambda: Noise(-9)],
        [Noise(9), Noise(-9)],
    ],
    ids=["options", "factory", "instance"],
)
def test_resuming_on_another_problem_says_so_and_chooses_its_best_anew(envs):
    rlplug.train(env=envs[0], agent="tabular-q", steps=100, eval_every=50, out="run")
    same = rlplug.resume("run", steps=150, env=envs[0])
    assert (same.summary["notes"], same.summary["best"]["return"] > 8) == ([], True)
    run = rlplug.resume("run", steps=300, env=envs[1])
    assert "another problem" in run.summary["notes"][-1]
    assert run.summary["best"]["step"] > 150 and run.summary["best"]["return"] < 1
    assert rlplug.load("run", checkpoint="best-before-150").agent.act(0) == 1


def test_a_factory_with_bound_arguments_is_known_by_its_own_code():
    for folder, env in (("bare", Scripted), ("bound", partial(Scripted, length=3))):
        rlplug.train(env=env, agent="random", steps=5, eval_episodes=0, out=folder)
    bare, bound = (json.loads(Path(name, "run.json").read_text())["sources"] for name in ("bare", "bound"))
    assert bound["env factory"] == bare["env"] is not None


class Declining(rlplug.StepAgent):
    """Takes action 1 for its first 50 steps and then action 0, so that its best policy is not its last."""

    steps = 0

    def act(self, obs, mask=None):
        return int(self.steps <= 50)

    def observe(self, transition):
        self.steps += 1

    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state):
        self.steps = state["steps"]


def train_declining():
    return rlplug.train(
        env={"name": Noise, "edge": 9},
        eval_env={"edge": 8},
        agent=Declining,
        steps=100,
        eval_every=50,
        out="run",
    )


def test_an_extended_run_keeps_the_policy_that_it_had_returned():
    finished = train_declining()
    rlplug.resume("run", steps=150, env=Noise, agent=Declining)
    kept = rlplug.load("run", checkpoint="finished-100", agent=Declining)
    assert kept.agent.steps == finished.agent.steps == 50
    assert (kept.summary["mean_return"], kept.metrics) == (finished.summary["mean_return"], finished.metrics)


def test_a_resume_that_is_refused_leaves_the_best_policy_in_place():
    class Unloadable(Declining):
        def load_state_dict(self, state):
            self.steps = state["another key"]

    train_declining()
    with pytest.raises(RlplugError, match="its agent has changed"):
        rlplug.resume("run", steps=150, env={"name": Noise, "edge": -9}, agent=Unloadable)
    assert rlplug.load("run", agent=Declining).agent.steps == 50
