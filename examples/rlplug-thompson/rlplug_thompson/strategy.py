import numpy as np
from pydantic import Field

from rlplug import Choice, Exploration


class Thompson(Exploration):
    class Config(Exploration.Config):
        doubt: float = Field(5.0, ge=0, description="The standard deviation of an untried action's value.")

    needs_counts = True

    def select(self, choice: Choice) -> int:
        drawn = choice.rng.normal(choice.q, self.config.doubt / np.sqrt(1 + choice.counts))
        return int(np.where(choice.mask, drawn, -np.inf).argmax())
