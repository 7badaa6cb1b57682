"""This module runs the board network on the CPU: a convolution for each board, whose features an MLP takes."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import accumulate
from typing import Any

import numpy as np
from numpy import float32, ndarray

from rlplug.nn.backend import Adam, AdamSettings
from rlplug.nn.compiled.adam import FlatAdam
from rlplug.nn.compiled.buffers import aligned_zeros, rounded_up
from rlplug.nn.compiled.convolution import Convolution
from rlplug.nn.compiled.mlp import CompiledMlp
from rlplug.nn.compiled.products import LANES, multiply, transpose
from rlplug.nn.inputs import NO_CODES, Encoder, Inputs
from rlplug.nn.options import NetworkOptions
from rlplug.nn.weights import Weights, copied, fill, other_columns
from rlplug.spaces.boards import FILTERS, Board


class _Torso:
    """The torso is all that comes before the MLP, apart from the weights. A network and its targets share it."""

    def __init__(self, boards: list[Board], n_numbers: int, terms: ndarray | None) -> None:
        *firsts, self.n_features = accumulate((board.n_features for board in boards), initial=0)
        self.convolutions = [*map(Convolution, boards, firsts)]
        self.others = other_columns(boards, n_numbers)
        self._all_terms = terms if len(self.others) else None
        self.terms = None if self._all_terms is None else self._all_terms.take(self.others, 1)
        """These are the normalizer's `terms` for the other columns."""

    def cells(self, inputs: Inputs) -> list[ndarray]:
        parts = inputs.numbers, inputs.codes, inputs.images
        return [each.board.cells(*parts).astype(float32, order="C") for each in self.convolutions]

    def without_boards(self, inputs: Inputs) -> Inputs:
        if self._all_terms is not None:
            self._all_terms.take(self.others, 1, self.terms)
        return Inputs(inputs.numbers.take(self.others, 1), inputs.codes, [])

    def split(self, flat: ndarray) -> list[ndarray]:
        """Return each convolution's part of an array that is like all their weights."""
        if len(self.convolutions) == 1:
            return [flat]
        return np.split(flat, [*accumulate(each.length for each in self.convolutions[:-1])])


class _BoardFunction:
    """This is the forward pass, which a board network and its target network share."""

    def __init__(self, torso: _Torso, mlp: Any) -> None:
        self.torso, self.mlp = torso, mlp
        self.flat = aligned_zeros(sum(each.length for each in torso.convolutions))

    def _features(self, cells: list[ndarray], extra: ndarray) -> ndarray:
        torso = self.torso
        features = np.empty((len(cells[0]), torso.n_features + extra.shape[1]), float32)
        for convolution, weights, values in zip(torso.convolutions, torso.split(self.flat), cells):
            convolution.forward(weights, values, features)
        if extra.size:
            features[:, torso.n_features :] = extra
        return features

    def outputs(self, inputs: Inputs, extra: ndarray) -> ndarray:
        features = self._features(self.torso.cells(inputs), extra)
        return self.mlp.outputs(self.torso.without_boards(inputs), features)

    def for_one(self, encoder: Encoder) -> Callable[[Any], ndarray]:
        coder, torso = encoder.coder, self.torso
        grids = [np.zeros(each.board.leaf.space.shape, float32) for each in torso.convolutions]
        boards = [
            *zip(torso.convolutions, torso.split(self.flat), grids, (grid.reshape(1, -1) for grid in grids))
        ]
        features = np.zeros((1, torso.n_features), float32)
        numbers = np.zeros((1, coder.n_numbers), float32)
        codes = np.zeros((1, coder.n_codes), np.int32) if coder.n_codes else NO_CODES
        inputs, nothing_else = Inputs(numbers, codes, []), Inputs(np.zeros((1, 0), float32), codes, [])

        def outputs(obs: Any) -> ndarray:
            for convolution, weights, grid, cells in boards:
                given = convolution.board.leaf.of(obs)
                if np.shape(given) != grid.shape:  # NumPy would spread a row over the grid
                    raise ValueError("a board has another shape than its space")
                grid[...] = given
                convolution.forward(weights, cells, features)
            if codes.size:
                codes[0] = encoder.codes(obs)
            if len(torso.others):
                numbers[0] = coder.numbers(obs)
            return self.mlp.outputs(
                torso.without_boards(inputs) if len(torso.others) else nothing_else, features
            )

        return outputs

    def named(self, flat: ndarray) -> Weights:
        """Return views of an array like `flat`, by name."""
        views = {}
        for index, part in enumerate(self.torso.split(flat)):
            views[f"filters{index}"] = part[:-FILTERS].reshape(-1, 3, 3, FILTERS)
            views[f"filter_bias{index}"] = part[-FILTERS:]
        return views

    def weights(self) -> Weights:
        return copied(self.named(self.flat)) | self.mlp.weights()

    def load(self, weights: Weights) -> None:
        fill(self.named(self.flat), weights)
        self.mlp.load(weights)


