"""The sum tree of prioritised replay.

Node i holds the sum of nodes 2i and 2i + 1, and the second half of the array holds the slots' own
priorities. Node 0 is not part of the tree: it holds the highest priority so far, which new slots get.
"""

import numpy as np

from rlplug.kernels import lean, uniform

_FLOOR = 1e-3  # in units of a typical reward, so that no transition drops out for good


def new_tree(leaves: int) -> np.ndarray:
    tree = np.zeros(2 * leaves)
    tree[:1] = 1.0
    return tree


def grown_tree(tree: np.ndarray, slots: int) -> np.ndarray:
    leaves = 1 << (slots - 1).bit_length()
    larger = new_tree(leaves)
    larger[0], larger[leaves : leaves + len(tree) // 2] = tree[0], tree[len(tree) // 2 :]
    while leaves > 1:
        larger[leaves // 2 : leaves] = larger[leaves : 2 * leaves].reshape(-1, 2).sum(axis=1)
        leaves //= 2
    return larger


@lean
def assign(tree: np.ndarray, slot: int, priority: float) -> None:
    node = len(tree) // 2 + slot
    tree[node] = priority
    while node > 1:
        node //= 2
        tree[node] = tree[2 * node] + tree[2 * node + 1]


@lean
def mark_new(tree: np.ndarray, slot: int) -> None:
    assign(tree, slot, tree[0])


@lean
def update(tree: np.ndarray, slots: np.ndarray, errors: np.ndarray, exponent: float) -> None:
    for row in range(len(slots)):
        priority = (abs(errors[row]) + _FLOOR) ** exponent
        tree[0] = max(tree[0], priority)
        assign(tree, slots[row], priority)


@lean
def draw(
    tree: np.ndarray, rng: np.ndarray, correction: float, slots: np.ndarray, weights: np.ndarray
) -> None:
    """Draw one slot from each equal share of the total, with the weights that undo the bias."""
    leaves, largest = len(tree) // 2, 0.0
    for row in range(len(slots)):
        node, rest = 1, (row + uniform(rng)) / len(slots) * tree[1]
        while node < leaves:
            node *= 2
            if rest >= tree[node] and tree[node + 1] > 0:  # rounding must not lead into an empty branch
                rest -= tree[node]
                node += 1
        slots[row], weights[row] = node - leaves, tree[node] ** -correction
        largest = max(largest, weights[row])
    for row in range(len(weights)):
        weights[row] /= largest
