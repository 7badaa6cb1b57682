"""This module keeps the priorities of prioritised replay in a sum tree.

A `tree` is (2 * leaves,). Node 1 is the root, node i holds the sum of nodes 2i and 2i + 1, and the second
half holds the slots' own priorities.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from rlplug.errors import RlplugError
from rlplug.kernels import FixedTypes, lean, uniform

_FLOOR = 1e-3  # in units of a typical reward, so that no transition drops out for good


class Priorities:
    """This holds a priority for each slot. A new transition gets the highest so far, so that it is soon replayed."""

    def __init__(self, exponent: float) -> None:
        self._exponent, self.highest = exponent, 1.0
        self.tree = _tree_of(np.zeros(0), 1)

    def _leaves(self) -> ndarray:
        return self.tree[len(self.tree) // 2 :]

    def grow(self, slots: int) -> None:
        if slots > len(self._leaves()):
            self.tree = _tree_of(self._leaves(), slots)

    def update(self, slots: ndarray, errors: ndarray) -> None:
        highest = _update.call(self.tree, slots, errors, self._exponent)
        if not highest < np.inf:
            raise RlplugError("Training diverged: an error is no longer finite. Lower the learning_rate.")
        self.highest = max(self.highest, highest)

    def draw(self, rng: ndarray, correction: float, slots: ndarray, weights: ndarray) -> None:
        _draw.call(self.tree, rng, correction, slots, weights)

    def state_dict(self, filled: int) -> dict[str, Any]:
        return {"highest": self.highest, "leaves": self._leaves()[:filled]}

    def load_state_dict(self, state: dict[str, Any], holds_transition: ndarray) -> None:
        leaves = state["leaves"][: len(holds_transition)]
        if not (np.array_equal(leaves > 0, holds_transition) and (leaves >= 0).all()):
            raise ValueError("the replay's priorities do not match its transitions")
        self.highest, self.tree = float(state["highest"]), _tree_of(leaves, len(leaves))


def _tree_of(priorities: ndarray, slots: int) -> ndarray:
    leaves = 1 << max(slots - 1, 0).bit_length()
    tree = np.zeros(2 * leaves)
    tree[leaves : leaves + len(priorities)] = priorities
    while leaves > 1:
        tree[leaves // 2 : leaves] = tree[leaves : 2 * leaves].reshape(-1, 2).sum(axis=1)
        leaves //= 2
    return tree


@lean
def assign(tree: ndarray, slot: int, priority: float) -> None:
    node, total = len(tree) // 2 + slot, priority
    if tree[node] != priority:
        tree[node] = total
        while node > 1:
            node, total = node >> 1, total + tree[node ^ 1]
            tree[node] = total


@FixedTypes
@lean
def _update(tree: ndarray, slots: ndarray, errors: ndarray, exponent: float) -> float:
    """Set the priorities of `slots` by `errors`, both (rows,). Return the highest, or infinity for a bad error."""
    leaves, highest = len(tree) // 2, 0.0
    for row in range(len(slots)):
        if not abs(errors[row]) < np.inf:
            return np.inf
        if not (0 <= slots[row] < leaves and tree[leaves + slots[row]] > 0):
            continue  # the slot has been given to a newer observation since it was drawn
        priority = (abs(errors[row]) + _FLOOR) ** exponent
        highest = max(highest, priority)
        assign(tree, slots[row], priority)
    return highest


@FixedTypes
@lean
def _draw(tree: ndarray, rng: ndarray, correction: float, slots: ndarray, weights: ndarray) -> None:
    """Draw `slots` (rows,), one from each equal share of the total, and the `weights` that undo the bias."""
    leaves, rests = len(tree) // 2, weights
    for row in range(len(slots)):
        slots[row], rests[row] = 1, (row + uniform(rng)) / len(slots) * tree[1]
    # All rows descend level by level and without branches, so that their waits for memory overlap.
    while slots[0] < leaves:
        for row in range(len(slots)):
            left = 2 * slots[row]
            # Rounding must not lead to an empty side.
            right = (rests[row] >= tree[left]) & (tree[left + 1] > 0)
            slots[row], rests[row] = left + right, rests[row] - tree[left] * right
    largest = 0.0
    for row in range(len(slots)):
        slots[row], weights[row] = slots[row] - leaves, tree[slots[row]] ** -correction
        largest = max(largest, weights[row])
    for row in range(len(weights)):
        weights[row] /= largest
