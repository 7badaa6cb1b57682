"""The numbers that an agent or a strategy logs, as a mean for each stretch of the budget."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlplug.errors import RlplugError

MAX_NAMES = 100


class Logbook:
    """A stretch has `width` steps. Names in `taken` are the core's own columns."""

    def __init__(self, width: int, taken: Sequence[str]) -> None:
        self._width, self._taken = width, taken
        self._totals: dict[str, dict[int, list[float]]] = {}
        """For each name and stretch: the latest step, the count of values and their sum."""

    def add(self, step: int, values: Mapping[str, Any], count: int = 1) -> None:
        stretch = (step - 1) // self._width if step else 0
        for name, value in values.items():
            totals = self._totals.get(name) or self._new(name)
            try:
                total = totals.get(stretch) or totals.setdefault(stretch, [0, 0, 0.0])
                total[:] = step or 1, total[1] + count, total[2] + float(value)
            except (TypeError, ValueError):
                raise RlplugError(f"log takes a number for each name, and {name} is {value!r:.60}.") from None

    def _new(self, name: str) -> dict[int, list[float]]:
        if name in self._taken or not re.fullmatch(r"[A-Za-z][\w./-]*", name):
            raise RlplugError(
                f"Cannot log {name!r}. A name starts with a letter, has no spaces, and is none of "
                f"{', '.join(self._taken)}."
            )
        if len(self._totals) >= MAX_NAMES:
            raise RlplugError(f"Cannot log {name!r}: a run may log {MAX_NAMES} names.")
        return self._totals.setdefault(name, {})

    @property
    def names(self) -> list[str]:
        return sorted(self._totals)

    def stretches(self) -> dict[int, tuple[int, dict[str, float]]]:
        """For each stretch with any values: the latest step, and the means."""
        found: dict[int, tuple[int, dict[str, float]]] = {}
        for name, totals in self._totals.items():
            for stretch, (step, count, total) in totals.items():
                latest, means = found.get(stretch, (0, {}))
                found[stretch] = max(latest, int(step)), means | ({name: total / count} if count else {})
        return found

    def state_dict(self) -> list[Any]:
        return [[name, np.array([*totals.values()], np.float64)] for name, totals in self._totals.items()]

    def load_state_dict(self, state: list[Any]) -> None:
        for name, totals in state:
            for step, count, total in totals.tolist():
                self.add(int(step), {name: total}, int(count))
