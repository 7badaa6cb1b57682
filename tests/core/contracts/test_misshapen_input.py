"""Input that NumPy would broadcast, or refuse in words of its own."""

import numpy as np
import pytest
from gymnasium import spaces

import rlplug


@pytest.mark.parametrize("batch", [np.ones(3), np.ones((5, 1))])
def test_a_normalizer_refuses_what_is_no_batch_of_its_rows(batch):
    with pytest.raises(ValueError, match=r"should have shape \(rows, 3\)"):
        rlplug.Normalizer(3).update(batch)


@pytest.mark.parametrize("obs", [[None, 1], ["left", "up"], [2**70, 1]])
def test_an_observation_that_is_not_whole_numbers_is_named(obs):
    task = rlplug.Task(spaces.MultiDiscrete([2, 2]), spaces.Discrete(2))
    with pytest.raises(rlplug.RlplugError, match="obs is .* does not fit its space's dtype"):
        task.checked(obs)
