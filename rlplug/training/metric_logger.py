"""The numbers that are logged during a run, as a mean for each stretch of the budget."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlplug.errors import RlplugError

MAX_NAMES = 100


@dataclass(slots=True)
class Bin:
    """What was logged within one stretch, the latest of it at `step`."""

    step: int = 0
    counts: dict[str, int] = field(default_factory=dict)
    totals: dict[str, float] = field(default_factory=dict)


class MetricLogger:
    """A stretch has `width` steps. Names in `taken` are the core's own columns."""

    def __init__(self, width: int, taken: Sequence[str]) -> None:
        self.width, self._taken = width, taken
        self.stretches: dict[int, Bin] = {}
        self._names: set[str] = set()
        self._allowed: set[str] = set()

    def add(self, step: int, values: Mapping[str, Any]) -> None:
        """Take what an agent or a strategy logs."""
        stretch = self._stretch(step or 1)
        counts, totals = stretch.counts, stretch.totals
        for name, value in values.items():
            if name not in self._allowed:
                self._allow(name)
            try:
                totals[name] = totals.get(name, 0.0) + float(value)
            except TypeError, ValueError:
                raise RlplugError(f"log takes a number for each name, and {name} is {value!r:.60}.") from None
            counts[name] = counts.get(name, 0) + 1

    def add_totals(self, step: int, names: Sequence[str], totals: Iterable[float], count: int) -> None:
        """Take the core's own measures: for each name, the sum of `count` values."""
        stretch = self._stretch(step)
        self._names.update(names)
        for name, total in zip(names, totals):
            stretch.totals[name] = stretch.totals.get(name, 0.0) + total
            stretch.counts[name] = stretch.counts.get(name, 0) + count

    def means(self, first: int, last: int) -> dict[str, float]:
        """Over the stretches of these numbers, and those between."""
        found = [self.stretches[number] for number in range(first, last + 1) if number in self.stretches]
        if not found:
            return {}
        counts, totals = found[0].counts, found[0].totals
        for stretch in found[1:]:
            counts, totals = _summed(counts, stretch.counts), _summed(totals, stretch.totals)
        return {name: total / counts[name] for name, total in totals.items()}

    def forget(self, names: Sequence[str]) -> None:
        self._names.difference_update(names)
        for stretch in self.stretches.values():
            for name in stretch.counts.keys() & names:
                del stretch.counts[name], stretch.totals[name]
        self.stretches = {number: stretch for number, stretch in self.stretches.items() if stretch.counts}

    def _stretch(self, step: int) -> Bin:
        number = (step - 1) // self.width
        stretch = self.stretches.get(number) or self.stretches.setdefault(number, Bin())
        if step > stretch.step:
            stretch.step = step
        return stretch

    def _allow(self, name: str) -> None:
        if name in self._taken or not re.fullmatch(r"[A-Za-z][\w./-]*", name):
            raise RlplugError(
                f"Cannot log {name!r}. A name starts with a letter, has no spaces, and is none of "
                f"{', '.join(self._taken)}."
            )
        if len(self._allowed) >= MAX_NAMES:
            raise RlplugError(f"Cannot log {name!r}: a run may log {MAX_NAMES} names.")
        self._allowed.add(name)
        self._names.add(name)

    @property
    def names(self) -> list[str]:
        """In the order of a dictionary, but with 2 before 10."""
        return sorted(self._names, key=lambda name: (re.sub(r"\d+", lambda n: n[0].zfill(20), name), name))

    def state_dict(self) -> list[Any]:
        """For each name, a row for each of its stretches: the latest step, the count of values and their sum."""
        state = []
        for name in self.names:
            held = [stretch for stretch in self.stretches.values() if name in stretch.counts]
            columns = [s.step for s in held], [s.counts[name] for s in held], [s.totals[name] for s in held]
            state.append([name, np.array(columns, np.float64).T.copy()])
        return state

    def load_state_dict(self, state: list[Any]) -> None:
        for name, rows in state:
            self._names.add(name)
            for step, count, total in rows.tolist():
                stretch = self._stretch(int(step))
                stretch.totals[name] = stretch.totals.get(name, 0.0) + total
                stretch.counts[name] = stretch.counts.get(name, 0) + int(count)


def _summed(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    return first | {name: first.get(name, 0) + value for name, value in second.items()}
