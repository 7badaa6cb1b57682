"""One step of what an agent is asked to imitate."""

from dataclasses import dataclass
from typing import Any

from rlplug.contracts.transition import Transition


@dataclass(kw_only=True, slots=True)
class Demonstration(Transition):
    """A transition, and what the teacher chose on its `obs`.

    Now and then `action` is a random one in place of `advice`, so that the learner also sees what other actions
    do, and how the teacher recovers. Steps come in order, and each episode's last is terminated or truncated.
    """

    advice: Any
    advice_index: int
    later_return: float
    """The discounted sum of the rewards from this step on. Past a truncation, its episode's mean reward goes on."""
