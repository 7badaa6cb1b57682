"""The MLP's parameters, whichever backend runs it."""

from itertools import pairwise

import numpy as np

NORM_FLOOR = 1e-5


def initial_layers(
    sizes: list[int], categories: int, codes: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Each layer's weights, as (inputs, outputs), and its bias. Last comes `table`, if there are codes.

    The table has one row for each category: the first layer's weights for that one-hot input.
    """
    layers = {}
    for index, (inputs, outputs) in enumerate(pairwise(sizes)):
        active = inputs + (codes if index == 0 else 0)
        layers[f"weight{index}"] = _uniform((inputs, outputs), active, rng)
        layers[f"bias{index}"] = _uniform((outputs,), active, rng)
    if categories:
        layers["table"] = _uniform((categories, sizes[1]), sizes[0] + categories, rng)
    return layers


def _uniform(shape: tuple[int, ...], inputs: int, rng: np.random.Generator) -> np.ndarray:
    return (2 * rng.random(shape, np.float32) - 1) * np.float32(inputs**-0.5)
