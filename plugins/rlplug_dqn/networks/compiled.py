"""An MLP on the CPU, run by compiled kernels on one flat buffer. The tests hold it equal to autograd.

The buffer holds each layer's weights and bias, and then the table of one-hot weights. Only the table rows
that a batch uses are stepped, as torch's SparseAdam does, so a large Discrete space costs no time.
"""

import math
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
from numba import njit
from numpy import float32, ndarray
from threadpoolctl import threadpool_limits

from rlplug import Normalizer
from rlplug.kernels import LEAN, direct
from rlplug_dqn.config import DqnConfig
from rlplug_dqn.networks.layers import NORM_FLOOR, initial_layers
from rlplug_dqn.observations import Inputs

ONLINE, TARGET, MEAN, SQUARE, GRADIENT = range(5)
_SAVED = {"online": ONLINE, "target": TARGET, "mean": MEAN, "square": SQUARE}
_LINE = 16  # numbers in a cache line
_LEARNING = 2  # a workspace apart from the two that `values` uses
_CLIP, _NORM_FLOOR = float32(Normalizer.CLIP), float32(NORM_FLOOR)

# Full fastmath would also delete the tests for NaN.
_FAST = {"reassoc", "contract", "nsz", "arcp"}
kernel = njit(cache=True, fastmath=_FAST, error_model="numpy")
inlined = njit(cache=True, fastmath=_FAST, error_model="numpy", inline="always")


