"""This module has what both back ends of the set network share: its statistics, inputs, layout and initial weights.

Each row, with the observation's context beside it, goes through one encoder. An MLP, the head, takes the context
and the rows' mean and maximum. Where actions pick rows, the head also gives a query, and a row's score is the
query's product with that row's encoding, plus an offset.
"""

from typing import Any, NamedTuple

import numpy as np

from rlplug.contracts.task import Task
from rlplug.errors import RlplugError
from rlplug.nn.inputs import Inputs
from rlplug.nn.weights import Weights, initial_layers
from rlplug.spaces.normalizer import Normalizer
from rlplug.spaces.observations import ObservationCoder
from rlplug.spaces.sets import SetBatch

ENCODER = "row_"
"""The names of the encoder's weights start with this."""


class SetNormalizer(Normalizer):
    """This standardises an observation's other numbers, and has one more normalizer that all `rows` share."""

    def __init__(self, size: int, row_size: int) -> None:
        super().__init__(size)
        self.rows = Normalizer(row_size)

    @staticmethod
    def fits(normalizer: Normalizer, row_size: int) -> bool:
        return isinstance(normalizer, SetNormalizer) and normalizer.rows.affine.shape[1] == row_size

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"rows": self.rows.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.rows.load_state_dict(state["rows"])


class SetLayout(NamedTuple):
    """This says what a set network takes and gives.

    Its outputs are `per_action` for each action in turn, and then `n_pooled` for the whole set.
    """

    row_size: int
    n_context: int
    """The context is the log of 1 plus the number of rows, the other numbers, the one-hots and the extra inputs."""
    n_actions: int
    per_action: int
    n_pooled: int

    @classmethod
    def of(cls, task: Task, n_outputs: int, n_extra: int, per_action: int | None) -> "SetLayout":
        coder, n_actions = task.observations, task.n_actions if task.picked_rows else 0
        assert coder.set
        if not n_actions:
            per_action = 0
        elif per_action is None and n_outputs in (1, n_actions):
            per_action = int(n_outputs == n_actions)
        if per_action is None or not 0 <= per_action * n_actions <= n_outputs:
            raise RlplugError(
                f"Each of {n_actions} actions picks a row of a set, and the network has {n_outputs} outputs. "
                "Give Network per_action, the number of those that belong to each action."
            )
        n_context = 1 + coder.n_numbers + coder.n_categories + n_extra
        return cls(coder.set.row_size, n_context, n_actions, per_action, n_outputs - per_action * n_actions)

    def sizes(self, row_arch: list[int], net_arch: list[int]) -> tuple[list[int], list[int]]:
        """Return the inputs and each layer's units, for the encoder and for the head."""
        width = row_arch[-1]
        # The head's outputs are each query with its offset, and then the pooled outputs.
        n_outputs = self.per_action * (width + 1) + self.n_pooled
        return [self.row_size + self.n_context, *row_arch], [2 * width + self.n_context, *net_arch, n_outputs]

    def actions_for(self, batch: SetBatch) -> int:
        """Return how many actions have outputs, which is more than in training if there are more rows."""
        return max(self.n_actions, batch.places.item(batch.places.argmax()) + 1) if self.per_action else 0


def initial_set_weights(
    encoder: list[int], head: list[int], output_scale: float, rng: np.random.Generator
) -> Weights:
    weights = {ENCODER + name: array for name, array in initial_layers(encoder, 0, 0, 1.0, rng).items()}
    return weights | initial_layers(head, 0, 0, output_scale, rng)


def set_inputs(
    inputs: Inputs, extra: np.ndarray, coder: ObservationCoder, normalizer: Any
) -> tuple[SetBatch, np.ndarray]:
    """Return the sets, and their context (batch, n_context).

    The rows are float32 and measured from their normalizer's origin. An empty set gets one row that is zeros once
    standardised, which its context tells from a real one.
    """
    [(rows, places, counts)] = inputs.sets
    parts = [np.log1p(counts, dtype=np.float32)[:, None]]
    if coder.n_numbers:
        parts.append(normalizer.scaled(inputs.numbers) if normalizer else inputs.numbers)
    if coder.n_codes:
        parts.append(np.zeros((len(counts), coder.n_categories), np.float32))
        np.put_along_axis(parts[-1], inputs.codes, 1, axis=1)
    if extra.size:
        parts.append(extra)
    if normalizer and normalizer.rows.origin is not None:
        rows = rows - normalizer.rows.origin
    rows = np.ascontiguousarray(rows, np.float32)
    if np.count_nonzero(counts) < len(counts):
        gaps = counts.cumsum()[counts == 0]
        rows = np.insert(rows, gaps, normalizer.rows.affine[0] if normalizer else 0, axis=0)
        places, counts = np.insert(places, gaps, 0), np.maximum(counts, 1)
    return SetBatch(rows, places, counts), np.concatenate(parts, axis=1, dtype=np.float32) if parts[
        1:
    ] else parts[0]
