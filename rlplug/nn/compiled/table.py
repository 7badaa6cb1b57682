"""This module has the embedding table: the first layer's weights for one-hot inputs, with a row for each category.

Only the rows that a batch uses are read or updated, as torch's SparseAdam does, and a target network's rows
catch up only when they must. So a large Discrete space costs no time.
"""

import math
from typing import Any

import numpy as np
from numpy import float32, ndarray

from rlplug.errors import RlplugError
from rlplug.kernels import LEAN, FixedTypes, njit
from rlplug.nn.compiled.adam import adam, sum_of_squares
from rlplug.nn.compiled.buffers import aligned_zeros, kernel
from rlplug.nn.weights import fill

_GONE = -30.0  # the log of a share that float32 cannot tell from none
_NO_STAMPS = np.zeros(0)
# A row must be the same whether it caught up or is read as if it had, so these sums keep their order.
_in_order = njit(fastmath={"contract"}, forceinline=True, **LEAN)


class Table:
    """A table has `rows` (categories, padded width) and their gradient, which is valid in the used rows only."""

    def __init__(self, categories: int, width: int) -> None:
        self.rows, self._gradient = aligned_zeros(categories, width), aligned_zeros(categories, width)
        self._used, self._is_used = np.zeros(categories, np.int32), np.zeros(categories, np.bool_)
        self._n_used = 0
        self.targets: list[LaggingTable] = []

    def look_up(self, codes: ndarray, sums: ndarray) -> None:
        _check(_look_up.call(self.rows, self.rows, _NO_STAMPS, 0.0, codes, sums))

    def add_gradient(self, codes: ndarray, delta: ndarray) -> None:
        self._n_used = _add_gradient.call(
            self._gradient, self._used, self._is_used, self._n_used, codes, delta
        )

    def squared_norm(self) -> float:
        return _squared_norm.call(self._gradient, self._used[: self._n_used])

    def step(self, means: ndarray, squares: ndarray, *settings: Any) -> None:
        """Take Adam's step on the used rows. `settings` are those of the kernel `adam`."""
        used, self._n_used = self._used[: self._n_used], 0
        for target in self.targets:  # catching up assumes that a row has stood still
            _catch_up.call(target.rows, self.rows, target.stamps, target.log_kept, used)
        _step.call(self.rows, self._gradient, means, squares, used, self._is_used, *settings)


class LaggingTable:
    """This is a target network's table, whose rows make their Polyak updates lazily.

    `log_kept` adds up log(1 - tau) over all moves, and a row's stamp is that sum when it last caught up. So
    exp(log_kept - stamp) is the share of its distance from the table's row that is left.
    """

    def __init__(self, table: Table, n_units: int) -> None:
        self._table, self._n_units = table, n_units
        self.rows = aligned_zeros(*table.rows.shape)
        self.rows[...] = table.rows
        self.stamps, self.log_kept = np.zeros(len(self.rows)), 0.0
        table.targets.append(self)

    def look_up(self, codes: ndarray, sums: ndarray) -> None:
        _check(_look_up.call(self.rows, self._table.rows, self.stamps, self.log_kept, codes, sums))

    def follow(self, tau: float) -> None:
        self.log_kept += math.log1p(-tau) if tau < 1 else 2 * _GONE

    def caught_up(self) -> ndarray:
        rows, everything = self.rows.copy(), np.arange(len(self.rows), dtype=np.int32)
        _catch_up.call(rows, self._table.rows, self.stamps.copy(), self.log_kept, everything)
        return rows

    def state_dict(self) -> dict[str, Any]:
        """Return the rows as they lag, which an exact resume needs."""
        rows = self.rows[:, : self._n_units].copy()
        return {"table": rows, "stamps": self.stamps.copy(), "log_kept": self.log_kept}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        fill({"table": self.rows[:, : self._n_units], "stamps": self.stamps}, state)
        self.log_kept = float(state["log_kept"])


def _check(in_range: bool) -> None:
    if not in_range:
        raise RlplugError("These inputs hold a discrete observation that is outside the network's space.")


@kernel
def _share_left(log_share: float) -> float32:
    return float32(math.exp(log_share) if log_share > _GONE else 0)


@FixedTypes
@_in_order
def _look_up(
    rows: ndarray, ahead: ndarray, stamps: ndarray, log_kept: float, codes: ndarray, sums: ndarray
) -> bool:
    """Set `sums` (batch or more, width) to the sums of the `rows` (categories, width) that `codes` (batch, n) name.

    With `stamps` (categories,), each is read as if it had caught up with `ahead`, but is left as it is, so
    that an evaluation cannot change the training. False means that a code was out of range.
    """
    for index in range(len(codes)):
        for j in range(rows.shape[1]):
            sums[index, j] = 0
        for place in range(codes.shape[1]):
            code = codes[index, place]
            if not 0 <= code < len(rows):
                return False
            if len(stamps) and stamps[code] != log_kept:
                left = _share_left(log_kept - stamps[code])
                for j in range(rows.shape[1]):
                    sums[index, j] += ahead[code, j] + left * (rows[code, j] - ahead[code, j])
            else:
                for j in range(rows.shape[1]):
                    sums[index, j] += rows[code, j]
    return True


@FixedTypes
@_in_order
def _catch_up(rows: ndarray, ahead: ndarray, stamps: ndarray, log_kept: float, codes: ndarray) -> None:
    """Make the moves that the `rows` (categories, width) named by `codes` (n,) have missed."""
    for code in codes:
        if stamps[code] != log_kept:
            left, stamps[code] = _share_left(log_kept - stamps[code]), log_kept
            for j in range(rows.shape[1]):
                rows[code, j] = ahead[code, j] + left * (rows[code, j] - ahead[code, j])


@FixedTypes
@kernel
def _add_gradient(
    gradient: ndarray, used: ndarray, is_used: ndarray, n_used: int, codes: ndarray, delta: ndarray
) -> int:
    """Add `delta` (flat: batch by width) to the rows of `gradient` that `codes` (batch, n) name.

    A row's first use clears it, and lists it in `used` (categories,). Gives the new length of that list.
    """
    width = gradient.shape[1]
    for index in range(len(codes)):
        gradients = delta[index * width :]
        for place in range(codes.shape[1]):
            code = codes[index, place]
            if not is_used[code]:
                used[n_used], is_used[code] = code, True
                n_used += 1
                for j in range(width):
                    gradient[code, j] = 0
            for j in range(width):
                gradient[code, j] += gradients[j]
    return n_used


@FixedTypes
@kernel
def _squared_norm(gradient: ndarray, used: ndarray) -> float:
    """Return the squared norm of the rows of `gradient` (categories, width) that `used` (n,) names."""
    total = 0.0
    for code in used:
        total += sum_of_squares(gradient[code])
    return total


@FixedTypes
@kernel
def _step(
    rows: ndarray, gradient: ndarray, means: ndarray, squares: ndarray, used: ndarray, is_used: ndarray,
    learning_rate: float, scale: float, step: int, beta1: float, beta2: float, epsilon: float,
) -> None:  # fmt: skip
    """Take Adam's step on the rows that `used` (n,) names. The first four arrays are (categories, width)."""
    for code in used:
        is_used[code] = False
        adam(
            rows[code], gradient[code], means[code], squares[code],
            learning_rate, scale, step, beta1, beta2, epsilon,
        )  # fmt: skip
