"""Rules that look a discrete observation up in Python's own lists and dicts."""

from itertools import product

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import rlplug

SPACE = spaces.MultiDiscrete([[2, 5], [3, 1]], start=[[0, 0], [-1, 4]])
STATES = [*product(range(2), range(5), range(-1, 2), [4])]
ROWS = np.arange(10).reshape(2, 5).tolist()
TABLE = {state: number % 7 for number, state in enumerate(STATES)}

RULES = {
    "lists of unequal lengths": lambda obs: ROWS[obs[0, 0]][obs[0, 1]],
    "after moving": lambda obs: ROWS[obs.T[0, 0]][obs.T[1, 0]],
    "by a symbolic index": lambda obs: [*range(6)][obs[0][obs[0, 0]]],
    "a dict of numbers": lambda obs: {-1: 3, 0: 5, 1: 8}[obs[1, 0]],
    "a dict of tuples": lambda obs: TABLE[tuple(obs.ravel().tolist())],
}


@pytest.mark.parametrize("name", RULES)
def test_only_the_values_that_a_dimension_can_have_are_looked_up(name):
    class Rule(rlplug.Agent):
        def learn(self, training):
            pass

        def act(self, obs, mask=None):
            return RULES[name](obs)

    rlplug.export(Rule(rlplug.Task(SPACE, spaces.Discrete(10)), None), "rule.onnx")
    batch = np.reshape(STATES, (-1, 2, 2))
    [actions] = onnxruntime.InferenceSession("rule.onnx").run(None, {"obs": batch})
    assert actions.tolist() == [*map(RULES[name], batch)]
