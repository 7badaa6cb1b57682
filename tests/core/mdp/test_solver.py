from functools import cache

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import rlplug
from rlplug import Model, RlplugError
from rlplug.mdp import solver


@pytest.mark.parametrize(
    ("env", "discounted", "within_limit"),
    [
        ("Taxi-v4", 6.327464, 7.93),
        ("FrozenLake-v1", 0.542026, 0.744190),
        ("FrozenLake8x8-v1", 0.414640, 0.913220),
        ("CliffWalking-v1", -12.247898, -13),
    ],
)
def test_reference_values(env, discounted, within_limit):
    assert rlplug.solve(env, gamma=0.99).start_value == pytest.approx(discounted, abs=1e-6)
    assert rlplug.solve(env, within_limit=True).start_value == pytest.approx(within_limit, abs=1e-6)


def random_problem(seed, n=6, ending=0.2):
    """A model, with the same process as dense matrices. Next states repeat, with other rewards."""
    rng = np.random.default_rng(seed)
    table = [
        [
            [(p, int(rng.integers(n)), rng.normal(), rng.random() < ending) for p in rng.dirichlet([1] * 4)]
            for _ in range(3)
        ]
        for _ in range(n)
    ]
    moves, rewards = np.zeros((n, 3, n)), np.zeros((n, 3))
    for state, action in np.ndindex(n, 3):
        for chance, after, reward, ends in table[state][action]:
            rewards[state, action] += chance * reward
            moves[state, action, after] += chance * (not ends)
    return Model.explore([(1.0, 0)], lambda s, a: table[s][a], 3, states=range(n)), moves, rewards


@given(st.integers(0, 10**6), st.sampled_from([0.0, 0.5, 0.99]))
def test_values_agree_with_dense_linear_algebra(seed, gamma):
    model, moves, rewards = random_problem(seed)
    solution = model.solve(gamma)
    assert solution.q == pytest.approx(rewards + gamma * moves @ solution.q.max(axis=1), abs=1e-7)
    policy = np.random.default_rng(seed).dirichlet([1] * 3, size=6)
    values = np.linalg.solve(
        np.eye(6) - gamma * np.einsum("sa,sat->st", policy, moves), (policy * rewards).sum(axis=1)
    )
    assert solution.value_of(policy) == pytest.approx(values[0], abs=1e-7)
    assert solution.value_of(solution.policy) == pytest.approx(solution.start_value, abs=1e-7)


def test_the_linear_solver_of_large_models_reaches_the_same_values(monkeypatch):
    model, moves, rewards = random_problem(1, n=60, ending=0)
    monkeypatch.setattr(solver, "MAX_SWEEPS", 300)  # far too few for sweeps alone
    q = model.solve(0.999).q
    assert q == pytest.approx(rewards + 0.999 * moves @ q.max(axis=1), abs=1e-7)


def test_undiscounted_the_policy_really_arrives():
    solution = rlplug.solve({"name": "FrozenLake-v1", "is_slippery": False}, gamma=1)
    assert solution.value_of(solution.policy) == solution.start_value == 1


class Endless(rlplug.ModelEnv):
    observation_space, action_space = spaces.Discrete(10**9), spaces.Discrete(2)

    def __init__(self, stride=0, chance=1.0):
        self.stride, self.chance = stride, chance

    def starts(self):
        return [(1.0, 0)]

    def outcomes(self, state, action):
        return [(self.chance, (state + self.stride) % 10**9, 1.0, False)]


def test_what_cannot_be_solved_says_why():
    with pytest.raises(RlplugError, match="do not settle"):
        rlplug.solve(Endless, gamma=1)
    with pytest.raises(RlplugError, match=r"action 0 in state 0 add up to 0\.9"):
        rlplug.solve(Endless(chance=0.9))
    with pytest.raises(RlplugError, match=r"at least 1,001 states .* GB"):
        Endless(stride=1).exact_model(max_states=1000)
    with pytest.raises(RlplugError, match="No plugin has an exact model of CartPole-v1"):
        rlplug.solve("CartPole-v1")


@pytest.mark.parametrize(
    ("start", "outcomes", "mask", "message"),
    [
        (0, (1.0, 0, 0.0, True), None, "should give a list of .* but one entry is 1.0"),
        (0, [(0.5, 0, 0.0, True), (0.5, 0, 0.0)], None, r"one entry is \(0.5, 0, 0.0\)"),
        (0, [(1.0, 0, None, True)], None, "one entry is .*None"),
        (0, [(1.0, [0, 1], 0.0, False)], None, r"state \[0, 1\] cannot be hashed"),
        (np.zeros(2), [(1.0, 0, 0.0, True)], None, "cannot be hashed"),
        (0, [(1.0, 0, 0.0, True)], [True], "has 1 flags for 2 actions"),
        (0, [(1.0, 0, 0.0, True)], [0, 2], r"is \[0, 2\], but it should hold a 1 or a 0"),
    ],
)
def test_a_malformed_model_is_named(start, outcomes, mask, message):
    with pytest.raises(RlplugError, match=message):
        Model.explore([(1.0, start)], lambda *_: outcomes, 2, mask_of=mask and (lambda _: mask))


@given(st.integers(0, 10**6), st.integers(1, 100))
def test_a_model_holds_each_reachable_outcome_in_its_order(seed, n_actions):
    @cache
    def outcomes(state, action):
        rng = np.random.default_rng([seed, state, action])
        chances = rng.dirichlet([1] * rng.integers(1, 4))
        return [(chance, int(rng.integers(9)), rng.normal(), rng.random() < 0.3) for chance in chances]

    model = Model.explore([(1.0, 3)], outcomes, n_actions)
    assert len(set(model.states)) == model.n_states == (len(model.offsets) - 1) / n_actions
    for pair, (first, last) in enumerate(zip(model.offsets, model.offsets[1:])):
        wanted = outcomes(model.states[pair // n_actions], pair % n_actions)
        held = zip(model.probability[first:last], model.next_state[first:last], model.reward[first:last])
        assert [(p, None if after < 0 else model.states[after], r) for p, after, r in held] == [
            (p, None if ends else after, r) for p, after, r, ends in wanted
        ]
