"""Rules as policies: a file gives the rule's action or is refused, and the rule and its process stay as they were."""

import copy
import functools
import threading
import warnings
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy import asarray

import rlplug
from rlplug import RlplugError, nn

ROUND = [-2, -1, -0.7, -0.3, -0.1, 0, 0.1, 0.2, 0.3, 0.5, 0.6, 0.7, 0.9, 1, 1.5, 3]
GRID = np.array([*product(ROUND, repeat=2)])


def agent_of(rule, n_actions, dtype=np.float32):
    class Rule(rlplug.Agent):
        def learn(self, training):
            pass

        def act(self, obs, mask=None):
            return rule(obs)

    actions = spaces.Discrete(n_actions) if isinstance(n_actions, int) else n_actions
    return Rule(rlplug.Task(spaces.Box(-3, 3, (2,), dtype), actions), None)


def exported(rule, observations, actions=2):
    rlplug.export(agent_of(rule, actions, observations.dtype), "rule.onnx")
    return onnxruntime.InferenceSession("rule.onnx").run(None, {"obs": observations})[0].tolist()


@dataclass
class Term:
    """An operation on terms, which prints as its name does."""

    name: str
    parts: tuple = ()

    def __call__(self, obs):
        return OPERATIONS[self.name](obs, *(part(obs) if callable(part) else part for part in self.parts))


READINGS = {
    "first": lambda obs: obs[0],
    "last": lambda obs: obs[-1],
    "tolist": lambda obs: obs.tolist()[0],
    "item": lambda obs: obs[1].item(),
    "float64": lambda obs: np.asarray(obs, float)[1],
    "argmax": lambda obs: obs.argmax(),
    "sorted": lambda obs: np.sort(obs)[0],
}
WITH_CONSTANT = {
    "//": lambda obs, x, c: x // c,
    "%": lambda obs, x, c: x % c,
    "/": lambda obs, x, c: x / c,
    "c -": lambda obs, x, c: c - x,
    "* float32": lambda obs, x, c: x * np.float32(c),
    "count": lambda obs, x, c: (x > c) * 1 + (x <= -c),
    "clip": lambda obs, x, c: np.clip(x, -1, abs(c)),
    "round": lambda obs, x, c: np.round(x * c, 1),
    "floor": lambda obs, x, c: np.floor(x / c),
    "trunc": lambda obs, x, c: np.trunc(x * c),
    "astype": lambda obs, x, c: np.asarray(x / c).astype(int),
    "sqrt": lambda obs, x, c: np.sqrt(abs(x + c)),
    "digitize": lambda obs, x, c: np.digitize(x, sorted([0.3, c, 0.7])),
    "searchsorted": lambda obs, x, c: np.searchsorted(sorted([0.1, c, 0.9]), x),
}
OF_TWO = {
    "+": lambda obs, x, y: x + y,
    "-": lambda obs, x, y: x - y,
    "*": lambda obs, x, y: x * y,
    "1 /": lambda obs, x, y: 1 / (1 + abs(x)) * y,
    "maximum": lambda obs, x, y: np.maximum(x, y),
    "where": lambda obs, x, y: np.where(obs[0] >= 0.3, x, y),
    "if": lambda obs, x, y: x if obs[1] < 0.7 else y,
    "sum": lambda obs, x, y: np.array([x, y, obs[0]]).sum(),
    "mean": lambda obs, x, y: np.mean(np.array([x, obs[1], y])),
}
OPERATIONS = READINGS | WITH_CONSTANT | OF_TWO
CONSTANTS = st.sampled_from([0.1, 0.3, -0.2, 0.7, 2, -3, 10])
TERMS = st.recursive(
    st.builds(Term, st.sampled_from([*READINGS])),
    lambda terms: (
        st.builds(Term, st.sampled_from([*WITH_CONSTANT]), st.tuples(terms, CONSTANTS))
        | st.builds(Term, st.sampled_from([*OF_TWO]), st.tuples(terms, terms))
    ),
    max_leaves=4,
)


@settings(
    max_examples=30, derandomize=True, database=None, deadline=None, suppress_health_check=[*HealthCheck]
)
@given(
    st.tuples(TERMS, TERMS, TERMS),
    st.sampled_from([np.float32, np.float64]),
    st.randoms(use_true_random=False),
)
def test_a_drawn_rule_gives_its_own_action_on_round_numbers_and_on_each_threshold(terms, dtype, chance):
    points = GRID.astype(dtype)
    # A threshold is a value that its term takes, so that the last digit decides.
    meeting = points[[chance.randrange(len(points)) for _ in terms]]
    thresholds = [float(term(obs)) for term, obs in zip(terms, meeting)]
    points = np.concatenate([points, np.nextafter(meeting, 9), np.nextafter(meeting, -9)])

    def rule(obs):
        values = [term(obs) for term in terms]
        return np.array([[value >= limit, value > limit] for value, limit in zip(values, thresholds)]).ravel()

    wanted = [rule(obs).astype(int).tolist() for obs in points]
    assert exported(rule, points, spaces.MultiBinary(6)) == wanted


def in_a_rare_branch(attempt):
    def rule(obs):
        if obs[0] == 0.5:
            try:
                return int(attempt(obs))
            except:  # noqa: E722
                return 0
        return 1

    return rule


def suppressed(obs):
    with suppress(ZeroDivisionError):
        return int(1 / obs[0].item() > 0)
    return 1