class CompiledBoards(_BoardFunction):
    """This is the back end for boards on the CPU. `sizes` counts the MLP's inputs, and then each layer's units."""

    name = "compiled"

    def __init__(
        self,
        boards: list[Board],
        n_numbers: int,
        layers: Weights,
        sizes: list[int],
        options: NetworkOptions,
        terms: ndarray | None,
        threads: int | None,
    ) -> None:
        torso = _Torso(boards, n_numbers, terms)
        super().__init__(torso, CompiledMlp(layers, sizes, options, torso.terms, threads))
        fill(self.named(self.flat), layers)
        self.gradient, self.has_gradient = aligned_zeros(len(self.flat)), False
        self._kept: Any = None
        self.kept_rows = 0
        self._buffers: list[ndarray] = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": None, "kept_rows": 0}

    def forward(self, inputs: Inputs, extra: ndarray, seed: int) -> ndarray:
        self.kept_rows, cells = 0, self.torso.cells(inputs)
        features = self._features(cells, extra)
        outputs = self.mlp.forward(self.torso.without_boards(inputs), features, seed)
        self._kept, self.kept_rows = (cells, features), len(outputs)
        return outputs

    def backward(self, gradient: ndarray, to_weights: bool, to_extra: bool) -> ndarray | None:
        torso, (cells, features) = self.torso, self._kept
        self.mlp.backward(gradient, to_weights, False)
        weight, delta = self.mlp.first_layer()
        first, last = len(torso.others), len(torso.others) + torso.n_features
        if to_weights:
            grad_features = self._times_transposed(delta, weight[first:last])
            if not self.has_gradient:
                self.gradient[:], self.has_gradient = 0, True
            for convolution, part, values in zip(torso.convolutions, torso.split(self.gradient), cells):
                convolution.backward(part, values, features, grad_features)
        return delta @ weight[last:].T if to_extra else None

    def _times_transposed(self, delta: ndarray, weight: ndarray) -> ndarray:
        """Return `delta @ weight.T`, with rows of padding. It is quicker to transpose the result than the weights."""
        rows, (height, width) = rounded_up(len(delta), LANES), weight.shape
        if not self._buffers or len(self._buffers[-1]) != rows:
            self._buffers = [
                aligned_zeros(width, rows),
                aligned_zeros(height, rows),
                aligned_zeros(rows, height),
            ]
        flipped, product, result = self._buffers
        flipped[:, : len(delta)] = delta.T
        multiply(weight, False, flipped, product)
        transpose(product, result)
        return result

    def shrink_inputs(self, count: int, kept: float) -> None:
        self.mlp.shrink_inputs(count, kept)

    def zero_grad(self) -> None:
        self.has_gradient, self.kept_rows = False, 0
        self.mlp.zero_grad()

    def adam(self, settings: AdamSettings) -> "BoardAdam":
        return BoardAdam(FlatAdam(self, settings), self.mlp.adam(settings))

    def target(self) -> "TargetBoards":
        return TargetBoards(self)

    def running(self) -> AbstractContextManager[Any]:
        return self.mlp.running()


class BoardAdam:
    """This is Adam for the filters and for the MLP together."""

    def __init__(self, filters: Adam, mlp: Adam) -> None:
        self._filters, self._mlp = filters, mlp

    def squared_norm(self) -> float:
        return self._filters.squared_norm() + self._mlp.squared_norm()

    def step(self, learning_rate: float, scale: float, step: int) -> None:
        self._filters.step(learning_rate, scale, step)
        self._mlp.step(learning_rate, scale, step)

    def moments(self) -> tuple[Weights, Weights]:
        (mean, square), (mlp_mean, mlp_square) = self._filters.moments(), self._mlp.moments()
        return mean | mlp_mean, square | mlp_square

    def load(self, steps: int, mean: Weights, square: Weights) -> None:
        self._filters.load(steps, mean, square)
        self._mlp.load(steps, mean, square)


class TargetBoards(_BoardFunction):
    """This is a board network's target network."""

    def __init__(self, online: CompiledBoards) -> None:
        super().__init__(online.torso, online.mlp.target())
        self._online, self.table = online, self.mlp.table
        self.flat[:] = online.flat

    def follow(self, tau: float) -> None:
        online = self._online.flat
        self.flat[:] = online + float32(1 - tau) * (self.flat - online)
        self.mlp.follow(tau)
