"""Compares nested arrays and values exactly."""

from collections.abc import Iterator
from typing import Any

import numpy as np


def same(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(same(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple | Iterator) and isinstance(second, list | tuple | Iterator):
        first, second = list(first), list(second)
        return len(first) == len(second) and all(map(same, first, second))
    return bool(np.array_equal(first, second))
