"""What models and their solver both speak of."""

from typing import Any

from rlplug.errors import RlplugError

Outcome = tuple[float, Any, float, bool]
"""Probability, next state, reward, terminated."""

END = -1
"""In a model, the next state of an outcome that terminates."""


class ModelTooLarge(RlplugError):
    """The model has more states or outcomes than its limit."""


class NoFiniteValue(RlplugError):
    """Without a discount, rewards go on for ever."""
