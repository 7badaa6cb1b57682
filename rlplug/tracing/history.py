"""The history that `memory` and `finite_horizon` add to an observation, carried in a graph's memory."""

import copy
from functools import partial
from typing import Any

import numpy as np

from rlplug.spaces.memory import Memory
from rlplug.tracing import observations
from rlplug.tracing.actions import TracedActions
from rlplug.tracing.graph import Graph

_ROUNDING = 4 * float(np.finfo(np.float32).eps)


class TracedHistory:
    """An episode's history at one step. Its state is the steps taken and the rows, which are zeros at the start."""

    def __init__(self, memory: Memory, graph: Graph) -> None:
        self._memory, self._graph = copy.copy(memory), graph
        coder: Any = copy.copy(memory.observations)
        coder.features = partial(observations.features, memory.observations)
        self._memory.observations = coder
        self._taken = graph.recall("steps", ())

    def see(self, obs: Any) -> Any:
        memory, recalled = self._memory, None
        if memory.n_rows:
            self._features = memory.features(obs)
            kept = self._graph.recall("rows", (memory.n_rows, memory.width))
            if not memory.settings.for_table:
                kept = self._graph.inexact(kept, _ROUNDING * abs(kept))
            self._rows = np.where(self._taken == 0, memory.start(self._features), kept)
            recalled = memory.recall(self._rows, self._features)
        left = np.maximum((memory.settings.horizon or 0) - self._taken, 0)
        return memory.seen(obs, recalled, left, self._graph.numpy.array)

    def note(self, action: Any) -> None:
        memory = self._memory
        self._graph.remember("steps", self._taken + 1)
        if memory.n_rows:
            self._graph.remember(
                "rows", memory.remember(self._rows, self._features, self._features_of(action))
            )

    def _features_of(self, action: Any) -> Any:
        coder, parts = self._memory.actions, []
        actions = TracedActions(coder, self._graph)
        if coder.sizes:
            parts.append(observations.one_hots(actions.categories(action) + coder.offsets[:-1], coder.sizes))
        if coder.n_numbers:
            parts.append(actions.values(action) if coder.why_not_bounded() else actions.numbers(action))
        return np.concatenate(parts, dtype=np.float32)
