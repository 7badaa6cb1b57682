"""This module runs the set network on the CPU, as two MLPs with kernels for pooling and scoring between them.

The kernels' arrays are `encoded` (total rows, width), a `SetBatch`'s `counts` and `places`, the head's inputs `pooled`
(batch, the mean, the maximum and the context), and its outputs `queries` (batch, as `SetLayout.sizes` has them).
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
from numpy import float32, ndarray

from rlplug.kernels import FixedTypes
from rlplug.nn.backend import AdamSettings
from rlplug.nn.compiled.boards import BoardAdam
from rlplug.nn.compiled.buffers import kernel
from rlplug.nn.compiled.mlp import CompiledMlp, TargetMlp
from rlplug.nn.inputs import NO_CODES, NO_EXTRA, Encoder, Inputs
from rlplug.nn.options import NetworkOptions
from rlplug.nn.sets import ENCODER, SetLayout, SetNormalizer, set_inputs
from rlplug.nn.weights import Weights
from rlplug.spaces.observations import ObservationCoder


class _NamedAsEncoder:
    """This sets an MLP's weights apart from the head's by their names."""

    def named(self, flat: ndarray, table: ndarray | None = None) -> Weights:
        return {ENCODER + name: view for name, view in super().named(flat, table).items()}  # type: ignore[misc]


class _Encoder(_NamedAsEncoder, CompiledMlp):
    pass


class _TargetEncoder(_NamedAsEncoder, TargetMlp):
    pass


class _SetFunction:
    """This is the forward pass, which a set network and its target network share."""

    def __init__(
        self, coder: ObservationCoder, layout: SetLayout, normalizer: Any, encoder: Any, head: Any
    ) -> None:
        self.coder, self.layout, self.normalizer = coder, layout, normalizer
        self.encoder, self.head = encoder, head

    def _pass(
        self, inputs: Inputs, extra: ndarray, encode: Any, head: Any
    ) -> tuple[ndarray, tuple[Any, ...]]:
        """Return the outputs, and what a backward pass needs. `encode` and `head` run the two MLPs."""
        layout, (batch, context) = self.layout, set_inputs(inputs, extra, self.coder, self.normalizer)
        rows, places, counts = batch
        encoded = encode(Inputs(rows, NO_CODES, []), context.repeat(counts, axis=0))
        pooled = np.empty((len(counts), self.head.sizes[0]), float32)
        _pool.call(encoded, counts, context, pooled)
        outputs = queries = head(Inputs(pooled, NO_CODES, []), NO_EXTRA)
        if layout.per_action:
            n_scores = layout.actions_for(batch) * layout.per_action
            outputs = np.zeros((len(counts), n_scores + layout.n_pooled), float32)
            _score.call(encoded, counts, places, queries, layout.per_action, outputs)
        return outputs, (encoded, counts, places, queries, pooled)

    def outputs(self, inputs: Inputs, extra: ndarray) -> ndarray:
        return self._pass(inputs, extra, self.encoder.outputs, self.head.outputs)[0]

    def for_one(self, encoder: Encoder) -> Callable[[Any], ndarray]:
        return lambda obs: self.outputs(encoder.encode([obs]), NO_EXTRA)

    def weights(self) -> Weights:
        return self.encoder.weights() | self.head.weights()

    def load(self, weights: Weights) -> None:
        self.encoder.load(weights)
        self.head.load(weights)


class CompiledSet(_SetFunction):
    """This is the back end for a set on the CPU. `sizes` are those of the encoder and of the head."""

    name = "compiled"

    def __init__(
        self,
        coder: ObservationCoder,
        layout: SetLayout,
        weights: Weights,
        sizes: tuple[list[int], list[int]],
        options: NetworkOptions,
        normalizer: SetNormalizer | None,
        threads: int | None,
    ) -> None:
        encoder = _Encoder(weights, sizes[0], options, normalizer.rows.terms if normalizer else None, threads)
        super().__init__(
            coder, layout, normalizer, encoder, CompiledMlp(weights, sizes[1], options, None, threads)
        )
        self._kept: Any = None
        self.kept_rows, self.has_gradient = 0, False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": None, "kept_rows": 0}

    def forward(self, inputs: Inputs, extra: ndarray, seed: int) -> ndarray:
        self.kept_rows = 0
        encode, head = (partial(mlp.forward, seed=seed) for mlp in (self.encoder, self.head))
        outputs, (encoded, counts, places, queries, pooled) = self._pass(inputs, extra, encode, head)
        # The copies keep the caller's later changes away from the kernels.
        self._kept = encoded, counts.copy(), places.copy(), queries, pooled
        self.kept_rows, self._n_extra = len(outputs), extra.shape[1]
        return outputs

    def backward(self, gradient: ndarray, to_weights: bool, to_extra: bool) -> ndarray | None:
        encoded, counts, places, queries, pooled = self._kept
        per_action, grad_queries = self.layout.per_action, gradient
        if per_action:
            grad_queries = np.zeros_like(queries)
            _to_queries.call(encoded, counts, places, gradient, per_action, grad_queries)
        self.head.backward(grad_queries, to_weights, False)
        weight, delta = self.head.first_layer()
        grad_pooled, grad_encoded = delta @ weight.T, np.empty_like(encoded)
        _to_rows.call(
            encoded, counts, places, queries, pooled, gradient, per_action, grad_pooled, grad_encoded
        )
        self.encoder.backward(grad_encoded, to_weights, False)
        self.has_gradient |= to_weights
        if not to_extra:
            return None
        # The extra inputs end the context, and so the inputs of both MLPs.
        weight, delta = self.encoder.first_layer()
        through_rows = np.add.reduceat(delta @ weight[-self._n_extra :].T, counts.cumsum() - counts)
        return grad_pooled[:, -self._n_extra :] + through_rows

    def shrink_inputs(self, count: int, kept: float) -> None:
        """A set network is spared, as each of its inputs serves many rows."""

    def zero_grad(self) -> None:
        self.has_gradient, self.kept_rows = False, 0
        self.encoder.zero_grad()
        self.head.zero_grad()

    def adam(self, settings: AdamSettings) -> BoardAdam:
        return BoardAdam(self.encoder.adam(settings), self.head.adam(settings))

    def target(self) -> "TargetSet":
        return TargetSet(
            self.coder, self.layout, self.normalizer, _TargetEncoder(self.encoder), self.head.target()
        )

    def running(self) -> AbstractContextManager[Any]:
        return self.head.running()


class TargetSet(_SetFunction):
    """This is a set network's target network."""

    table = None

    def follow(self, tau: float) -> None:
        self.encoder.follow(tau)
        self.head.follow(tau)


