"""The MLP's parameters, whichever back end runs it."""

from itertools import pairwise

import numpy as np

NORM_FLOOR = 1e-5

Weights = dict[str, np.ndarray]


def initial_layers(
    sizes: list[int], categories: int, codes: int, output_scale: float, rng: np.random.Generator
) -> Weights:
    """Each layer's weights, as (inputs, outputs), and its bias. Last comes `table`, if there are codes.

    The table has one row for each category: the first layer's weights for that one-hot input.
    """
    layers, scales = {}, [1.0] * (len(sizes) - 2) + [output_scale]
    for index, (inputs, outputs) in enumerate(pairwise(sizes)):
        active = inputs + (codes if index == 0 else 0)
        layers[f"weight{index}"] = uniform_weights((inputs, outputs), scales[index] * active**-0.5, rng)
        layers[f"bias{index}"] = uniform_weights((outputs,), scales[index] * active**-0.5, rng)
    if categories:
        layers["table"] = uniform_weights(
            (categories, sizes[1]), scales[0] * (sizes[0] + categories) ** -0.5, rng
        )
    return layers


def uniform_weights(shape: tuple[int, ...], bound: float, rng: np.random.Generator) -> np.ndarray:
    return (2 * rng.random(shape, np.float32) - 1) * np.float32(bound)


def saved_like(saved: Weights, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """The saved array `name`, which must have `shape`. A checkpoint may give a 0-d array one axis."""
    array = np.asarray(saved[name])
    if array.shape != shape and (array.size != 1 or shape):
        raise ValueError(f"the saved {name} has shape {array.shape}, and this network's has {shape}")
    return array.reshape(shape)
