"""A discount that looks further ahead once it is known that episodes can end."""

from typing import Any

from pydantic import Field

from rlplug.contracts.agent import Agent
from rlplug.contracts.task_facts import USUAL_GAMMA

# By 0.99, running faster is worth a fall a few hundred steps later, which costs most of a long episode's return.
# Where nothing terminates there is no such trade, and the longer horizon only slows learning.
LONG_EPISODE_OPTIONS = {"gamma": 0.995, "first_gamma": USUAL_GAMMA}


class ForesightOptions(Agent.Config):
    """A base for the `Config` of an agent that has a `Foresight`."""

    first_gamma: float | None = Field(
        None,
        ge=0,
        le=1,
        description="A lower discount, until an episode has terminated. If no gamma is given and the time limit "
        "is 1,000 steps or more, this is 0.99 and gamma is 0.995.",
    )


class Foresight:
    """An agent's present discount. The agent sets `has_terminated` when an episode does."""

    def __init__(self, options: ForesightOptions) -> None:
        self._last = options.gamma
        self._first = self._last if options.first_gamma is None else min(options.first_gamma, self._last)
        self.has_terminated = False

    @property
    def gamma(self) -> float:
        return self._last if self.has_terminated else self._first

    def summary(self) -> dict[str, Any]:
        """For the agent's own, from which the run tells the user."""
        return {"raised_gamma": self._last} if self.gamma > self._first else {}

    def state_dict(self) -> dict[str, Any]:
        return {"has_terminated": self.has_terminated}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.has_terminated = state["has_terminated"]
