"""Notices when an agent's values run away from anything that the rewards allow."""

from collections.abc import Sequence

from rlplug.contracts.agent import Agent
from rlplug.envs.monitor import Monitor
from rlplug.errors import RlplugError
from rlplug.mdp.model import Model

_MARGIN = 1_000
_PERIOD = 2_000  # steps


class Diverged(RlplugError):
    """The agent's values have run away, so what it holds now is not worth saving."""


class DivergenceGuard:
    """Holds the agent's value of the latest start state against the largest reward."""

    def __init__(self, agent: Agent, model: Model | None, first_value: float | None) -> None:
        self._agent, self._due_at = agent, 0
        self._known_reward = float(abs(model.reward).max()) if model else 0.0
        self.first_value = first_value
        """An agent may start out high, through optimism or through large observations."""

    def check_if_due(self, envs: Sequence[Monitor], step: int) -> None:
        if step >= self._due_at:
            self._due_at = step + (_PERIOD if step else 1)
            self.check(envs, step)

    def passes(self, envs: Sequence[Monitor], step: int) -> bool:
        try:
            self.check(envs, step)
        except Exception:  # torch, for one, raises on a NaN itself
            return False
        return True

    def check(self, envs: Sequence[Monitor], step: int) -> None:
        if not envs or envs[0].situation is None:
            return
        value = self._agent.value_estimate(*envs[0].situation)
        if value is None:
            return
        if self.first_value is None:
            self.first_value = abs(value)
        reward = max(self._known_reward, *(env.largest_reward for env in envs))
        allowed = max(reward, 1.0) / max(1 - self._agent.config.gamma, 1e-4)
        if not abs(value) <= _MARGIN * max(allowed, self.first_value):
            raise Diverged(
                f"Training diverged by step {step}: a value reached {value:.3g}, and no reward was larger "
                f"than {reward:.3g}. Lower the learning_rate."
            )
