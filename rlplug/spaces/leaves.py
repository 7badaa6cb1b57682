"""This module flattens nested Tuple and Dict spaces into their leaves, and puts values together again."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlplug.errors import RlplugError

MAX_DEPTH = 32
MAX_ELEMENTS = 30_000_000


@dataclass(frozen=True)
class Leaf:
    """A leaf is a part of a space that is neither a Tuple nor a Dict, with the keys that lead to it."""

    path: tuple[Any, ...]
    space: Any

    def of(self, value: Any) -> Any:
        for key in self.path:
            value = value[key]
        return value

    def name(self, root: str) -> str:
        return root + "".join(f"[{key!r}]" for key in self.path)


def leaves(space: Space[Any], path: tuple[Any, ...] = ()) -> list[Leaf]:
    """Return the leaves of `space`. Dict keys are sorted, so that their order in the space never matters."""
    if len(path) > MAX_DEPTH:
        raise RlplugError(f"The space is nested more than {MAX_DEPTH} levels deep, which is the limit.")
    if isinstance(space, spaces.Dict):
        return [leaf for key in sorted(space.spaces, key=str) for leaf in leaves(space[key], (*path, key))]
    if isinstance(space, spaces.Tuple):
        return [leaf for index, part in enumerate(space.spaces) for leaf in leaves(part, (*path, index))]
    if math.prod(space.shape or ()) > MAX_ELEMENTS:
        raise RlplugError(f"A space of shape {space.shape} is past the limit of {MAX_ELEMENTS:,} elements.")
    return [Leaf(path, space)]


def assemble(space: Space[Any], values: Iterator[Any]) -> Any:
    """Build a member of `space` from one value for each of its leaves."""
    if isinstance(space, spaces.Dict):
        return {key: assemble(space[key], values) for key in sorted(space.spaces, key=str)}
    if isinstance(space, spaces.Tuple):
        return tuple(assemble(part, values) for part in space.spaces)
    return next(values)


def ranges(space: Space[Any]) -> tuple[list[int], list[int]] | None:
    """Return each dimension's lowest value and number of values, or None unless they are bounded integers."""
    if isinstance(space, spaces.Discrete):
        return [int(space.start)], [int(space.n)]
    if isinstance(space, spaces.MultiDiscrete):
        return space.start.ravel().tolist(), space.nvec.ravel().tolist()
    if isinstance(space, spaces.MultiBinary):
        size = int(np.prod(space.shape))
        return [0] * size, [2] * size
    if isinstance(space, spaces.Box) and space.low.dtype.kind in "iub" and space.is_bounded():
        lows = space.low.ravel().tolist()
        return lows, [high - low + 1 for low, high in zip(lows, space.high.ravel().tolist())]
    return None
