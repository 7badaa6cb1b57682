"""The board network's inputs and first weights, whichever back end runs it."""

import numpy as np

from rlplug.nn.layers import Weights, uniform_weights
from rlplug.spaces.boards import FILTERS, Board

_FIRST_BOUND = 0.05  # small, so that what the filters learn soon outweighs what they were born with


def other_columns(boards: list[Board], n_numbers: int) -> np.ndarray:
    """The columns of a batch's numbers that belong to no board."""
    outside = np.ones(n_numbers, np.bool_)
    for board in boards:
        if board.source == "numbers":
            outside[board.start : board.start + board.size] = False
    return np.flatnonzero(outside)


def initial_filters(boards: list[Board], rng: np.random.Generator) -> Weights:
    """Each board's filters, as (planes, 3, 3, filters), and their bias."""
    weights = {}
    for index, board in enumerate(boards):
        weights[f"filters{index}"] = uniform_weights((board.n_planes, 3, 3, FILTERS), _FIRST_BOUND, rng)
        weights[f"filter_bias{index}"] = np.zeros(FILTERS, np.float32)
    return weights
