"""This module defines the outcome of an action, and the errors of models and their solver."""

from collections.abc import Sequence
from typing import Any

from rlplug.errors import RlplugError

Outcome = tuple[float, Any, float, bool]
"""An outcome is a probability, the next state, the reward, and whether the episode terminated."""

END = -1
"""In a model, this is the next state of an outcome that terminates."""


class ModelTooLarge(RlplugError):
    """The model has more states or outcomes than its limit."""


class NoFiniteValue(RlplugError):
    """Without a discount, rewards go on for ever."""


def pick[Weighted: Sequence[Any]](outcomes: Sequence[Weighted], draw: float) -> Weighted:
    """Return the first outcome at which the probabilities, which come first in each, add up to more than `draw`."""
    total = 0.0
    for outcome in outcomes:
        total += outcome[0]
        if total > draw:
            return outcome
    return outcomes[-1]