def _aligned(size: int, at: int = 0) -> ndarray:
    """Zeros whose entry `at` starts a cache line, since a vector that straddles two loads at half speed."""
    spare = np.zeros(size + _LINE, float32)
    return spare[-(spare.ctypes.data // 4 + at) % _LINE :][:size]


class CompiledMlp:
    backend = "compiled"

    def __init__(
        self,
        sizes: list[int],
        categories: int,
        codes: int,
        normalizer: Normalizer,
        config: DqnConfig,
        threads: int | None,
        rng: np.random.Generator,
    ) -> None:
        layers = initial_layers(sizes, categories, codes, rng)
        self._shapes = {name: layer.shape for name, layer in layers.items()}
        flat = np.concatenate([layer.ravel() for layer in layers.values()])
        padded = len(flat) + -len(flat) % _LINE
        self._buffer = _aligned(5 * padded).reshape(5, padded)
        self._buffer[: TARGET + 1, : len(flat)] = flat
        self._sizes = np.array(sizes)
        self._layer_norm = config.layer_norm
        self._affine = normalizer.affine if config.normalize else np.zeros((0, 0), float32)
        self._max_norm, self._threads = config.max_grad_norm or math.inf, threads
        # Target rows of the table catch up only when they are used. This holds each row's count of
        # moves so far, and then the network's count and its tau.
        self._moves = np.zeros(categories + 2)
        self._notes = np.zeros((2, categories), np.int32)  # room for `descend` to list the rows of a batch
        self._steps = 0
        self._passes: dict[tuple[int, int], tuple[Any, ndarray, ndarray]] = {}
        self._learning, self._codes = np.zeros(0, float32), np.zeros((0, 0), np.int32)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_passes": {}}  # a copy of a view would be a view no more

    def values(self, inputs: Inputs, target: bool, learning: bool = False) -> ndarray:
        key = len(inputs[0]), _LEARNING if learning else target
        if known := self._passes.get(key):
            known[0](inputs[0], inputs[1])
            return known[1]
        # Each size and use of a batch keeps its own room for a forward and a backward pass.
        rows, sizes = key[0], self._sizes
        work = _aligned(2 * rows * (sizes.sum() + len(sizes)) + _LINE, at=rows * sizes[0])
        fixed = self._buffer, target, self._layer_norm, sizes, self._moves, self._affine, work
        _, forward = direct(forward_one if rows == 1 else forward_many, *fixed, inputs.numbers, inputs.codes)
        outputs = work[rows * sizes[:-1].sum() : rows * sizes.sum()].reshape(rows, -1)
        self._passes[key] = partial(forward, *fixed), outputs, work
        return outputs

    def values_to_learn(self, inputs: Inputs) -> ndarray:
        outputs = self.values(inputs, False, True)
        self._learning, self._codes = self._passes[len(outputs), _LEARNING][2], inputs[1]
        return outputs

    def step(self, gradient: ndarray, learning_rate: float) -> None:
        self._steps += 1
        descend(
            self._buffer, self._layer_norm, self._sizes, self._moves, self._codes, self._notes, self._learning,
            gradient, learning_rate, self._max_norm, self._steps,
        )  # fmt: skip

    def move_target(self, tau: float) -> None:
        move_target(self._buffer, self._sizes, self._moves, tau)

    def threads(self) -> AbstractContextManager[Any]:
        import scipy.linalg.cython_blas  # noqa: F401  the BLAS that numba calls must be loaded to be limited

        return threadpool_limits(self._threads, "blas")

    def _named(self, flat: ndarray) -> dict[str, ndarray]:
        parts = np.split(flat, np.cumsum([math.prod(shape) for shape in self._shapes.values()]))
        return {name: part.reshape(shape) for (name, shape), part in zip(self._shapes.items(), parts)}

    def state_dict(self) -> dict[str, Any]:
        named = [self._named(row) for row in self._buffer]
        settled = self._buffer[: TARGET + 1].copy()
        settle_table(settled, self._sizes, self._moves.copy())
        resume = {"steps": self._steps, "mean": named[MEAN], "square": named[SQUARE]}
        # Settling rounds, so a resume that is to be exact needs the table as it lags.
        resume["lagging"] = (
            {"moves": self._moves, "table": named[TARGET]["table"]} if "table" in named[0] else None
        )
        return {
            "online": self._named(settled[ONLINE]),
            "target": self._named(settled[TARGET]),
            "resume": resume,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        parts = {**state, **state.get("resume", {})}
        self._steps, self._moves[:] = parts.get("steps", 0), 0
        for part in _SAVED.keys() & parts.keys():
            for name, view in self._named(self._buffer[_SAVED[part]]).items():
                view[...] = parts[part][name].reshape(view.shape)
        if lagging := parts.get("lagging"):
            self._moves[:], self._named(self._buffer[TARGET])["table"][...] = (
                lagging["moves"],
                lagging["table"],
            )


@inlined
def _table_start(sizes: ndarray) -> int:
    start = 0
    for layer in range(len(sizes) - 1):
        start += (sizes[layer] + 1) * sizes[layer + 1]
    return start


@inlined
def _table(flat: ndarray, sizes: ndarray, moves: ndarray) -> ndarray:
    start, categories = _table_start(sizes), len(moves) - 2
    return flat[start : start + categories * sizes[1]].reshape(categories, sizes[1])


@inlined
def _by_blas(x: ndarray, weight: ndarray, y: ndarray) -> None:
    if x.size:
        np.dot(x, weight, y)
    else:
        y[:] = 0


@inlined
def _by_loops(x: ndarray, weight: ndarray, y: ndarray) -> None:
    """For one row, skipping the inputs that ReLU has zeroed beats BLAS."""
    y[:] = 0
    for i in range(len(weight)):
        active = x[0, i]
        if active != 0:
            for j in range(y.shape[1]):
                y[0, j] += active * weight[i, j]


@kernel
def forward_many(
    buffer: ndarray, target: bool, layer_norm: bool, sizes: ndarray, moves: ndarray, affine: ndarray,
    work: ndarray, numbers: ndarray, codes: ndarray,
) -> None:  # fmt: skip
    _forward(_by_blas, buffer, target, layer_norm, sizes, moves, affine, numbers, codes, work)


@njit(fastmath=_FAST, **LEAN)
def forward_one(
    buffer: ndarray, target: bool, layer_norm: bool, sizes: ndarray, moves: ndarray, affine: ndarray,
    work: ndarray, numbers: ndarray, codes: ndarray,
) -> None:  # fmt: skip
    _forward(_by_loops, buffer, target, layer_norm, sizes, moves, affine, numbers, codes, work)


@inlined
def _forward(
    multiply: Any,
    buffer: ndarray,
    target: bool,
    layer_norm: bool,
    sizes: ndarray,
    moves: ndarray,
    affine: ndarray,
    numbers: ndarray,
    codes: ndarray,
    work: ndarray,
) -> None:
    """Leave every layer's activations in `work`, one layer after the other, then their norms."""
    rows, parameters = len(numbers), buffer[TARGET] if target else buffer[ONLINE]
    x: ndarray = work[: numbers.size].reshape(numbers.shape)
    for row in range(rows):
        for i in range(sizes[0]):
            value = numbers[row, i]
            x[row, i] = (
                min(max((value - affine[0, i]) * affine[1, i], -_CLIP), _CLIP) if affine.size else value
            )
    at, used = 0, x.size
    for layer in range(len(sizes) - 1):
        n_in, n_out = sizes[layer], sizes[layer + 1]
        weight = parameters[at : at + n_in * n_out].reshape(n_in, n_out)
        bias = parameters[at + n_in * n_out : at + (n_in + 1) * n_out]
        y = work[used : used + rows * n_out].reshape(rows, n_out)
        multiply(x, weight, y)
        if layer == 0 and codes.size:
            _add_table_rows(buffer, target, sizes, moves, codes, y)
        floor = float32(0 if layer < len(sizes) - 2 else -np.inf)
        for row in range(rows):
            for j in range(n_out):
                total = y[row, j] + bias[j]
                y[row, j] = floor if total < floor else total
        if layer_norm and layer < len(sizes) - 2:
            for row in range(rows):
                squares = float32(0)
                for j in range(n_out):
                    squares += y[row, j] * y[row, j]
                shrink = float32(1) / np.sqrt(squares / float32(n_out) + _NORM_FLOOR)
                work[rows * (sizes.sum() + layer) + row] = shrink
                for j in range(n_out):
                    y[row, j] *= shrink
        x, at, used = y, at + (n_in + 1) * n_out, used + y.size


@njit(fastmath=_FAST, **LEAN)
def _add_table_rows(
    buffer: ndarray, target: bool, sizes: ndarray, moves: ndarray, codes: ndarray, y: ndarray
) -> None:
    online, lagging, width = (
        _table(buffer[ONLINE], sizes, moves),
        _table(buffer[TARGET], sizes, moves),
        sizes[1],
    )
    for row in range(len(codes)):
        for code in codes[row]:
            # Reading leaves the buffer as it is, so that an evaluation cannot change the training.
            kept = _lag_kept(moves, code) if target else float32(0)
            for j in range(width):
                y[row, j] += online[code, j] + (
                    kept * (lagging[code, j] - online[code, j]) if target else kept
                )


@inlined
def _lag_kept(moves: ndarray, code: int) -> Any:
    """The share of a target row's distance from its online row that is left after the moves it missed."""
    missed = moves[-2] - moves[code]
    if missed <= 1:
        return float32(1 - moves[-1] * missed)
    kept = (1 - moves[-1]) ** missed
    return float32(kept if kept > 1e-12 else 0)


@inlined
def _settle_row(buffer: ndarray, first: int, width: int, moves: ndarray, code: int) -> None:
    _blend(
        buffer[TARGET, first : first + width], buffer[ONLINE, first : first + width], _lag_kept(moves, code)
    )
    moves[code] = moves[-2]


@inlined
def _blend(target: ndarray, online: ndarray, kept: float) -> None:
    for i in range(len(target)):
        target[i] = online[i] + kept * (target[i] - online[i])


@kernel
def settle_table(buffer: ndarray, sizes: ndarray, moves: ndarray) -> None:
    start = _table_start(sizes)
    for code in range(len(moves) - 2):
        _settle_row(buffer, start + code * sizes[1], sizes[1], moves, code)


@kernel
def move_target(buffer: ndarray, sizes: ndarray, moves: ndarray, tau: float) -> None:
    end = _table_start(sizes)
    _blend(buffer[TARGET, :end], buffer[ONLINE, :end], float32(1 - tau))
    moves[-2], moves[-1] = moves[-2] + 1, tau


@kernel
def descend(
    buffer: ndarray,
    layer_norm: bool,
    sizes: ndarray,
    moves: ndarray,
    codes: ndarray,
    notes: ndarray,
    work: ndarray,
    delta: ndarray,
    learning_rate: float,
    max_norm: float,
    steps: int,
) -> None:
    """Back-propagate `delta` through the activations in `work`, clip the gradient, and take an Adam step."""
    rows, start, gradient = len(delta), _table_start(sizes), buffer[GRADIENT]
    norms = rows * sizes.sum()
    half, at, used = (norms + rows * len(sizes) + _LINE - 1) // _LINE * _LINE, start, norms - delta.size
    for layer in range(len(sizes) - 2, -1, -1):
        n_in, n_out = sizes[layer], sizes[layer + 1]
        at, used = at - (n_in + 1) * n_out, used - rows * n_in
        x = work[used : used + rows * n_in].reshape(rows, n_in)
        if n_in:
            np.dot(x.T, delta, gradient[at : at + n_in * n_out].reshape(n_in, n_out))
        by_bias = gradient[at + n_in * n_out : at + (n_in + 1) * n_out]
        by_bias[:] = 0
        for row in range(rows):
            for j in range(n_out):
                by_bias[j] += delta[row, j]
        if layer:
            below = work[half + used : half + used + x.size].reshape(x.shape)
            np.dot(delta, buffer[ONLINE, at : at + n_in * n_out].reshape(n_in, n_out).T, below)
            for row in range(rows):
                along, shrink = float32(0), float32(1)
                if layer_norm:
                    for i in range(n_in):
                        along += below[row, i] * x[row, i]
                    along, shrink = along / float32(n_in), work[norms + rows * (layer - 1) + row]
                for i in range(n_in):
                    passed = (below[row, i] - along * x[row, i]) * shrink
                    below[row, i] = passed if x[row, i] > 0 else float32(0)
            delta = below

    width, by_table, count = sizes[1], _table(gradient, sizes, moves), 0
    touched, is_touched = notes[0], notes[1]
    for row in range(rows):
        for place in range(codes.shape[1]):
            code = codes[row, place]
            again = is_touched[code]
            if not again:
                touched[count], is_touched[code], count = code, 1, count + 1
            for j in range(width):
                by_table[code, j] = delta[row, j] + (by_table[code, j] if again else float32(0))
    squares = _sum_of_squares(gradient[:start])
    for place in range(count):
        squares += _sum_of_squares(by_table[touched[place]])

    clip = float32(min(1.0, max_norm / (math.sqrt(squares) + 1e-6)))
    rate, unbias = float32(learning_rate / (1 - 0.9**steps)), float32(1 / math.sqrt(1 - 0.999**steps))
    _adam(buffer, 0, start, clip, rate, unbias)
    for place in range(count):
        code = touched[place]
        is_touched[code] = 0
        _settle_row(buffer, start + code * width, width, moves, code)
        _adam(buffer, start + code * width, start + (code + 1) * width, clip, rate, unbias)


@inlined
def _sum_of_squares(values: ndarray) -> float:
    total = float32(0)
    for i in range(len(values)):
        total += values[i] * values[i]
    return float(total)


@inlined
def _adam(buffer: ndarray, first: int, last: int, clip: float, rate: float, unbias: float) -> None:
    weights, gradient = buffer[ONLINE, first:last], buffer[GRADIENT, first:last]
    means, squares = buffer[MEAN, first:last], buffer[SQUARE, first:last]
    for i in range(len(weights)):
        slope = gradient[i] * clip
        mean = float32(0.9) * means[i] + float32(0.1) * slope
        square = float32(0.999) * squares[i] + float32(0.001) * slope * slope
        # A dead unit's moments decay into denormals, which processors handle very slowly.
        means[i] = mean = mean if abs(mean) > float32(1e-25) else float32(0)
        squares[i] = square = square if square > float32(1e-30) else float32(0)
        weights[i] -= rate * mean / (np.sqrt(square) * unbias + float32(1e-8))
