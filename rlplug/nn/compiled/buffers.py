"""This module has the memory that the kernels work in, and the options that they are compiled with."""

import math
from typing import Any

import numpy as np
from numba import config, types
from numba.extending import intrinsic

from rlplug.kernels import LEAN, njit

LINE = 16  # numbers in a cache line

# Full fastmath would also delete the tests for NaN. A kernel that was not inlined could sum in another order
# when it is loaded from the cache than when it was compiled.
kernel = njit(fastmath={"reassoc", "contract", "nsz"}, forceinline=True, **LEAN)


def rounded_up(count: int, multiple: int) -> int:
    return count + -count % multiple


def aligned_zeros(*shape: int) -> np.ndarray:
    """Return float32 zeros that start a cache line, since a vector that straddles two loads at half speed."""
    spare = np.zeros(math.prod(shape) + LINE, np.float32)
    return spare[-spare.ctypes.data // 4 % LINE :][: math.prod(shape)].reshape(shape)


def _sliced(flat: np.ndarray, start: int, rows: int, columns: int) -> np.ndarray:
    return flat[start : start + rows * columns].reshape(rows, columns)


@intrinsic
def _pointed_at(_: Any, flat: Any, start: Any, rows: Any, columns: Any) -> Any:
    """Do as `_sliced` does, without checks. numba's own reshape is slow to run and to compile."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        whole = context.make_array(signature.args[0])(context, builder, arguments[0])
        view = context.make_array(signature.return_type)(context, builder)
        start, rows, columns = arguments[1:]
        strides = builder.mul(columns, whole.itemsize), whole.itemsize
        data = builder.gep(whole.data, [start])
        context.populate_array(
            view, data=data, shape=(rows, columns), strides=strides, itemsize=whole.itemsize, meminfo=None
        )
        return view._getvalue()

    return flat.copy(ndim=2)(flat, types.intp, types.intp, types.intp), generate


matrix = _sliced if config.DISABLE_JIT else _pointed_at
"""`matrix(flat, start, rows, columns)` is a view of `flat` from `start` on, as (rows, columns)."""
