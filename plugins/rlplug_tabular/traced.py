"""The parts of the tabular agents' `traced_act`, which gives their policy as a look-up that export can follow."""

from itertools import product
from typing import Any

import numpy as np
from gymnasium import spaces


def traced_best(q: np.ndarray, policy: np.ndarray, row: Any, mask: Any) -> Any:
    """Return the `policy`'s action in a row or, if that is illegal, the best legal one by `q`."""
    preferred = np.take(policy, row)
    if mask is None:
        return preferred
    # Ranks order the actions as Q does, and fit in float32.
    ranks = np.argsort(np.argsort(-q, kind="stable")).astype(np.float32)
    return np.where(mask[preferred], preferred, np.where(mask, np.take(ranks, row, axis=0), np.inf).argmin())


def all_keys(space: Any, leaves: list[Any]) -> list[Any]:
    """Return the key of every observation of a finite space."""
    keys = product(*(categories for leaf in leaves for categories in _categories(leaf.space)))
    return [key[0] for key in keys] if isinstance(space, spaces.Discrete) else list(keys)


def _categories(space: Any) -> list[range]:
    """Return the values of each dimension of a finite space."""
    if isinstance(space, spaces.Box):
        return [
            range(low, high + 1) for low, high in zip(space.low.ravel().tolist(), space.high.ravel().tolist())
        ]
    if isinstance(space, spaces.MultiBinary):
        return [range(2)] * int(np.prod(space.shape))
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
    return [range(start, start + size) for start, size in zip(np.ravel(space.start).tolist(), sizes)]
