"""What an agent is told about its problem."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import Space

from rlplug.errors import RlplugError
from rlplug.spaces.actions import ActionCoder
from rlplug.spaces.masks import FROM_OBS, as_mask
from rlplug.spaces.observations import Key, ObservationCoder

if TYPE_CHECKING:
    from rlplug.contracts.explorer import Explorer


def _no_registry(kind: str, name: str) -> Any:
    raise RlplugError(f"Cannot look up the {kind} {name!r}: build this agent with rlplug.make_agent.")


@dataclass(eq=False)
class Task:
    observation_space: Space[Any]
    action_space: Space[Any]
    gamma: float = 0.99
    steps: int = 0
    """The training budget."""
    seed: int = 0
    mask_source: str | None = None
    value_bound: float | None = None
    """A value that no state exceeds. It is known where the environment has an exact model."""
    explorer: "Explorer | None" = field(default=None, repr=False)
    lookup: Callable[[str, str], Any] = field(default=_no_registry, repr=False)
    """Gives what is registered under a kind and a name, such as a network."""

    @cached_property
    def observations(self) -> ObservationCoder:
        return ObservationCoder(self.observation_space)

    @cached_property
    def actions(self) -> ActionCoder:
        return ActionCoder(self.action_space)

    @property
    def n_actions(self) -> int:
        if self.actions.count is None:
            raise RlplugError(f"The actions cannot be counted: they are {self.action_space}.")
        return self.actions.count

    @property
    def masked(self) -> bool:
        return self.mask_source is not None

    @property
    def has_model(self) -> bool:
        return self.value_bound is not None

    def key(self, obs: Any) -> Key:
        """A hashable key for a table. Continuous numbers are put in bins."""
        return self.observations.key(obs)

    def features(self, obs: Any) -> np.ndarray:
        """A flat float32 vector, with the discrete parts one-hot."""
        return self.observations.features(obs)

    def mask_for(self, obs: Any, mask: Any) -> np.ndarray | None:
        """The mask to act under. An agent that was trained with masks never acts without one."""
        if mask is None:
            if self.mask_source is None:
                return None
            if not self.mask_source.startswith(FROM_OBS):
                where = 'info["action_mask"]' if self.mask_source == "info" else "env.action_masks()"
                raise RlplugError(f"This agent was trained with action masks. Call act(obs, {where}).")
            mask = obs[self.mask_source.removeprefix(FROM_OBS)]
        return as_mask(mask, self.actions, by_entry=False)
