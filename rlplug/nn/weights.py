"""This module names and initialises the weights of the built-in networks, whichever back end runs them."""

from itertools import pairwise

import numpy as np

from rlplug.spaces.boards import FILTERS, Board

NORM_FLOOR = 1e-5
_FILTER_BOUND = 0.05  # small, so that what the filters learn soon outweighs their initial weights

Weights = dict[str, np.ndarray]


def initial_layers(
    sizes: list[int], categories: int, codes: int, output_scale: float, rng: np.random.Generator
) -> Weights:
    """Return each layer's weights, as (inputs, outputs), and its bias. Last comes `table`, if there are codes.

    The table has one row for each category: the first layer's weights for that one-hot input.
    """
    layers, scales = {}, [1.0] * (len(sizes) - 2) + [output_scale]
    for index, (inputs, outputs) in enumerate(pairwise(sizes)):
        active = inputs + (codes if index == 0 else 0)
        layers[f"weight{index}"] = _uniform((inputs, outputs), scales[index] * active**-0.5, rng)
        layers[f"bias{index}"] = _uniform((outputs,), scales[index] * active**-0.5, rng)
    if categories:
        layers["table"] = _uniform((categories, sizes[1]), scales[0] * (sizes[0] + categories) ** -0.5, rng)
    return layers


def initial_filters(boards: list[Board], rng: np.random.Generator) -> Weights:
    """Return each board's filters, as (planes, 3, 3, filters), and their bias."""
    weights = {}
    for index, board in enumerate(boards):
        weights[f"filters{index}"] = _uniform((board.n_planes, 3, 3, FILTERS), _FILTER_BOUND, rng)
        weights[f"filter_bias{index}"] = np.zeros(FILTERS, np.float32)
    return weights


def other_columns(boards: list[Board], n_numbers: int) -> np.ndarray:
    """Return the columns of a batch's numbers that belong to no board."""
    outside = np.ones(n_numbers, np.bool_)
    for board in boards:
        if board.source == "numbers":
            outside[board.start : board.start + board.size] = False
    return np.flatnonzero(outside)


def _uniform(shape: tuple[int, ...], bound: float, rng: np.random.Generator) -> np.ndarray:
    return (2 * rng.random(shape, np.float32) - 1) * np.float32(bound)


def saved_like(saved: Weights, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Return the saved array `name`, which must have `shape`. A checkpoint may give a 0-d array one axis."""
    array = np.asarray(saved[name])
    if array.shape != shape and (array.size != 1 or shape):
        raise ValueError(f"the saved {name} has shape {array.shape}, and this network's has {shape}")
    return array.reshape(shape)


def copied(views: Weights) -> Weights:
    return {name: view.copy() for name, view in views.items()}


def fill(views: Weights, saved: Weights) -> None:
    """Write the saved arrays into `views`, by name."""
    for name, view in views.items():
        view[...] = saved_like(saved, name, view.shape)
