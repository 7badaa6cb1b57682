"""What the SB3 agents need to open the runs of earlier formats."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from rlplug import Task
from rlplug_sb3.actions import ActionAdapter, ActionKind, DiscreteActions, action_adapter
from rlplug_sb3.observations import (
    Flattened,
    Images,
    ObservationAdapter,
    PolicyInputs,
    Unchanged,
    fits_cnn,
    is_supported,
    observation_adapter,
    subspaces,
)


def migrate_state(state: dict[str, Any], format: int) -> dict[str, Any]:
    """Upgrade a state of format 1, which had the first adapters and each replay array as one block."""
    if format > 1:
        return state
    state = state | {"edition": 1}
    if "resume" in state:
        state["resume"] = state["resume"] | {"arrays": _as_blocks(state["resume"]["arrays"])}
    return state


def _as_blocks(arrays: Any) -> Any:
    return {key: _as_blocks(item) for key, item in arrays.items()} if isinstance(arrays, dict) else [arrays]


class _UnscaledActions(ActionAdapter):
    """SB3 sees a Box with the environment's own bounds."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.space = spaces.flatten_space(task.action_space)

    def encode(self, action: Any) -> Any:
        return spaces.flatten(self._coder.space, action)

    def decode(self, sb3_action: Any) -> Any:
        return spaces.unflatten(self._coder.space, sb3_action)


def _first_action_adapter(
    task: Task, kind: ActionKind, *, uses_masks: bool, multi_binary: bool
) -> ActionAdapter:
    if task.actions.count is None:
        return _UnscaledActions(task)
    if uses_masks and task.masked:
        return DiscreteActions(task)
    return action_adapter(task, kind, uses_masks=uses_masks, multi_binary=multi_binary)


def _first_observation_adapter(task: Task, inputs: PolicyInputs) -> ObservationAdapter:
    coder, space = task.observations, task.observation_space
    if coder.images and all(fits_cnn(layout) and layout.dtype == np.uint8 for _, layout in coder.images):
        return Images(coder, rescale=False, float_pixels=False)
    plain = all(is_supported(part, inputs) and not is_image_space(part) for part in subspaces(space))
    return Unchanged(space) if plain and not coder.images else Flattened(coder)


ADAPTERS = {
    1: (_first_observation_adapter, _first_action_adapter),
    2: (observation_adapter, action_adapter),
}
"""The adapters by version. Weights fit only those that they were trained with, so a run keeps its version for good."""
