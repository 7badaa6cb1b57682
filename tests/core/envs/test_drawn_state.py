"""Environments with attributes that are drawn at random are stopped and resumed."""

import datetime
import enum
import itertools
import pickle
import random
import tempfile
import threading
import zlib
from collections import Counter, defaultdict, deque, namedtuple
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import rlplug
from stateful import OneStep


@dataclass
class Job:
    size: int
    done: int = 0
    notes: list = field(default_factory=list)

    def work(self):
        self.done += 1
        return self.done


class Slotted:
    __slots__ = ("count",)

    def __init__(self):
        self.count = 0


Pair = namedtuple("Pair", "left right")
Shift = enum.Enum("Shift", "A B C")


@dataclass
class Order:
    size: int


class Stage:
    """It equals only itself."""


STAGES, NAMED = [Stage() for _ in range(7)], [{"name": f"level {number}"} for number in range(7)]


def put(holder, key, value):
    holder[key] = value
    return holder


def cyclic():
    node = SimpleNamespace(count=0)
    node.children = [SimpleNamespace(parent=node)]
    return node


def count_in(node):
    node.count += 1
    return node


def viewed():
    grid = np.zeros((3, 4), order="F")
    return grid, grid[1]


def shared():
    jobs = [Job(size) for size in range(3)]
    return {"current": jobs[0], "all": jobs}


def next_job(state, k, data):
    state["current"] = state["all"][k % 3]
    state["current"].work()
    return state


def with_method():
    job = Job(1)
    return job, job.work


def with_closure():
    job = Job(1)
    return job, lambda: job.work()


def won_or_lost(k):
    return "won" if k % 2 else "lost"


def keeping(change):
    """A move that changes its value in place."""
    return lambda value, k, data: (change(value, k), value)[1]


# For each kind: its first value, its next value, and what of it the reward depends on. `data` is the user's.
KEPT = {
    "counter": (lambda data: 0, lambda v, k, data: v + 1, repr),
    "huge": (lambda data: 2**70, lambda v, k, data: v + k, repr),
    "complex": (lambda data: 0j, lambda v, k, data: v + 1j * k, repr),
    "scalar": (lambda data: np.float16(0), lambda v, k, data: v + np.float16(0.25), repr),
    "date": (lambda data: datetime.date(2026, 1, 1), lambda v, k, data: v + datetime.timedelta(k), repr),
    "enum": (lambda data: Shift.A, lambda v, k, data: Shift(1 + (v.value + k) % 3), repr),
    "big-endian": (lambda data: np.zeros(3, ">f8"), lambda v, k, data: put(v, k % 3, v[k % 3] + 1), repr),
    "structured": (
        lambda data: np.zeros(2, "i2,>f4"),
        lambda v, k, data: put(v, k % 2, (v[0][0] + 1, k)),
        repr,
    ),
    "long double": (lambda data: np.ones(2, np.longdouble), lambda v, k, data: v + k / 3, repr),
    "view": (lambda data: viewed(), keeping(lambda v, k: v[1].__iadd__(k)), repr),
    "window": (lambda data: data["prices"][:3], lambda v, k, data: data["prices"][k:][:3], repr),
    "level": (lambda data: data["levels"][0], lambda v, k, data: data["levels"][k % 3], repr),
    "module's": (lambda data: STAGES[0], lambda v, k, data: STAGES[(STAGES.index(v) + k) % 7], STAGES.index),
    "named": (lambda data: NAMED[0], lambda v, k, data: NAMED[k % 7], repr),
    "word": (lambda data: None, lambda v, k, data: won_or_lost(k), repr),
    "orders": (lambda data: [], keeping(lambda v, k: v.append(Order(k))), repr),
    "deleted": (lambda data: SimpleNamespace(bonus=1), keeping(lambda v, k: vars(v).pop("bonus", 0)), repr),
    "record": (lambda data: data["jobs"][0], lambda v, k, data: data["jobs"][k], repr),
    "shared": (lambda data: shared(), next_job, repr),
    "new object": (lambda data: Job(0), lambda v, k, data: Job(v.size + k, notes=[v.size]), repr),
    "nested": (lambda data: {"a": [Pair([0], 1)]}, keeping(lambda v, k: v["a"][0].left.append(k)), repr),
    "slots": (lambda data: Slotted(), lambda v, k, data: count_in(v), lambda v: v.count),
    "cycle": (lambda data: cyclic(), keeping(lambda v, k: count_in(v.children[0].parent)), lambda v: v.count),
    "method": (lambda data: with_method(), keeping(lambda v, k: v[1]()), lambda v: v[0].done),
    "counts": (lambda data: Counter(), keeping(lambda v, k: v.update([f"item {k}"])), repr),
    "groups": (lambda data: defaultdict(list), keeping(lambda v, k: v[k % 2, 0].append(k)), repr),
    "recent": (lambda data: deque(maxlen=3), keeping(deque.append), repr),
    "seen": (lambda data: set(), keeping(set.add), sorted),
    "history": (lambda data: [0.0] * 2000, keeping(lambda v, k: v.append(k / 3)), sum),
    "generator": (lambda data: np.random.default_rng(1), lambda v, k, data: v, lambda v: v.random()),
    "legacy": (lambda data: np.random.RandomState(1), lambda v, k, data: v, lambda v: v.normal()),
    "python's": (lambda data: random.Random(1), lambda v, k, data: v, lambda v: v.gauss()),
}
LOST = {
    "text": (lambda data: "", lambda v, k, data: v + "ab"[k % 2], repr),
    "iterator": (lambda data: itertools.count(), lambda v, k, data: v, next),
    "large": (lambda data: np.zeros(2**21 + 1), lambda v, k, data: put(v, 0, v[0] + 1), lambda v: v[0]),
    "closure": (lambda data: with_closure(), keeping(lambda v, k: v[1]()), lambda v: v[0].done),
    "locked": (
        lambda data: SimpleNamespace(count=0, lock=threading.Lock()),
        lambda v, k, data: count_in(v),
        lambda v: v.count,
    ),
}
KINDS = KEPT | LOST


