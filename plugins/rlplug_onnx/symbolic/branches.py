"""Follows code that branches on symbolic values, by running it once for each path through."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rlplug_onnx.symbolic.arrays import Traced, Untraceable
from rlplug_onnx.symbolic.graph import Graph
from rlplug_onnx.symbolic.indexing import OutOfBounds, take

MAX_PATHS, MAX_DECISIONS = 4096, 200

Arrays = list[Any]


class Branches:
    """Each `if` or `int()` on a symbolic value is a decision. The graph computes all results, and picks one."""

    def __init__(self, graph: Graph, function: Callable[[], Arrays]) -> None:
        self._graph, self._function, self._paths = graph, function, 1

    def merged(self, fixed: tuple[int, ...] = ()) -> Arrays | None:
        """Return the results over all paths that begin with these choices, or None if each of them fails."""
        decisions, result = self._run(fixed)
        for depth in reversed(range(len(fixed), len(decisions))):
            value, choices = decisions[depth]
            before = fixed + (0,) * (depth - len(fixed))
            others = [self.merged((*before, choice)) for choice in range(1, len(choices))]
            result = _picked(value.astype(np.int64) - choices.start, [result, *others])
        return result

    def _run(self, fixed: tuple[int, ...]) -> tuple[list[tuple[Traced, range]], Arrays | None]:
        """Run one path, which takes the first choice of each decision after the fixed ones."""
        decisions: list[tuple[Traced, range]] = []
        decided = self._graph.decided

        def decide(value: Traced, choices: range) -> int:
            if value.tensor not in decided:
                is_new = len(decisions) >= len(fixed)
                self._paths += len(choices) - 1 if is_new else 0
                if self._paths > MAX_PATHS or len(decisions) >= MAX_DECISIONS:
                    raise Untraceable(
                        f"has more than {MAX_PATHS:,} paths through its ifs and int()s, or more than "
                        f"{MAX_DECISIONS} of them in a row. Leave int() out, and use np.where for an if"
                    )
                decided[value.tensor] = choices[0 if is_new else fixed[len(decisions)]]
                decisions.append((value, choices))
            return decided[value.tensor]

        self._graph.decide = decide
        try:
            return decisions, self._function()
        except AssertionError, ZeroDivisionError, OutOfBounds:
            if not decisions:
                raise
            return decisions, None  # on this path the agent itself gives no action
        finally:
            self._graph.decide = None
            decided.clear()


def _picked(choice: Traced, results: list[Arrays | None]) -> Arrays | None:
    some = next((result for result in results if result is not None), None)
    if some is None:
        return None
    by_output = zip(*(result or some for result in results), strict=True)
    return [
        arrays[0] if _are_one_tensor(arrays) else take(np.stack(arrays), choice, axis=0)
        for arrays in by_output
    ]


def _are_one_tensor(arrays: tuple[Any, ...]) -> bool:
    return all(isinstance(array, Traced) and array.tensor == arrays[0].tensor for array in arrays)
