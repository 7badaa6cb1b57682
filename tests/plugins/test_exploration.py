import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import rlplug
from helpers import STRATEGIES, Scripted

Q = np.array([1.0, 2.0, 2.0, 9.0, 0.0])
MASK = np.array([True, True, True, False, True])


def explorer(strategy, n=5, observations=None):
    env = Scripted(observations, spaces.Discrete(n))
    return rlplug.make_agent({"name": "dqn", "net_arch": [2]}, env, exploration=strategy).explorer


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        ({"name": "greedy"}, [0, 0.5, 0.5, 0, 0]),
        ({"name": "epsilon-greedy", "epsilon": 0.4}, [0.1, 0.4, 0.4, 0, 0.1]),
        ({"name": "ez-greedy", "epsilon": 0.4, "max_duration": 1}, [0.1, 0.4, 0.4, 0, 0.1]),
        ({"name": "softmax", "temperature": 2}, np.exp(Q / 2) * MASK / (np.exp(Q / 2) @ MASK)),
        ({"name": "softmax", "temperature": 0}, [0, 0.5, 0.5, 0, 0]),
    ],
)
def test_frequencies_match_the_formula(strategy, expected):
    chooser = explorer(strategy)
    chosen = [chooser.select(0, MASK, lambda obs: Q) for _ in range(20_000)]
    assert np.bincount(chosen, minlength=5) / 20_000 == pytest.approx(expected, abs=0.012)
    stated = []
    for _ in range(300):  # ez-greedy only estimates its chances, and does so anew after each choice
        stated.append(chooser.probabilities(0, MASK, lambda obs: Q))
        for _ in range(32):
            chooser.select(0, MASK, lambda obs: Q)
    tolerance = 0.02 if strategy["name"] == "ez-greedy" else 1e-12
    assert np.mean(stated, axis=0) == pytest.approx(expected, abs=tolerance)


def test_ez_greedy_holds_for_a_heavy_tailed_time():
    chooser = explorer({"name": "ez-greedy", "epsilon": 1, "max_duration": 1000}, n=200)
    chosen = [chooser.select(0, None, lambda obs: 0.0) for _ in range(60_000)]
    holds = np.diff(np.flatnonzero(np.diff(chosen)))
    assert [np.mean(holds >= n) for n in (2, 4, 10)] == pytest.approx([1 / 2, 1 / 4, 1 / 10], abs=0.02)


@pytest.mark.parametrize("bonus", ["plain", "log"])
def test_ucb_tries_everything_and_then_follows_its_formula(bonus):
    chooser, counts = explorer({"name": "ucb", "k": 1.5, "bonus": bonus}), np.zeros(5)
    for step in range(300):
        action = chooser.select(0, MASK, lambda obs: Q)
        if step < 4:
            assert counts[action] == 0
        else:
            top = np.log(counts.sum()) if bonus == "log" else counts.sum()
            scores = np.where(MASK, Q + 1.5 * np.sqrt(top / np.maximum(counts, 1)), -np.inf)
            assert scores[action] == pytest.approx(scores.max())
        counts[action] += 1


def test_optimism_fills_a_table():
    agent = rlplug.make_agent("tabular-q", "Taxi-v4", exploration="optimistic")
    assert agent.q_values(1).tolist() == [20] * 6  # the reward for the drop-off


@pytest.mark.parametrize("strategy", ["optimistic", "ucb"])
@pytest.mark.parametrize("size", [2, 40])
def test_counts_and_optimism_are_local_on_continuous_observations(strategy, size):
    chooser = explorer(strategy, observations=spaces.Box(-1, 1, (size,)))
    here, rng = np.random.default_rng(1).uniform(0.5, 0.55, size), np.random.default_rng(0)

    def choices(centre, n):
        return [
            chooser.select(centre + rng.normal(0, 1e-5, size), None, lambda obs: Q * 10) for _ in range(n)
        ]

    choices(0 * here, 1)
    assert choices(here, 600)[-5:].count(3) >= 4  # the best action, once this place is known
    assert len(set(choices(-here, 5))) >= 4  # and yet each is tried in a new place


@pytest.mark.parametrize("temperature", [0.001, 0])
def test_softmax_over_huge_values_is_finite_and_greedy(temperature):
    chooser = explorer({"name": "softmax", "temperature": temperature}, n=3)
    assert {chooser.select(0, None, lambda obs: [5000, 4999, -5000]) for _ in range(500)} == {0}


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_choice_is_legal_whatever_the_values(strategy):
    chooser = explorer(strategy)

    @given(
        st.lists(st.floats(), min_size=5, max_size=5),
        st.lists(st.booleans(), min_size=5, max_size=5).filter(any),
    )
    def check(q, mask):
        with np.errstate(all="ignore"):
            assert mask[chooser.select(0, np.array(mask), lambda obs: q)]

    check()


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("agent", ["tabular-q", "dqn"])
def test_each_strategy_drives_both_agents(strategy, agent):
    env = Scripted(
        spaces.Discrete(2), spaces.Discrete(3), 1, lambda env, action: {"reward": 0.0 - (action != 2)}
    )
    assert rlplug.train(env=env, agent=agent, exploration=strategy, steps=1000).summary["mean_return"] == 0
