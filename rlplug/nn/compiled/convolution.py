"""These kernels are a 3x3 convolution and its ReLU over a board's planes, which are sparse and so never built.

Each cell that is not empty adds its plane's nine vectors of filters to the sums around it. The arrays are:

- `cells` (rows, size): the values, in the board's own order.
- `plan` (2, size): for each value, where the sums that it adds to begin, and its channel's first plane.
- `weights`, and `gradient` like it (flat): the filters as (planes, 3, 3, FILTERS), and then their bias.
- `sums` (flat): one board's sums as (height + 2, width + 2, FILTERS). `line` is the length of one row of them.
- `centres` (positions,): where the sums begin that become features.
- `features` (rows, width): the convolution's stand from column `first` on, as (positions, FILTERS).
- `found` (2, 2 * size + 1) and `amounts` (2 * size,): room for one board's entries.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import config, types
from numba.extending import intrinsic
from numpy import float32, ndarray

from rlplug.kernels import FixedTypes
from rlplug.nn.compiled.buffers import aligned_zeros, kernel
from rlplug.spaces.boards import FILTERS, Board

_PLANE = 9 * FILTERS
_VECTOR = ir.VectorType(ir.FloatType(), FILTERS)


class Convolution:
    """A convolution calls the kernels for one board, whose features begin at column `first`."""

    def __init__(self, board: Board, first: int) -> None:
        self.board, self.length = board, board.n_planes * _PLANE + FILTERS
        height, width, channels = board.shape
        line = (width + 2) * FILTERS
        ys, xs, cs = np.indices((height, width, channels)).reshape(3, -1)
        plan = np.empty((2, board.size), np.int64)
        order = np.arange(board.size).reshape(board.leaf.space.shape).transpose(board.axes).ravel()
        plan[:, order] = ys * line + xs * FILTERS, cs * len(board.levels)
        rows, columns = board.centres
        centres = np.array([(y + 1) * line + (x + 1) * FILTERS for y in rows for x in columns], np.int64)
        room = np.zeros((2, 2 * board.size + 1), np.int64), np.zeros(2 * board.size, float32)
        levels = board.exact, board.lowest, board.highest
        self._fixed = plan, *levels, *room, aligned_zeros((height + 2) * line), line, centres, first

    def forward(self, weights: ndarray, cells: ndarray, features: ndarray) -> None:
        _forward.call(weights, cells, features, *self._fixed)

    def backward(self, gradient: ndarray, cells: ndarray, features: ndarray, grad_features: ndarray) -> None:
        """Add the gradient of the filters and their bias to `gradient`."""
        _backward.call(gradient, cells, features, grad_features, *self._fixed)


def _add_in_python(to: ndarray, at: int, values: ndarray, start: int, factor: float32) -> None:
    to[at : at + FILTERS] += factor * values[start : start + FILTERS]


@intrinsic
def _add_as_vector(_: Any, to: Any, at: Any, values: Any, start: Any, factor: Any) -> Any:
    """Do `_add_in_python` as one instruction. numba would wrap so short a loop in slower tests for overlap."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def vector_at(index: int) -> Any:
            array = context.make_array(signature.args[index])(context, builder, arguments[index])
            return builder.bitcast(builder.gep(array.data, [arguments[index + 1]]), _VECTOR.as_pointer())

        first_lane = builder.insert_element(_VECTOR(None), arguments[4], ir.IntType(32)(0))
        factors = builder.shuffle_vector(first_lane, first_lane, ir.VectorType(ir.IntType(32), FILTERS)(None))
        product = builder.fmul(factors, builder.load(vector_at(2), align=4), flags=["contract"])
        total = builder.fadd(builder.load(vector_at(0), align=4), product, flags=["contract"])
        builder.store(total, vector_at(0), align=4)

    return types.void(to, types.intp, values, types.intp, types.float32), generate


_add = _add_in_python if config.DISABLE_JIT else _add_as_vector


