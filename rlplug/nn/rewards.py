"""This module estimates the scale and the offset of rewards."""

import math
from typing import Any

import numpy as np

from rlplug.contracts.transition import Transition, Transitions

_KEPT_DEVIATIONS = 2.0  # a mean that is no farther from zero than this does no harm
_NEVER = 2**62


class RewardScale:
    """These are running estimates of rewards' size and offset. Learning in them makes the environment's own irrelevant.

    A constant in every reward is a wage for staying alive, so it changes the best policy unless all episodes
    terminate at the same step, or none does. The offset is zero as soon as any episode shows otherwise.
    """

    def __init__(self) -> None:
        self.unit = 1.0
        """This is the root mean square of the rewards, less the offset, that were not zero."""
        self.offset = 0.0
        """This can be subtracted from every reward. Both are as of the latest `refresh`."""
        self._count, self._squares = 0, 0.0
        self._steps, self._sum = 0, 0.0
        self._ages = np.zeros(1, np.int64)
        self._longest_survival, self._first_termination = 0, _NEVER

    @property
    def _length_is_fixed(self) -> bool:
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
        self._steps += 1
        self._sum += transition.reward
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
        if not self._length_is_fixed:
            return
        self._steps += len(reward)
        self._sum += float(reward.sum())
        self._admit(env_index[-1])
        ages = self._ages[env_index] + 1
        self._first_termination = int(ages.min(where=terminated, initial=self._first_termination))
        self._longest_survival = int(ages.max(where=~terminated, initial=self._longest_survival))
        self._ages[env_index] = np.where(terminated | transitions.truncated, 0, ages)

    def _admit(self, env_index: int) -> None:
        if env_index >= len(self._ages):
            self._ages = np.pad(self._ages, (0, env_index + 1 - len(self._ages)))

    def refresh(self) -> None:
        """Bring both up to date. Call it before an update, so that values keep their meaning in between."""
        self.offset = 0.0
        if not self._squares:
            return
        self.unit = math.sqrt(self._squares / self._count)
        if self._steps and self._length_is_fixed:
            mean = self._sum / self._steps
            deviation = math.sqrt(max(self._squares / self._steps - mean * mean, 0))
            # Below that, the deviation is only the sums' rounding.
            if abs(mean) > _KEPT_DEVIATIONS * deviation > 1e-6 * abs(mean):
                self.offset = mean - math.copysign(_KEPT_DEVIATIONS * deviation, mean)
                self.unit = math.hypot(deviation, mean - self.offset)

    def offset_value(self, gamma: float) -> float:
        """Return what the offset adds to the discounted return of a whole episode."""
        if gamma < 1:
            return self.offset * (1 - gamma**self._first_termination) / (1 - gamma)
        return self.offset * min(self._first_termination, self._longest_survival + 1)

    def state_dict(self) -> dict[str, Any]:
        return {
            "count": self._count,
            "squares": self._squares,
            "unit": self.unit,
            "centring": [
                self.offset,
                self._steps,
                self._sum,
                self._longest_survival,
                self._first_termination,
            ],
            "resume": {"ages": self._ages.copy()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._count, self._squares, self.unit = state["count"], state["squares"], state["unit"]
        # Early runs did not centre. This may be anywhere in a state, so no migration can say so.
        centring = state.get("centring", [0.0, 0, 0.0, 0, 0])
        self.offset, self._steps, self._sum, self._longest_survival, self._first_termination = centring
        if resume := state.get("resume"):
            self._ages = np.array(resume["ages"], np.int64)
