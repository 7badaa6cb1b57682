"""A graph's action mask: where it comes from, and how it gets the form that `act` is given."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rlplug.contracts.task import Task
from rlplug.spaces.actions import ActionCoder
from rlplug.spaces.masks import as_mask, mask_key
from rlplug.tracing.sets import TracedSet


def mask_sizes(task: Task) -> list[int]:
    """Return the lengths of a mask's parts, each of which allows something, if the mask is an input."""
    if not task.mask_source or mask_key(task.mask_source) is not None:
        return []
    return list(task.actions.sizes) if task.masked_by_entry else [task.n_actions]


def agents_mask(task: Task, obs: Any, flags: Any) -> Any:
    """Return the environment's mask, or the one in its observation, in the form that the agent gets."""
    if rows := task.picked_rows:
        return TracedSet(rows, obs).mask(rows.mask.of(obs) if rows.mask else flags)
    if task.mask_source and (key := mask_key(task.mask_source)) is not None:
        flags = _joined_flags(obs[key], task.action_space)
    if not task.masked_by_entry:
        return flags
    actions = task.actions
    usual = as_mask(
        np.ones(len(flags), np.bool_),
        actions,
        prefer_per_dimension=True,
        keep_per_dimension=task.keeps_entry_masks,
    )
    return flags if actions.is_by_entry(usual) else actions.action_flags(flags)


def _joined_flags(given: Any, action_space: Any) -> Any:
    """Flatten a mask that may be nested like the actions. A part that has none is all legal."""
    if isinstance(given, Mapping) and isinstance(action_space, spaces.Dict):
        keys = sorted(action_space.spaces, key=str)
        return np.concatenate([_joined_flags(given.get(key), action_space[key]) for key in keys])
    if isinstance(given, tuple):
        is_alike = isinstance(action_space, spaces.Tuple) and len(given) == len(action_space)
        parts = action_space.spaces if is_alike else [None] * len(given)
        return np.concatenate([*map(_joined_flags, given, parts)])
    if given is None:
        return np.ones(ActionCoder(action_space).offsets[-1], np.bool_)
    return given.astype(np.bool_).ravel()
