"""Readings that are far larger than the rest."""

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import rlplug
from helpers import Scripted
from rlplug import Task, nn
from rlplug.authoring.sameness import same


def fed(rows, size=256, **options):
    normalizer = nn.Normalizer(rows.shape[1], **options)
    for first in range(0, len(rows), size):
        normalizer.update(rows[first : first + size])
    return normalizer


@settings(max_examples=15)
@given(st.integers(0, 2**16), st.sampled_from([40, 256, 5000]))
def test_well_behaved_readings_and_rare_flags_keep_their_plain_statistics(seed, size):
    rng, n = np.random.default_rng(seed), 5000
    flag = rng.random(n) < 0.001
    columns = [rng.normal(100, 3, n), rng.exponential(size=n), np.arange(n), rng.integers(3, size=n), flag]
    columns += [flag * rng.normal(size=n), np.full(n, 7.0), np.arange(n) % 64 == 0]
    rows = np.array(columns, np.float32).T
    deviation = rows.std(axis=0, dtype=float)
    plain = [rows.mean(axis=0, dtype=float), 1 / np.where(deviation, deviation, 1)]
    np.testing.assert_allclose(fed(rows, size).affine, plain, rtol=1e-5, atol=1e-12)


@settings(max_examples=15)
@given(st.integers(0, 2**16), st.sampled_from([(1e6, 0.001), (9999, 0.02), (-1e30, 0.4)]), st.booleans())
def test_outliers_leave_the_other_readings_their_scale(seed, outlier, in_a_row):
    rng, (value, share) = np.random.default_rng(seed), outlier
    rows = rng.normal(20, 2, (6000, 1)).astype(np.float32)
    rows[slice(1000, 1000 + int(6000 * share)) if in_a_row else rng.random(6000) < share] = value
    low, high, far = fed(rows)(np.array([[18], [22], [value]]))[:, 0]
    assert (low, high) == pytest.approx((-1, 1), abs=0.3)
    assert 3 < abs(far) < 60
    assert fed(rows, robust=False).affine[1, 0] == pytest.approx(1 / rows.std(dtype=float))


@pytest.mark.parametrize("compiled", [True, False])
def test_a_larger_reading_is_a_larger_input_however_far_out(compiled):
    rng = np.random.default_rng(0)
    rows = np.where(rng.random(3000) < 0.03, rng.uniform(5000, 20_000, 3000), rng.normal(size=3000))[:, None]
    task = Task(spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(2))
    network = nn.Network(task, 1, rng, net_arch=[], compiled=compiled, device="cpu")
    network.normalizer.update(rows.astype(np.float32))
    readings = np.float32([-3e38, -1e9, -50, -1, 0, 1, 3, 4, 50, 5000, 11_000, 13_000, 1e9, 1e30])[:, None]
    weights, inputs = network.weights(), network.normalizer(readings)
    assert (np.diff(inputs[:, 0]) > 0.05).all()
    np.testing.assert_allclose(network(readings), inputs * weights["weight0"] + weights["bias0"], 1e-5, 1e-6)


def test_a_normalizer_goes_on_exactly_and_acts_without_its_sample():
    rows = np.random.default_rng(0).normal(1.7e9, 1, (2048, 2))
    rows[::50, 0] = -1
    whole, state = fed(rows), fed(rows[:1024]).state_dict()
    (resumed := nn.Normalizer(2)).load_state_dict(state)
    for batch in np.split(rows[1024:], 4):
        resumed.update(batch)
    assert same(resumed.state_dict(), whole.state_dict())
    (opened := nn.Normalizer(2)).load_state_dict(whole.state_dict() | {"resume": None})
    assert same(opened(rows), whole(rows))
    assert opened(rows[1:2] + 1) - opened(rows[1:2]) == pytest.approx(np.ones((1, 2)), abs=0.15)


def test_statistics_that_were_stored_without_an_origin_act_as_they_did():
    normalizer = nn.Normalizer(1)
    normalizer.load_state_dict({"count": 100, "mean": np.array([1.7e9]), "squares": np.array([400.0])})
    assert (normalizer.origin, normalizer.affine.tolist()) == (None, [[1.7e9], [1]])
    normalizer.load_state_dict({"count": 100, "mean": np.zeros(1), "squares": np.array([400.0])})
    assert normalizer(np.float32([[-100], [12], [100]])).tolist() == [[-10], [6], [10]]


@pytest.mark.parametrize("compiled", [True, False])
def test_a_network_sees_the_last_digits_of_a_timestamp(compiled):
    outputs, seconds = [], np.random.default_rng(0).normal(size=(50, 1))
    for start in (0, 1.7e9):
        task = Task(spaces.Box(-np.inf, np.inf, (1,), np.float64), spaces.Discrete(2))
        network = nn.Network(task, 1, np.random.default_rng(0), compiled=compiled, device="cpu")
        network.normalizer.update(start + seconds)
        outputs.append([network(start + seconds)[0], nn.Target(network).one(start + seconds[1])[0]])
    np.testing.assert_allclose(*outputs, atol=1e-4)


class Sign(Scripted):
    """Pays 1 for saying whether a reading is above `zero`. `spoil` may replace the reading."""

    def __init__(self, zero, spoil):
        super().__init__(spaces.Box(-np.inf, np.inf, (1,), np.float64))
        self.zero, self.spoil = zero, spoil

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            super().reset(seed=seed)
        self.x = self.np_random.normal()
        reading = self.spoil(self.zero + self.x, self.np_random.random())
        return np.array([reading]), {}

    def step(self, action):
        return np.array([self.zero]), float(action == (self.x > 0)), True, False, {}


@pytest.mark.parametrize("agent", ["dqn", "ppo"])
def test_agents_learn_from_timestamps_among_missing_readings(agent):
    def spoil(reading, chance):
        return 9999 if chance > 0.98 else reading

    agent = {"name": agent, "net_arch": [16, 16]}
    trained = rlplug.train(env=Sign(1.7e9, spoil), agent=agent, steps=12_000, eval_episodes=0).agent
    readings = np.random.default_rng(0).normal(size=200)
    assert np.mean([trained.act([1.7e9 + x]) == (x > 0) for x in readings]) > 0.9
