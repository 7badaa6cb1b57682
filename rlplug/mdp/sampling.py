"""Draws one of a list of outcomes."""

from collections.abc import Sequence
from typing import Any


def pick[Entry: Sequence[Any]](entries: Sequence[Entry], draw: float) -> Entry:
    """The first entry at which the probabilities, which lead each entry, add up to more than `draw`."""
    total = 0.0
    for entry in entries:
        total += entry[0]
        if total > draw:
            return entry
    return entries[-1]
