"""An even sample of a stream of rows, which draws nothing from any generator."""

import math
from typing import Any

import numpy as np

# Multiples of these, modulo 1, spread evenly over the unit square.
_FOR_GAPS, _FOR_PLACES = 0.7548776662466927, 0.5698402909980532


class Sample:
    """Up to `size` of the rows that were offered, each of which is about as likely to be among them."""

    def __init__(self, size: int, width: int) -> None:
        self._rows = np.zeros((size, width))
        self.offered = self._taken = self._due = 0

    @property
    def rows(self) -> np.ndarray:
        return self._rows[: self._taken]

    def offer(self, count: int = 1) -> list[tuple[int, np.ndarray]]:
        """Which of the next `count` rows are wanted, each with the place to write it to."""
        wanted, size, first = [], len(self._rows), self.offered
        self.offered += count
        while size and self._due < self.offered:
            taken, due = self._taken, self._due
            place = taken if taken < size else int(taken * _FOR_PLACES % 1 * size)
            wanted.append((due - first, self._rows[place]))
            # The row after n others is wanted with chance size / n, so the gaps are geometric.
            self._taken, self._due = taken + 1, due + 1
            if self._due >= size:
                self._due += int(math.log(1 - taken * _FOR_GAPS % 1) / math.log1p(-size / (due + 2)))
        return wanted

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows.copy(), "counts": [self.offered, self._taken, self._due]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.offered, self._taken, self._due = state["counts"]
        self.rows[...] = state["rows"]
