"""One step of experience."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(kw_only=True, slots=True)
class Transition:
    """`action` is in the environment's own space, and `action_index` counts from zero.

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
