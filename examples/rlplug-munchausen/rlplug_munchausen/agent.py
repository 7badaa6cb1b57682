import numpy as np
from pydantic import Field

from rlplug.nn import Batch
from rlplug_dqn.agent import Dqn


class Munchausen(Dqn):
    class Config(Dqn.Config):
        temperature: float = Field(0.03, gt=0, description="Of the softmax policy, in typical rewards.")
        bonus: float = Field(0.9, ge=0, le=1, description="The share of the log-policy that is paid.")

    def targets(self, batch: Batch) -> np.ndarray:
        now, later = self.target_q(batch.obs, batch.mask), self.target_q(batch.next_obs, batch.next_mask)
        log_policy = np.maximum(now[np.arange(len(batch)), batch.action] - self.soft_value(now), -1)
        return batch.reward + self.config.bonus * log_policy + batch.discount * self.soft_value(later)

    def soft_value(self, q: np.ndarray) -> np.ndarray:
        return self.config.temperature * np.logaddexp.reduce(q / self.config.temperature, axis=1)
