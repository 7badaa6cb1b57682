"""This module estimates the scale and the offset of rewards."""

import math
from typing import Any

import numpy as np

from rlplug.contracts.transition import Transition, Transitions

_NEVER = 2**62


class RewardScale:
    """These are running estimates of rewards' size and offset. Learning in them makes the environment's own irrelevant.

    Where all rewards are farther from zero than from each other, the offset is the one that is nearest to zero.
    But a constant in every reward is a wage for staying alive, so it changes the best policy unless all episodes
    terminate at the same step, or none does. The offset is zero as soon as any episode shows otherwise.
    """

    def __init__(self) -> None:
        self.unit = 1.0
        """This is the root mean square of the rewards, less the offset, that were not zero."""
        self.offset = 0.0
        """This can be subtracted from every reward. Both are as of the latest `refresh`."""
        self._count, self._squares = 0, 0.0
        self._steps, self._sum = 0, 0.0
        self._lowest = self._highest = 0.0
        self._ages = np.zeros(1, np.int64)
        self._longest_survival, self._first_termination = 0, _NEVER

    @property
    def _may_centre(self) -> bool:
        return self._longest_survival < self._first_termination

    def add(self, reward: float) -> None:
        """Count a reward towards the unit alone."""
        if reward:  # zeros are left out, so that sparse rewards are not blown up
            self._count += 1
            self._squares += reward * reward

    def add_relabelled(self, rewards: np.ndarray) -> None:
        """Count rewards under other goals towards the unit. Such episodes may end anywhere, so there is no offset."""
        self._count += int(np.count_nonzero(rewards))
        self._squares += float(rewards @ rewards)
        self._first_termination = 0

    def observe(self, transition: Transition) -> None:
        """Count a step towards the unit and the offset."""
        self.add(transition.reward)
        if self._longest_survival >= self._first_termination:
            return
        reward = transition.reward
        if not self._lowest <= reward <= self._highest or not self._steps:
            self._widen(reward, reward)
        self._steps += 1
        self._sum += reward
        env_index = transition.env_index
        self._admit(env_index)
        age = self._ages.item(env_index) + 1
        if transition.terminated:
            self._first_termination = min(self._first_termination, age)
        elif age > self._longest_survival:
            self._longest_survival = age
        self._ages[env_index] = 0 if transition.terminated or transition.truncated else age

    def observe_arrays(self, transitions: Transitions) -> None:
        reward, terminated, env_index = transitions.reward, transitions.terminated, transitions.env_index
        self._count += int(np.count_nonzero(reward))
        self._squares += float(reward @ reward)
        if not self._may_centre:
            return
        self._widen(reward.min(), reward.max())
        self._steps += len(reward)
        self._sum += float(reward.sum())
        self._admit(env_index[-1])
        ages = self._ages[env_index] + 1
        self._first_termination = int(ages.min(where=terminated, initial=self._first_termination))
        self._longest_survival = int(ages.max(where=~terminated, initial=self._longest_survival))
        self._ages[env_index] = np.where(terminated | transitions.truncated, 0, ages)

    def _widen(self, lowest: float, highest: float) -> None:
        if self._steps:
            lowest, highest = min(lowest, self._lowest), max(highest, self._highest)
        self._lowest, self._highest = float(lowest), float(highest)
        if min(abs(lowest), abs(highest)) <= highest - lowest:  # which is for good, so the counting can stop
            self._first_termination = 0

    def _admit(self, env_index: int) -> None:
        if env_index >= len(self._ages):
            self._ages = np.pad(self._ages, (0, env_index + 1 - len(self._ages)))

    def refresh(self) -> None:
        """Bring both up to date. Call it before an update, so that values keep their meaning in between."""
        self.offset = 0.0
        if not self._squares:
            return
        self.unit = math.sqrt(self._squares / self._count)
        # A smaller range is only rounding, in the rewards or in their sums.
        if self._may_centre and self._highest - self._lowest > 1e-5 * abs(self._lowest):
            self.offset, mean = min(self._lowest, self._highest, key=abs), self._sum / self._steps
            variance = max(self._squares / self._steps - mean * mean, 0)
            self.unit = math.sqrt(variance + (mean - self.offset) ** 2)

    def offset_value(self, gamma: float) -> float:
        """Return what the offset adds to the discounted return of a whole episode."""
        if gamma < 1:
            return self.offset * (1 - gamma**self._first_termination) / (1 - gamma)
        return self.offset * min(self._first_termination, self._longest_survival + 1)

    _CENTRING = ("offset", "_steps", "_sum", "_lowest", "_highest", "_longest_survival", "_first_termination")

    def state_dict(self) -> dict[str, Any]:
        return {
            "count": self._count,
            "squares": self._squares,
            "unit": self.unit,
            "centring": [getattr(self, name) for name in self._CENTRING],
            "resume": {"ages": self._ages.copy()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._count, self._squares, self.unit = state["count"], state["squares"], state["unit"]
        # Early runs did not centre. This may be anywhere in a state, so no migration can say so.
        if "centring" not in state:
            self._first_termination = 0
            return
        for name, value in zip(self._CENTRING, state["centring"], strict=True):
            setattr(self, name, value)
        if resume := state.get("resume"):
            self._ages = np.array(resume["ages"], np.int64)
