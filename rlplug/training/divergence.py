"""Notices when an agent's values run away from anything that the rewards allow."""

from collections.abc import Sequence

from rlplug.contracts.agent import Agent
from rlplug.errors import RlplugError
from rlplug.training.recorder import Recorder

_MARGIN = 1_000


class DivergenceGuard:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._first: float | None = None

    def check(self, envs: Sequence[Recorder], step: int) -> None:
        if not envs or envs[0].situation is None:
            return
        value = self._agent.value_estimate(*envs[0].situation)
        if value is None:
            return
        # An agent may start out high, through optimism or through large observations.
        self._first = abs(value) if self._first is None and step == 0 else self._first
        reward = max(env.largest_reward for env in envs)
        allowed = max(reward, 1.0) / max(1 - self._agent.config.gamma, 1e-4)
        if not abs(value) <= _MARGIN * max(allowed, self._first or 0.0):
            raise RlplugError(
                f"Training diverged by step {step}: a value reached {value:.3g}, and no reward was larger "
                f"than {reward:.3g}. Lower the learning_rate."
            )
