"""`memory` and `finite_horizon` within a graph."""

from typing import Any

import numpy as np

from rlplug.spaces.memory import Memory
from rlplug.tracing import actions, observations
from rlplug_onnx.tracer import Tracer

_ROUNDING = 4 * float(np.finfo(np.float32).eps)


class TracedRecollection:
    """Like `Recollection`, for one step. Its state is the steps taken and the rows, which are zeros at the start."""

    def __init__(self, memory: Memory, tracer: Tracer) -> None:
        self._memory, self._tracer = memory, tracer
        self._taken = tracer.recall("steps", ())

    def see(self, obs: Any) -> Any:
        memory, recalled = self._memory, None
        if memory.n_rows:
            self._features = memory.features(obs)
            kept = self._tracer.recall("rows", (memory.n_rows, memory.width))
            if not memory.settings.for_table:
                kept = self._tracer.inexact(kept, _ROUNDING * abs(kept))
            self._rows = np.where(self._taken == 0, memory.start(self._features), kept)
            recalled = memory.recall(self._rows, self._features)
        left = np.maximum((memory.settings.horizon or 0) - self._taken.astype(np.int64), 0)
        return memory.seen(obs, recalled, left)

    def note(self, action: Any) -> None:
        memory = self._memory
        self._tracer.remember("steps", self._taken + 1)
        if memory.n_rows:
            self._tracer.remember(
                "rows", memory.remember(self._rows, self._features, self._features_of(action))
            )

    def _features_of(self, action: Any) -> Any:
        coder, parts = self._memory.actions, []
        if coder.sizes:
            parts.append(
                observations.one_hots(actions.entries_of(coder, action) + coder.offsets[:-1], coder.sizes)
            )
        if coder.n_numbers:
            parts.append(self._memory.action_numbers(action))
        return np.concatenate(parts, dtype=np.float32)
