"""These kernels multiply small matrices, in tiles that stay in the processor's vector registers.

BLAS is built for large matrices. At a small network's sizes it spends up to half its time on copying them
into its own layout. numba cannot be told to keep a tile in registers, so the innermost loops are written
with LLVM's vector types, which every processor has. All matrices are C-contiguous float32.
"""

from typing import Any

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from rlplug.kernels import LEAN, njit

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 16 if "+avx512f" in _FEATURES else 8
"""A vector holds this many numbers. The width of a product's result must be a multiple of it."""
_WIDE = 4 if LANES == 16 else 2  # vectors across a tile: six rows of them fill the registers

_VECTOR, _INDEX = ir.VectorType(ir.FloatType(), LANES), ir.IntType(32)


def _shuffled(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INDEX, LANES), picks))


def _vector_at(builder: Any, numbers: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(numbers, [offset]), _VECTOR.as_pointer())


def _tile(rows: int, vectors: int) -> Any:
    """Return a function that computes `rows` rows and `vectors` vectors of c = a @ b, from c[row, column] on.

    It reads a[i, k] at `i * row_step + k * depth_step`, so `a` may be stored transposed.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        a, b, c = (context.make_array(t)(context, builder, v) for t, v in zip(signature.args[:3], arguments))
        row_step, depth_step, row, column = arguments[3:]
        depth, width = cgutils.unpack_tuple(builder, b.shape)
        add, mul, number = builder.add, builder.mul, row.type
        tile_rows = [add(row, number(i)) for i in range(rows)]
        columns = [add(column, number(j * LANES)) for j in range(vectors)]
        sums = [[cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in columns] for _ in tile_rows]
        with cgutils.for_range(builder, depth) as loop:
            k = loop.index
            of_b = [
                builder.load(_vector_at(builder, b.data, add(mul(k, width), j)), align=4) for j in columns
            ]
            for i, row_sums in zip(tile_rows, sums):
                entry = builder.load(builder.gep(a.data, [add(mul(i, row_step), mul(k, depth_step))]))
                first_lane = builder.insert_element(_VECTOR(None), entry, _INDEX(0))
                of_a = _shuffled(builder, first_lane, first_lane, [0] * LANES)
                for vector, total in zip(of_b, row_sums):
                    product = builder.fmul(of_a, vector, flags=["contract"])
                    builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        for i, row_sums in zip(tile_rows, sums):
            for j, total in zip(columns, row_sums):
                builder.store(
                    builder.load(total), _vector_at(builder, c.data, add(mul(i, width), j)), align=4
                )

    @intrinsic
    def tile(_: Any, a: Any, b: Any, c: Any, row_step: Any, depth_step: Any, row: Any, column: Any) -> Any:
        return types.void(a, b, c, *[types.intp] * 4), generate

    return tile


_wide_6, _wide_4, _wide_1 = _tile(6, _WIDE), _tile(4, _WIDE), _tile(1, _WIDE)
_narrow_8, _narrow_1 = _tile(8, 1), _tile(1, 1)
_LONG = 8  # vectors across a lone row, whose sums would otherwise each wait for the last
_long_1 = _tile(1, _LONG)


@njit(**LEAN)
def multiply(a: np.ndarray, a_transposed: bool, b: np.ndarray, c: np.ndarray) -> None:
    """Compute c (m, n) = a (m, k) @ b (k, n). `a` may have more columns, or be (k, m) if `a_transposed`."""
    rows, width = c.shape
    row_step, depth_step = (1, rows) if a_transposed else (a.shape[1], 1)
    column = 0
    while rows == 1 and column + _LONG * LANES <= width:
        _long_1(a, b, c, row_step, depth_step, 0, column)
        column += _LONG * LANES
    while column < width:
        wide, row = column + _WIDE * LANES <= width, 0
        while row < rows:
            left = rows - row
            if wide and left >= 6 and left != 8:
                _wide_6(a, b, c, row_step, depth_step, row, column)
                row += 6
            elif wide and left >= 4:
                _wide_4(a, b, c, row_step, depth_step, row, column)
                row += 4
            elif wide:
                _wide_1(a, b, c, row_step, depth_step, row, column)
                row += 1
            elif left >= 8:
                _narrow_8(a, b, c, row_step, depth_step, row, column)
                row += 8
            else:
                _narrow_1(a, b, c, row_step, depth_step, row, column)
                row += 1
        column += _WIDE * LANES if wide else LANES


@intrinsic
def _transpose_square(_: Any, a: Any, b: Any, row: Any, column: Any) -> Any:
    """Transpose the square of `LANES` numbers a side at a[row, column] into b[column, row]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        a, b = (context.make_array(t)(context, builder, v) for t, v in zip(signature.args[:2], arguments))
        row, column = arguments[2:]
        height, width = cgutils.unpack_tuple(builder, a.shape)
        add, mul, number, half = builder.add, builder.mul, row.type, LANES // 2
        places = [add(mul(add(row, number(i)), width), column) for i in range(LANES)]
        lines = [builder.load(_vector_at(builder, a.data, place), align=4) for place in places]
        # Interleaving the upper lines with the lower ones, log2(LANES) times, is a transposition.
        zips = [[start + lane // 2 + lane % 2 * LANES for lane in range(LANES)] for start in (0, half)]
        for _ in range(half.bit_length()):
            lines = [_shuffled(builder, *pair, picks) for pair in zip(lines, lines[half:]) for picks in zips]
        for i, line in enumerate(lines):
            place = add(mul(add(column, number(i)), height), row)
            builder.store(line, _vector_at(builder, b.data, place), align=4)

    return types.void(a, b, types.intp, types.intp), generate


@njit(**LEAN)
def transpose(a: np.ndarray, b: np.ndarray) -> None:
    """Set b (n, m) to the transpose of a (m, n). Both sides are multiples of `LANES`."""
    for column in range(0, a.shape[1], LANES):
        for row in range(0, a.shape[0], LANES):
            _transpose_square(a, b, row, column)


if config.DISABLE_JIT:  # Python cannot run LLVM's vectors

    def multiply(a: np.ndarray, a_transposed: bool, b: np.ndarray, c: np.ndarray) -> None:
        np.dot(a.T if a_transposed else a[:, : len(b)], b, c)

    def transpose(a: np.ndarray, b: np.ndarray) -> None:
        b[...] = a.T
