"""The memory that the kernels work in, and the way that they are compiled."""

import math
from typing import Any

import numpy as np
from numba import njit

from rlplug.kernels import LEAN

LINE = 16  # numbers in a cache line

# Full fastmath would also delete the tests for NaN. A kernel that was not inlined could sum in another order
# when it is loaded from the cache than when it was compiled.
kernel = njit(fastmath={"reassoc", "contract", "nsz"}, forceinline=True, **LEAN)


def rounded_up(count: int, multiple: int) -> int:
    return count + -count % multiple


def aligned_zeros(*shape: int) -> np.ndarray:
    """float32 zeros that start a cache line, since a vector that straddles two loads at half speed."""
    spare = np.zeros(math.prod(shape) + LINE, np.float32)
    return spare[-spare.ctypes.data // 4 % LINE :][: math.prod(shape)].reshape(shape)


@njit(cache=True, forceinline=True, _nrt=True)  # only with reference counts may a kernel return a view
def matrix(flat: np.ndarray, start: Any, rows: Any, columns: Any) -> np.ndarray:
    """A view of `flat` from `start` on, as (rows, columns)."""
    return flat[start : start + rows * columns].reshape(rows, columns)