@kernel
def _find_entries(
    cells: ndarray, row: int, plan: ndarray, exact: int, lowest: int, highest: int, found: ndarray, amounts: ndarray
) -> int:  # fmt: skip
    """List a row's entries that are not 0 in `found` and `amounts`, and give their count."""
    # The filled cells are listed first, without a branch to mispredict, in room that the entries reach later.
    size, filled, count = cells.shape[1], 0, 0
    for i in range(size):
        found[0, size + filled] = i
        filled += cells[row, i] != 0
    for index in range(filled):
        i = found[0, size + index]
        level = cells[row, i]
        if abs(level) > exact:
            level = float32(math.copysign(exact + math.log2(abs(level) / exact), level))
        within = level if lowest <= level <= highest else float32(lowest if level < 0 else highest)
        below = math.floor(within)
        # What lies outside the declared bounds, and NaN, goes to the last plane.
        share = within - float32(below)
        for whole, amount in (
            (below, float32(1) - share),
            (below + 1, share) if share else (highest, level - within),
        ):
            if whole != 0 and amount != 0:
                found[0, count] = plan[0, i]
                found[1, count] = (plan[1, i] + whole - lowest - (whole > 0)) * _PLANE
                amounts[count] = amount
                count += 1
    return count


@FixedTypes
@kernel
def _forward(
    weights: ndarray, cells: ndarray, features: ndarray, plan: ndarray, exact: int, lowest: int, highest: int,
    found: ndarray, amounts: ndarray, sums: ndarray, line: int, centres: ndarray, first: int,
) -> None:  # fmt: skip
    """Write the convolution's outputs, after the ReLU, into its columns of `features`."""
    for row in range(len(cells)):
        for j in range(len(sums)):
            sums[j] = 0
        for entry in range(_find_entries(cells, row, plan, exact, lowest, highest, found, amounts)):
            corner, plane, amount = found[0, entry], found[1, entry], amounts[entry]
            for y in range(3):
                for x in range(3):
                    place = corner + (2 - y) * line + (2 - x) * FILTERS
                    _add(sums, place, weights, plane + (3 * y + x) * FILTERS, amount)
        own = features[row, first : first + len(centres) * FILTERS]
        for j in range(len(own)):
            own[j] = 0
        for position in range(len(centres)):
            _add(own, position * FILTERS, sums, centres[position], float32(1))
            _add(own, position * FILTERS, weights, len(weights) - FILTERS, float32(1))
        for j in range(len(own)):
            own[j] = float32(0) if own[j] < 0 else own[j]


@FixedTypes
@kernel
def _backward(
    gradient: ndarray, cells: ndarray, features: ndarray, grad_features: ndarray, plan: ndarray, exact: int,
    lowest: int, highest: int, found: ndarray, amounts: ndarray, sums: ndarray, line: int, centres: ndarray,
    first: int,
) -> None:  # fmt: skip
    """Add to `gradient`, and use up `grad_features`, which has the columns of `features` up to this board's last.

    `sums` holds the gradient with respect to the sums here.
    """
    for row in range(len(cells)):
        end = first + len(centres) * FILTERS
        own, gradients = features[row, first:end], grad_features[row, first:end]
        for j in range(len(own)):
            gradients[j] = gradients[j] if own[j] > 0 else float32(0)
        for j in range(len(sums)):
            sums[j] = 0
        for position in range(len(centres)):
            _add(sums, centres[position], gradients, position * FILTERS, float32(1))
            _add(gradient, len(gradient) - FILTERS, gradients, position * FILTERS, float32(1))
        for entry in range(_find_entries(cells, row, plan, exact, lowest, highest, found, amounts)):
            corner, plane, amount = found[0, entry], found[1, entry], amounts[entry]
            for y in range(3):
                for x in range(3):
                    place = corner + (2 - y) * line + (2 - x) * FILTERS
                    _add(gradient, plane + (3 * y + x) * FILTERS, sums, place, amount)
