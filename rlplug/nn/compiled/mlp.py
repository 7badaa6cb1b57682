"""This module runs an MLP on the CPU. It holds the arrays that the kernels work on, and calls those kernels."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy import float32, ndarray
from threadpoolctl import threadpool_limits

from rlplug.kernels import FixedTypes, direct
from rlplug.nn.backend import AdamSettings
from rlplug.nn.compiled import passes
from rlplug.nn.compiled.adam import FlatAdam
from rlplug.nn.compiled.buffers import LINE, aligned_zeros, kernel, rounded_up
from rlplug.nn.compiled.products import LANES
from rlplug.nn.compiled.table import LaggingTable, Table
from rlplug.nn.inputs import NO_CODES, Encoder, Inputs
from rlplug.nn.options import NetworkOptions
from rlplug.nn.weights import Weights, copied, fill

# BLAS wins where it can share a product among threads, and where a layer does not fit in the cache.
_PRODUCT_FOR_THREADS = 4_000_000
_LARGEST_CACHED_LAYER = 512 * 512
_EMPTY, _EMPTY_FLAT = np.zeros((0, 0), float32), np.zeros(0, float32)


class _Shape(NamedTuple):
    """This is all that the kernels need to know of an MLP apart from its weights. `passes` explains each field."""

    layout: ndarray
    tanh: bool
    layer_norm: bool
    blas_from: int | None


class _Workspace:
    """A workspace has the buffers for a pass of up to `rows` rows, and the kernels bound to them for quick calls."""

    def __init__(self, mlp: "_Mlp", rows: int, learns: bool = False) -> None:
        layout = mlp.shape.layout
        room = rounded_up(rows * int(layout[:, :2].max()), LINE)
        activations, inverse_rms = (
            aligned_zeros(len(layout) + 1, room),
            np.zeros((len(layout), rows), float32),
        )
        self.rows = rows
        self.looked_up = aligned_zeros(rows, int(layout[0, 1])) if mlp.table else _EMPTY
        fixed = mlp.flat, *mlp.shape, mlp.terms, activations, inverse_rms, self.looked_up
        self.forward = partial(direct(passes.forward, *fixed, _EMPTY, _EMPTY, _EMPTY)[1], *fixed)
        if learns:
            self.deltas = aligned_zeros(2, room)
            transposed = aligned_zeros(int(layout[1:, :2].prod(axis=1).max(initial=0)))
            fixed = mlp.flat, *mlp.shape, activations, inverse_rms, self.deltas, transposed
            self.backward = partial(direct(passes.backward, *fixed, _EMPTY, _EMPTY_FLAT, _EMPTY)[1], *fixed)


class _Mlp:
    """This is the forward pass, which an MLP and its target network share."""

    table: Any

    def __init__(self, sizes: list[int], shape: _Shape, terms: ndarray, length: int) -> None:
        self.sizes, self.shape, self.terms = sizes, shape, terms
        self.flat = aligned_zeros(length)
        self._workspace: _Workspace | None = None

    def __getstate__(self) -> dict[str, Any]:
        # A workspace is bound to this object's arrays, so a copy needs its own.
        return vars(self) | {"_workspace": None, "_kept": None, "kept_rows": 0}

    def outputs(self, inputs: Inputs, extra: ndarray, workspace: _Workspace | None = None) -> ndarray:
        rows, workspace = len(inputs.numbers), workspace or self._workspace
        if workspace is None or workspace.rows < rows:
            workspace = self._workspace = _Workspace(self, rows)
        if self.table:
            self.table.look_up(inputs.codes, workspace.looked_up)
        outputs = np.empty((rows, self.sizes[-1]), float32)
        workspace.forward(inputs.numbers, extra, outputs)
        return outputs

    def for_one(self, encoder: Encoder) -> Callable[[Any], ndarray]:
        coder, table, workspace = encoder.coder, self.table, _Workspace(self, 1)
        numbers, outputs = np.zeros((1, coder.n_numbers), float32), np.zeros((1, self.sizes[-1]), float32)
        codes = np.zeros((1, coder.n_codes), np.int32)
        forward = partial(workspace.forward, numbers, _EMPTY, outputs)

        def of_vector(obs: Any) -> ndarray:
            if len(obs) != n_numbers:  # NumPy would spread one number over the row
                raise ValueError("the observation has another length than its space")
            numbers[0] = obs
            forward()
            return outputs

        def of_parts(obs: Any) -> ndarray:
            if n_numbers:
                numbers[0] = coder.numbers(obs)
            if table:
                codes[0] = encoder.codes(obs)
                table.look_up(codes, workspace.looked_up)
            forward()
            return outputs

        n_numbers = coder.n_numbers
        return of_vector if coder.is_vector else of_parts

    def named(self, flat: ndarray, table: ndarray | None = None) -> Weights:
        """Return views of an array like `flat`, and of one like the table's rows, without their padding."""
        views = {}
        for layer, (n_in, n_out, n_real, start) in enumerate(self.shape.layout.tolist()):
            block = flat[start : start + (n_in + 1) * n_out].reshape(n_in + 1, n_out)
            views[f"weight{layer}"] = block[: self.sizes[layer], :n_real]
            views[f"bias{layer}"] = block[n_in, :n_real]
        return views if table is None else views | {"table": table[:, : self.sizes[1]]}

    def load(self, weights: Weights) -> None:
        fill(self.named(self.flat, self.table and self.table.rows), weights)


