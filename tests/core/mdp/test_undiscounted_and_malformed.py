"""Models at the solver's edges, and what is no model or no policy."""

import numpy as np
import pytest
from gymnasium import spaces

import rlplug
from rlplug import Model, RlplugError


@pytest.mark.parametrize("order", [("free", "owing"), ("owing", "free")])
@pytest.mark.parametrize(("loan", "value", "action"), [(1, 0, 0), (3, 1, 1)])
def test_undiscounted_a_free_wait_does_not_hide_later_costs(order, loan, value, action):
    def outcomes(state, borrows):
        if state == "owing":
            return [(0.5, state, 0, False), (0.5, state, -2, True)]
        return [(1, "owing", loan, False)] if borrows else [(1, state, 0, False)]

    solution = Model.explore([(1, "free")], outcomes, 2, states=order).solve(1)
    assert solution.start_value == pytest.approx(value)
    assert solution.policy[order.index("free")] == action


class DeadEnd(rlplug.ModelEnv):
    """The last action is never legal, and in state 1 none is."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(3)

    def starts(self):
        return [(1.0, 0)]

    def outcomes(self, state, action):
        return [(1.0, 1, 1.0, False)] if action else [(1.0, 0, -5.0, True)]

    def legal_actions(self, state):
        return [state == 0, state == 0, False]


@pytest.mark.parametrize("gamma", [0.9, 1])
def test_a_state_without_a_legal_action_is_worth_nothing(gamma):
    solution = DeadEnd().exact_model().solve(gamma)
    assert solution.values.tolist() == [1, 0]
    assert solution.value_of(solution.policy) == 1


def test_the_compiled_loop_blames_an_empty_mask_and_not_the_strategy():
    with pytest.raises(RlplugError, match="allows nothing, yet the episode goes on"):
        rlplug.train(env=DeadEnd, agent="tabular-q", steps=100)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ([-2, 0], "gives -2 in state 0, but 3 actions"),
        ([3, 0], "gives 3 in state 0"),
        ([0.5, 0], "gives 0.5 in state 0"),
        ([[0.6, 0.6, 0]] * 2, "not probabilities"),
        ([[2, -1, 0]] * 2, "not probabilities"),
        (np.full((2, 3), 1 / 3), "illegal action"),
    ],
)
def test_what_is_no_policy_gets_no_value(policy, message):
    with pytest.raises(RlplugError, match=message):
        DeadEnd().exact_model().solve(0.9).value_of(policy)


@pytest.mark.parametrize("starts", [[0], [], (1.0, 0), None])
def test_starts_without_probabilities_are_named(starts):
    env = DeadEnd()
    env.starts = lambda: starts
    with pytest.raises(RlplugError, match=r"starts should give a list of \(probability, state\)"):
        env.reset()