@FixedTypes
@kernel
def _pool(encoded: ndarray, counts: ndarray, context: ndarray, pooled: ndarray) -> None:
    """Apply a ReLU to `encoded`, and fill `pooled`."""
    width, row = encoded.shape[1], 0
    for member in range(len(counts)):
        mean, most, rest = pooled[member], pooled[member, width:], pooled[member, 2 * width :]
        for j in range(2 * width):
            mean[j] = 0
        share = float32(1 / counts[member])
        for _ in range(counts[member]):
            for j in range(width):
                value = encoded[row, j]
                encoded[row, j] = value = float32(0) if value < 0 else value
                mean[j] += share * value
                most[j] = value if value > most[j] else most[j]
            row += 1
        for j in range(context.shape[1]):
            rest[j] = context[member, j]


@FixedTypes
@kernel
def _score(
    encoded: ndarray, counts: ndarray, places: ndarray, queries: ndarray, per_action: int, outputs: ndarray
) -> None:
    """Write each row's scores, and the pooled outputs, into `outputs` (batch, n)."""
    width, row = encoded.shape[1], 0
    for member in range(len(counts)):
        for _ in range(counts[member]):
            for k in range(per_action):
                query = queries[member, k * (width + 1) :]
                total = query[width]
                for j in range(width):
                    total += query[j] * encoded[row, j]
                outputs[member, places[row] * per_action + k] = total
            row += 1
        for back in range(1, queries.shape[1] - per_action * (width + 1) + 1):
            outputs[member, -back] = queries[member, -back]


@FixedTypes
@kernel
def _to_queries(
    encoded: ndarray,
    counts: ndarray,
    places: ndarray,
    gradient: ndarray,
    per_action: int,
    grad_queries: ndarray,
) -> None:
    """Carry the outputs' `gradient` (batch, n) back to `grad_queries`, which starts at zero."""
    width, row = encoded.shape[1], 0
    for member in range(len(counts)):
        for _ in range(counts[member]):
            for k in range(per_action):
                grad, grad_query = (
                    gradient[member, places[row] * per_action + k],
                    grad_queries[member, k * (width + 1) :],
                )
                grad_query[width] += grad
                for j in range(width):
                    grad_query[j] += grad * encoded[row, j]
            row += 1
        for back in range(1, grad_queries.shape[1] - per_action * (width + 1) + 1):
            grad_queries[member, -back] = gradient[member, -back]


@FixedTypes
@kernel
def _to_rows(
    encoded: ndarray, counts: ndarray, places: ndarray, queries: ndarray, pooled: ndarray, gradient: ndarray,
    per_action: int, grad_pooled: ndarray, grad_encoded: ndarray,
) -> None:  # fmt: skip
    """Fill `grad_encoded`, from before the ReLU. This uses up the maximum's part of `grad_pooled`."""
    width, row = encoded.shape[1], 0
    for member in range(len(counts)):
        most, grad_most, share = (
            pooled[member, width:],
            grad_pooled[member, width:],
            float32(1 / counts[member]),
        )
        for _ in range(counts[member]):
            for j in range(width):
                # Of several rows that have the maximum, the first takes its gradient.
                taken = grad_most[j] if encoded[row, j] == most[j] else float32(0)
                grad_most[j] -= taken
                grad_encoded[row, j] = share * grad_pooled[member, j] + taken
            for k in range(per_action):
                grad, query = (
                    gradient[member, places[row] * per_action + k],
                    queries[member, k * (width + 1) :],
                )
                for j in range(width):
                    grad_encoded[row, j] += grad * query[j]
            for j in range(width):
                grad_encoded[row, j] = grad_encoded[row, j] if encoded[row, j] > 0 else float32(0)
            row += 1
