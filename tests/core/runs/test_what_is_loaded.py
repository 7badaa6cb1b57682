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
from helpers import Scripted, cli, python, write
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


PRICED = """
import gymnasium, pathlib, sqlite3

AT_IMPORT = float(pathlib.Path("import.txt").read_text())

class Priced(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, database, log):
        self.log = log
        self.price = AT_IMPORT + sqlite3.connect(database).execute("pragma user_version").fetchone()[0]

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        with open(self.log, "a") as log:
            log.write(".")
        return 0, self.price + float(pathlib.Path("st" + "ep").read_text()), True, False, {}

gymnasium.register("Priced-v0", Priced)
"""


def test_a_changed_data_file_means_a_new_run_and_a_growing_log_does_not():
    import sqlite3

    def set_price(price):
        with sqlite3.connect("prices.db") as database:
            database.execute(f"pragma user_version = {price}")
        database.close()

    def compare():
        found = json.loads(
            cli(
                "compare", "grid.yaml", "--plugin", "priced.py", "--workers", 0, "--out", "out", "--json"
            ).stdout
        )
        return found["rows"][0]["return"], len([*Path("out/runs").iterdir()])

    (
        write("priced.py", PRICED),
        write("import.txt", "100"),
        write("step", "10"),
        write("steps.log", ""),
        set_price(1),
    )
    write(
        "grid.yaml",
        "{env: {name: priced, database: prices.db, log: steps.log}, agent: random, steps: 5, seeds: 1}",
    )
    assert compare() == compare() == (111, 1)
    set_price(2)
    assert compare() == (112, 2)
    write("step", "20")
    assert compare() == (122, 3)
    write("import.txt", "200")
    assert compare() == (222, 4)
    with pytest.warns(UserWarning, match=r"(prices\.db|import\.txt) has changed"):
        rlplug.load(min(Path("out/runs").iterdir()), plugins="priced.py").evaluate()
    assert len(rlplug.compare(runs="out/runs").rankings) == 4


def test_a_search_on_changed_data_starts_anew():
    class Read(OneStep):
        def pay(self, action):
            return float(Path("prize").read_text())

    rlplug.register("env", "read", Read)
    for prize in (1, 2):
        write("prize", str(prize))
        tuning = rlplug.tune(env="read", agent="tabular-q", steps=5, tune={"trials": 1}, workers=0, out="out")
        assert (tuning.tuned, tuning.trials["complete"]) == (prize, 1)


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


LATE = """
import numpy as np, rlplug

class Late(rlplug.StepAgent):
    drawn = []
    def act(self, obs, mask=None):
        return 0
    def observe(self, transition):
        import torch
        self.drawn.append(torch.rand(1).item())

first = rlplug.train(env="CartPole-v1", agent=Late, steps=3).agent.drawn[:]
import torch
print(first, first == rlplug.train(env="CartPole-v1", agent=Late, steps=3).agent.drawn[3:], torch.rand(1).item())
"""


def test_a_library_that_is_imported_late_is_seeded_as_one_that_was_there():
    first, second = (python(write("late.py", LATE)).stdout.rpartition(" ") for _ in range(2))
    assert first[0] == second[0] and first[0].endswith("True")
    assert first[2] != second[2]  # the caller's own draws stay unseeded


def test_a_factory_with_bound_arguments_is_known_by_its_own_code():
    for folder, env in (("bare", Scripted), ("bound", partial(Scripted, length=3))):
        rlplug.train(env=env, agent="random", steps=5, eval_episodes=0, out=folder)
    bare, bound = (json.loads(Path(name, "run.json").read_text())["sources"] for name in ("bare", "bound"))
    assert bound["env factory"] == bare["env"] is not None
