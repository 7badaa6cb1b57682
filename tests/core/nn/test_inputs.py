"""Batched observations give the same inputs as a list of them."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from rlplug import RlplugError, Task
from rlplug.nn.inputs import Encoder

VECTOR = spaces.Box(-1, 1, (3,))
MIXED = spaces.Dict(
    matrix=spaces.Box(-1, 1, (2, 3), np.float64),
    parts=spaces.Tuple([spaces.Discrete(4, start=-2), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)]),
    image=spaces.Box(0, 255, (36, 36, 3), np.uint8),
)


def batched(space, observations):
    return concatenate(space, observations, create_empty_array(space, len(observations)))


@pytest.mark.parametrize("space", [VECTOR, MIXED, spaces.Discrete(5), spaces.Box(0, 1, ())], ids=str)
def test_arrays_encode_as_a_list_does(space):
    space.seed(0)
    observations = [space.sample() for _ in range(4)]
    encoder = Encoder(Task(space, spaces.Discrete(2)))
    found, wanted = encoder.encode_arrays(batched(space, observations)), encoder.encode(observations)
    for part in ("numbers", "codes", "images"):
        np.testing.assert_array_equal(getattr(found, part), getattr(wanted, part), strict=True)


@pytest.mark.parametrize(
    ("space", "batch"),
    [(VECTOR, np.zeros(3)), (VECTOR, np.zeros((0, 3))), (spaces.Discrete(5), np.array([1, 5])), (MIXED, {})],
)
def test_a_batch_outside_the_space_is_refused(space, batch):
    with pytest.raises(RlplugError, match="batch_space"):
        Encoder(Task(space, spaces.Discrete(2))).encode_arrays(batch)
