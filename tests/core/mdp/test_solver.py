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
    monkeypatch.setattr(solver, "_SLOW_WORK", 0)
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