class CompiledMlp(_Mlp):
    """This is the back end for an MLP on the CPU.

    `sizes` counts the numeric inputs, and then each layer's units. `terms` are a normalizer's, for the first
    inputs.
    """

    name = "compiled"

    def __init__(
        self,
        layers: Weights,
        sizes: list[int],
        options: NetworkOptions,
        terms: ndarray | None,
        threads: int | None,
    ) -> None:
        widths = [sizes[0], *(rounded_up(size, LANES) for size in sizes[1:])]
        layout, length = [], 0
        for n_in, n_out, n_real in zip(widths, widths[1:], sizes[1:]):
            layout.append((n_in, n_out, n_real, length))
            length += rounded_up((n_in + 1) * n_out, LINE)
        largest = max(n_in * n_out for n_in, n_out, _, _ in layout)
        blas_from = _PRODUCT_FOR_THREADS if threads != 1 or largest > _LARGEST_CACHED_LAYER else None
        shape = _Shape(
            np.array(layout, np.int64), options.activation == "tanh", bool(options.layer_norm), blas_from
        )
        super().__init__(sizes, shape, _EMPTY if terms is None else terms, length)
        self.table = Table(len(layers["table"]), widths[1]) if "table" in layers else None
        self.load(layers)
        self.gradient, self.has_gradient = aligned_zeros(length), False
        self._threads = threads
        self._kept: Any = None
        self._kept_codes, self.kept_rows = NO_CODES, 0

    def forward(self, inputs: Inputs, extra: ndarray, seed: int) -> ndarray:
        rows, self.kept_rows = len(inputs.numbers), 0
        if self._kept is None or self._kept.rows < rows:
            self._kept = _Workspace(self, rows, learns=True)
        outputs = self.outputs(inputs, extra, self._kept)
        self.kept_rows, self._n_extra = rows, extra.shape[1]
        if self.table:
            self._kept_codes = inputs.codes.copy()  # they were in range, and must stay so
        return outputs

    def backward(self, gradient: ndarray, to_weights: bool, to_extra: bool) -> ndarray | None:
        kept, adds = self._kept, to_weights and self.has_gradient
        grad_weights = np.zeros_like(self.flat) if adds else self.gradient if to_weights else _EMPTY_FLAT
        grad_extra = np.empty((len(gradient), self._n_extra), float32) if to_extra else _EMPTY
        kept.backward(gradient, grad_weights, grad_extra)
        if adds:
            self.gradient += grad_weights
        if to_weights:
            self.has_gradient = True
            if self.table:
                self.table.add_gradient(self._kept_codes, kept.deltas[0])
        return grad_extra if to_extra else None

    def weights(self) -> Weights:
        return copied(self.named(self.flat, self.table and self.table.rows))

    def first_layer(self) -> tuple[ndarray, ndarray]:
        """Return its weights (inputs, padded width), and the gradient of its pre-activations after a `backward`."""
        n_in, width, _, start = self.shape.layout[0].tolist()
        weight = self.flat[start : start + n_in * width].reshape(n_in, width)
        return weight, self._kept.deltas[0][: self.kept_rows * width].reshape(-1, width)

    def shrink_inputs(self, count: int, kept: float) -> None:
        self.named(self.flat)["weight0"][:count] *= kept

    def zero_grad(self) -> None:
        self.has_gradient, self.kept_rows = False, 0

    def adam(self, settings: AdamSettings) -> FlatAdam:
        return AdamWithTable(self, self.table, settings) if self.table else FlatAdam(self, settings)

    def target(self) -> "TargetMlp":
        return TargetMlp(self)

    def running(self) -> AbstractContextManager[Any]:
        if self.shape.blas_from:
            import scipy.linalg.cython_blas  # noqa: F401  numba's BLAS must be loaded to be limited

        return threadpool_limits(self._threads, "blas")


class AdamWithTable(FlatAdam):
    """This is Adam for an MLP's layers, and for the rows of its table that were used."""

    def __init__(self, mlp: CompiledMlp, table: Table, settings: AdamSettings) -> None:
        super().__init__(mlp, settings)
        self._mlp, self._table = mlp, table
        self._table_mean = aligned_zeros(*table.rows.shape)
        self._table_square = aligned_zeros(*table.rows.shape)

    def squared_norm(self) -> float:
        return super().squared_norm() + self._table.squared_norm()

    def step(self, learning_rate: float, scale: float, step: int) -> None:
        super().step(learning_rate, scale, step)
        self._table.step(self._table_mean, self._table_square, learning_rate, scale, step, *self._settings)

    def _views(self) -> tuple[Weights, Weights]:
        named = self._mlp.named
        return named(self._mean, self._table_mean), named(self._square, self._table_square)


class TargetMlp(_Mlp):
    """This is an MLP's target network."""

    def __init__(self, online: CompiledMlp) -> None:
        super().__init__(online.sizes, online.shape, online.terms, len(online.flat))
        self._online = online
        self.flat[:] = online.flat
        self.table = online.table and LaggingTable(online.table, online.sizes[1])

    def follow(self, tau: float) -> None:
        _blend.call(self.flat, self._online.flat, 1 - tau)
        if self.table:
            self.table.follow(tau)

    def weights(self) -> Weights:
        return copied(self.named(self.flat, self.table and self.table.caught_up()))

    def load(self, weights: Weights) -> None:
        super().load(weights)
        if self.table:
            self.table.stamps[:] = self.table.log_kept = 0.0


@FixedTypes
@kernel
def _blend(target: ndarray, online: ndarray, kept: float) -> None:
    """Make a Polyak update, which leaves `target` (n,) the share `kept` of its distance from `online` (n,)."""
    for i in range(len(target)):
        target[i] = online[i] + float32(kept) * (target[i] - online[i])