@settings(max_examples=40, phases=[Phase.generate])  # shrinking would take minutes
@given(
    st.lists(st.sampled_from([*KEPT]), min_size=1, max_size=8),
    st.lists(st.sampled_from([*LOST]), max_size=1),
    st.booleans(),
    st.integers(3, 25),
    st.integers(0, 99),
)
def test_a_resume_keeps_the_users_data_and_is_exact_or_says_what_it_lost(
    kept, lost, within_object, stop_at, seed
):
    data = {
        "prices": np.arange(200.0),
        "levels": [{"walls": [n, n + 1], "map": np.eye(2) * n} for n in range(3)],
        "jobs": [Job(size) for size in range(300)],
    }
    before, kinds = pickle.dumps(data), [*kept, *lost]

    class Drawn(OneStep):
        def __init__(self):
            self.jobs, self.inner = data["jobs"], SimpleNamespace()
            for number, kind in enumerate(kinds):
                setattr(self.holder, f"a{number}", KINDS[kind][0](data))

        @property
        def holder(self):
            return self.inner if within_object else self

        def pay(self, action):
            seen = []
            for number, kind in enumerate(kinds):
                _, move, read = KINDS[kind]
                value = getattr(self.holder, f"a{number}")
                seen.append(read(value))
                setattr(self.holder, f"a{number}", move(value, int(self.np_random.integers(100)), data))
            return zlib.crc32(repr(seen).encode())

    settings = {"env": Drawn, "agent": "random", "steps": 30, "eval_episodes": 0, "seed": seed}
    with tempfile.TemporaryDirectory(dir=".") as folder:
        rlplug.train(**settings, stop_at=stop_at, out=folder)
        assert rlplug.load(folder).steps == stop_at
        run = rlplug.resume(folder, env=Drawn)
    assert pickle.dumps(data) == before
    if lost:
        assert "could not keep Drawn." in run.summary["notes"][0]
    else:
        paid = [[row["mean_return"] for row in each.metrics] for each in (run, rlplug.train(**settings))]
        assert (paid[0], run.summary["notes"]) == (paid[1], [])
