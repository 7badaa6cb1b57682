"""A set's rows, their masks and the set network, on symbolic observations.

A graph has outputs and a mask for `MAX_ROWS` actions, so that an agent's own code meets arrays of one length.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rlplug.nn.sets import ENCODER, SetLayout
from rlplug.spaces.leaves import Leaf
from rlplug.spaces.sets import MAX_ROWS, RowSet
from rlplug.tracing.graph import Graph, Rows

_FIRST = (np.arange(MAX_ROWS) == 0).astype(np.float32)


class TracedSet:
    """A symbolic observation's set. Its spare row stands in for the rows of an empty set, as in `set_inputs`."""

    def __init__(self, row_set: RowSet, obs: Any) -> None:
        self.rows: Rows = row_set.leaf.of(obs)
        values, given = self.rows.each()
        self.values, self.real = values.ravel(), given
        if isinstance(row_set.padding, Leaf):
            self.real = (row_set.padding.of(obs).each()[0] != 0).astype(np.float32)
        elif row_set.padding is not None:
            self.real = given * (self.values != row_set.padding).any()
        self.count = self.rows.total(self.real)
        self.stand_in = (1 - given) * self.rows.spread((self.count == 0).astype(np.float32))
        self.present = self.real + self.stand_in

    def by_action(self, each: Any) -> Any:
        """Return a vector for each row as (MAX_ROWS, n), with zeros where there is no row."""
        of_empty = self.rows.total(each * self.stand_in)
        return self.rows.stacked(each * self.real, MAX_ROWS) + _FIRST[:, None] * of_empty

    def mask(self, given: Rows | None) -> Any:
        """Return `row_mask` for the environment's own mask, or for None."""
        legal = self.by_action(self.present.reshape(1)).ravel() > 0
        return legal if given is None else legal & (given.stacked(given.each()[0], MAX_ROWS).ravel() != 0)

    def with_context(self, normalizer: Any, others: list[Any]) -> tuple[Any, Any]:
        """Return each row standardised and with the context beside it, and that context."""
        context = np.concatenate([np.log(1 + self.count).reshape(1), *others])
        values = self.values
        if normalizer and normalizer.rows.origin is not None:
            values = values - normalizer.rows.origin
        values = (
            normalizer.rows.scaled(values.astype(np.float32)) if normalizer else values.astype(np.float32)
        )
        return np.concatenate([np.where(self.real > 0, values, 0), self.rows.spread(context)]), context

    def mean(self, each: Any) -> Any:
        return self.rows.total(each * self.present) / np.maximum(self.count, 1)

    def outputs(self, scores: Any, pooled: Any) -> Any:
        return pooled if scores is None else np.concatenate([self.by_action(scores).ravel(), pooled])


def built_in_outputs(
    traced: TracedSet, rows: Any, context: Any, layout: SetLayout, mlp: Callable[[str, Any], Any]
) -> Any:
    """Return the set network's outputs. `mlp(prefix, x)` runs the layers whose names have that prefix."""
    encoded = np.maximum(mlp(ENCODER, rows), 0) * traced.present
    head = mlp("", np.concatenate([traced.mean(encoded), traced.rows.largest(encoded), context]))
    if not layout.per_action:
        return head
    n_queries = len(head) - layout.n_pooled
    queries = traced.rows.spread(head[:n_queries].reshape(layout.per_action, -1))
    return traced.outputs((queries[:, :-1] * encoded).sum(axis=1) + queries[:, -1], head[n_queries:])


def registered_outputs(traced: TracedSet, rows: Any, layout: SetLayout, module: Any, graph: Graph) -> Any:
    """Return what `UserSet` makes of a registered module's outputs."""
    convert = partial(graph.torch, module, any_rows=True)
    each, n = traced.rows.through(convert, rows * traced.present, traced.present > 0), layout.per_action
    each = np.where(traced.present > 0, each, 0)
    pooled = traced.mean(each[n:]) if layout.n_pooled else np.zeros(0, np.float32)
    return traced.outputs(each[:n] if n else None, pooled)
