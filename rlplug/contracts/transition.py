"""Defines one step of experience, which is the agent's own or a teacher's."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(kw_only=True, slots=True)
class Transition:
    """One step of an environment. `action` is in the environment's own space, and `action_index` counts from zero.

    The masks are None where the task has none, and have a flag for each action unless the agent
    `takes_entry_masks`. Bootstrap from `next_obs` unless `terminated`.
    """

    obs: Any
    mask: np.ndarray | None = None
    action: Any
    action_index: int
    reward: float
    next_obs: Any
    next_mask: np.ndarray | None = None
    terminated: bool
    truncated: bool
    env_index: int = 0
    costs: np.ndarray | None = None
    """With `constraints`, each one's cost in this step, as (constraints,). `reward` has their penalty taken off."""
    info: dict[str, Any] | None = None
    """The step's `info`. With parallel environments it is there only if the observation has goals."""


@dataclass(kw_only=True, slots=True)
class Transitions:
    """One step of several environments, with the fields of `Transition` along a leading axis.

    Observations and actions are batched as Gymnasium's `batch_space` has them. `next_obs` is the true final
    observation where an episode ended. The arrays are valid until the next step, so copy what you keep.
    """

    obs: Any
    mask: np.ndarray | None = None
    action: Any
    action_index: np.ndarray
    reward: np.ndarray
    next_obs: Any
    next_mask: np.ndarray | None = None
    terminated: np.ndarray
    truncated: np.ndarray
    env_index: np.ndarray
    """These say whose the rows are, in rising order. An environment that only resets in this step has no row."""
    costs: np.ndarray | None = None
    info: list[dict[str, Any]] | None = None

    def __len__(self) -> int:
        return len(self.reward)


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
