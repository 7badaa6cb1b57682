"""These torch modules take a batch of sets: their context, the extra inputs, and a `SetBatch` as tensors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlplug.contracts.task import Task
from rlplug.errors import RlplugError
from rlplug.nn.by_torch.devices import seeded
from rlplug.nn.options import NetworkOptions
from rlplug.nn.sets import ENCODER, SetLayout
from rlplug.nn.weights import NORM_FLOOR, Weights


class SetModule(nn.Module):
    """This puts each row's scores where the action that picks it has them. A subclass computes them."""

    def __init__(self, layout: SetLayout) -> None:
        super().__init__()
        self.layout = layout

    def forward(self, context: Tensor, extra: Tensor, rows: Tensor, places: Tensor, counts: Tensor) -> Tensor:
        context = torch.cat([context, extra], dim=1) if extra.numel() else context
        present = torch.arange(int(counts.max()), device=counts.device) < counts[:, None]
        where = present.nonzero(as_tuple=True)
        scores, pooled = self.scores(rows, context, present, where)
        if not self.layout.per_action:
            return pooled.contiguous()
        n_actions = max(self.layout.n_actions, int(places.max()) + 1)
        placed = scores.new_zeros(len(counts), n_actions, self.layout.per_action)
        return torch.cat([placed.index_put((where[0], places), scores[where]).flatten(1), pooled], dim=1)

    def scores(self, rows: Tensor, context: Tensor, present: Tensor, where: Any) -> tuple[Tensor, Tensor]:
        """Return the scores (batch, most rows, per_action) and the pooled outputs.

        `present` (batch, most rows) marks the rows that each set has, and `where` are the indices of those marks.
        """
        raise NotImplementedError


def _padded(rows: Tensor, present: Tensor, where: Any) -> Tensor:
    return rows.new_zeros(*present.shape, rows.shape[1]).index_put(where, rows)


def _beside(rows: Tensor, context: Tensor, present: Tensor, where: Any) -> Tensor:
    """Return each row with its context. Indexing `context` itself would add up its gradient in no fixed order."""
    return torch.cat([rows, context[:, None].expand(*present.shape, -1)[where]], dim=1)


class BuiltInSet(SetModule):
    """This is the built-in set network."""

    def __init__(self, layout: SetLayout, weights: Weights, options: NetworkOptions) -> None:
        super().__init__(layout)
        self.tanh, self.layer_norm = options.activation == "tanh", options.layer_norm
        self.depths = {
            part: sum(name.startswith(f"{part}weight") for name in weights) for part in (ENCODER, "")
        }
        for name, array in weights.items():
            self.register_parameter(name, nn.Parameter(torch.from_numpy(array)))

    def _mlp(self, part: str, x: Tensor) -> Tensor:
        for index in range(self.depths[part]):
            if index:
                x = x.tanh() if self.tanh else x.relu()
                x = nn.functional.rms_norm(x, x.shape[1:], eps=NORM_FLOOR) if self.layer_norm else x
            x = torch.addmm(getattr(self, f"{part}bias{index}"), x, getattr(self, f"{part}weight{index}"))
        return x

    def scores(self, rows: Tensor, context: Tensor, present: Tensor, where: Any) -> tuple[Tensor, Tensor]:
        # After a ReLU, padding with zeros changes neither a sum nor a maximum.
        encoded = _padded(self._mlp(ENCODER, _beside(rows, context, present, where)).relu(), present, where)
        mean = encoded.sum(dim=1) / present.sum(dim=1, keepdim=True)
        head = self._mlp("", torch.cat([mean, encoded.amax(dim=1), context], dim=1))
        shape = len(head), self.layout.per_action, encoded.shape[2] + 1
        queries, pooled = head.split([shape[1] * shape[2], self.layout.n_pooled], dim=1)
        queries = queries.reshape(shape).transpose(1, 2)
        return torch.baddbmm(queries[:, -1:], encoded, queries[:, :-1]), pooled


class UserSet(SetModule):
    """This wraps a registered network, which gets padded rows and their flags, and gives outputs for each row."""

    def __init__(self, layout: SetLayout, name: str, build: Any) -> None:
        super().__init__(layout)
        size, n_outputs = layout.row_size + layout.n_context, layout.per_action + layout.n_pooled
        self.user: Any = build((None, size), n_outputs)
        try:
            with torch.no_grad():
                given = self.user.eval()(torch.zeros(2, 3, size), torch.ones(2, 3, dtype=torch.bool)).shape
        except TypeError as error:
            raise RlplugError(
                f"For a set, the network {name} needs forward(rows, present): {error}"
            ) from error
        if given != (2, 3, n_outputs):
            raise RlplugError(
                f"The network {name} gives shape {tuple(given)} for 2 sets of 3 rows, not {(2, 3, n_outputs)}."
            )

    def scores(self, rows: Tensor, context: Tensor, present: Tensor, where: Any) -> tuple[Tensor, Tensor]:
        outputs = self.user(_padded(_beside(rows, context, present, where), present, where), present).float()
        scores, rest = outputs.split([self.layout.per_action, self.layout.n_pooled], dim=2)
        return scores, rest.where(present[..., None], 0).sum(dim=1) / present.sum(dim=1, keepdim=True)


def registered_set(
    task: Task, layout: SetLayout, options: NetworkOptions, rng: np.random.Generator
) -> UserSet:
    """Build the registered network that the options name, with initial weights from `rng`."""
    with seeded(int(rng.spawn(1)[0].integers(2**31)), torch.device("cpu")):
        return UserSet(layout, options.network, task.lookup("network", options.network))