@pytest.mark.parametrize(
    "rule",
    [
        lambda obs: int(obs[0] // 0.1 == 9),
        lambda obs: int(obs.tolist()[0] > 0.1),
        lambda obs: int((obs[0].item() == 0.5) + (obs[1].item() == 0.5) == 2),
        lambda obs: int(np.log10(1000 * abs(obs[0].astype(float)) + (obs[0] == 0)) >= 3),
        in_a_rare_branch(lambda obs: 1 / obs[1].item() > -99),
        in_a_rare_branch(lambda obs: obs[(obs[1] * 2).astype(int)] > -99),
        in_a_rare_branch(lambda obs: np.take([1, 1], (obs[1] * 2).astype(int)) > 0),
        in_a_rare_branch(lambda obs: {0: 1}[int(obs.argmax())]),
        suppressed,
    ],
)
def test_a_rule_acts_as_python_does_where_random_observations_never_lead(rule):
    points = GRID.astype(np.float32)
    assert exported(rule, points) == [*map(rule, points)]


@pytest.mark.parametrize(
    "attempt",
    [
        lambda obs: float(obs[1]) > 0,
        lambda obs: round(obs[1]) > 0,
        lambda obs: np.median(obs) > 0,
        lambda obs: len(obs.tobytes()) > 0,
        lambda obs: torch.from_numpy(obs).sum() > 0,
    ],
)
def test_a_handler_does_not_hide_what_a_graph_cannot_express(attempt):
    with pytest.raises(RlplugError, match=r"cannot be exported(.|\n)*test_onnx_rules.py, line"):
        exported(in_a_rare_branch(attempt), GRID.astype(np.float32))


SEEN = {"total": 0.0}
total = 0.0


def in_a_global(obs):
    global total
    total = total + obs[0]
    return int(total > 0)


def in_a_dict(obs):
    SEEN["total"] += obs[0]
    return int(SEEN["total"] > 0)


def in_a_closure():
    recent = deque([0.0], maxlen=3)

    def rule(obs):
        recent.append(obs[0])
        return int(sum(recent) > 0)

    return rule


@dataclass(slots=True)
class Integrator:
    total: float = 0.0
    seen: list = field(default_factory=list)

    def __call__(self, obs):
        self.total += obs[0]
        self.seen.append(obs)
        return int(self.total > 0)


@pytest.mark.parametrize(
    "rule", [in_a_global, in_a_dict, in_a_closure(), Integrator(), Integrator().__call__]
)
def test_a_rule_that_keeps_a_state_is_refused_and_is_as_it_was(rule):
    def state():
        cells = [cell.cell_contents for cell in getattr(rule, "__closure__", None) or ()]
        return copy.deepcopy([total, SEEN, cells, repr(rule)])

    run = rlplug.train(env="CartPole-v1", agent=lambda obs, mask: rule(obs), steps=5, eval_episodes=0)
    before = state()
    with pytest.raises(RlplugError, match="keeps a state"):
        rlplug.export(run, "rule.onnx")
    assert repr(state()) == repr(before)
    assert rule(np.float32([1e6, 0])) == 1


class Scorer:
    def scores(self, obs):
        return np.array([obs[0], obs[1]])


@dataclass(frozen=True)
class Shifted(Scorer):
    shift: float

    def scores(self, obs):
        return super().scores(obs) + self.shifts

    @functools.cached_property
    def shifts(self):
        return np.float32([self.shift, 0])

    def __call__(self, obs):
        return self.scores(obs).argmax()


def importing(obs):
    import numpy

    return numpy.array([obs[0], 0.25]).argmax()


@functools.cache
def cached(place):
    return np.take([1, 0], place)


@pytest.mark.parametrize(
    "rule",
    [
        Shifted(0.25),
        importing,
        functools.partial(lambda obs, build: build([obs[0], -obs[1]]).argmax(), build=asarray),
        lambda obs: cached(obs.argmax()),
        lambda obs: spaces.flatten(spaces.Box(-3, 3, (2,)), obs).argmax(),
    ],
)
def test_arrays_are_built_of_symbolic_values_however_the_code_reaches_numpy(rule):
    points = GRID.astype(np.float32)
    assert exported(rule, points) == [*map(rule, points)]


def test_another_thread_sees_no_change_while_a_policy_is_recorded():
    def look():
        return [dict(vars(owner)) for owner in (np, nn.Network, *nn.Network.__bases__, *rlplug.Task.__mro__)]

    before, asked, answered, seen = look(), threading.Event(), threading.Event(), []

    def rule(obs):
        if not isinstance(obs, np.ndarray):
            asked.set()
            answered.wait(10)
        return np.array([obs[0], 0]).argmax()

    thread = threading.Thread(target=lambda: (asked.wait(10), seen.extend(look()), answered.set()))
    thread.start()
    exported(rule, GRID)
    thread.join()
    assert asked.is_set()
    for old, new in zip(before, seen, strict=True):
        assert [name for name in old if new[name] is not old[name]] == []


def test_only_the_warnings_of_the_converting_thread_are_ignored():
    def warn_in_another_thread():
        thread = threading.Thread(target=warnings.warn, args=["from another thread"])
        thread.start()
        thread.join()

    class Noisy(torch.nn.Module):
        def forward(self, x):
            warn_in_another_thread()
            return x * len(x[0])  # torch warns that the length becomes a constant

    agent = agent_of(np.argmax, 2)
    type(agent).traced_act = lambda self, obs, mask, graph: graph.torch(Noisy(), obs).argmax()
    with warnings.catch_warnings(record=True, action="always") as shown:
        filters = [*warnings.filters]
        rlplug.export(agent, "rule.onnx")
        assert warnings.filters == filters
    assert {str(warning.message) for warning in shown} == {"from another thread"}
