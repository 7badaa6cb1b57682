"""A graph's action mask: where it comes from, and how it gets the form that `act` is given."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rlplug.contracts.task import Task
from rlplug.spaces.actions import ActionCoder
from rlplug.spaces.masks import as_mask, mask_key


def observation_key(task: Task) -> str | None:
    """The key of the observation's part that is the mask, if one is."""
    return mask_key(task.mask_source) if task.mask_source else None


def takes_mask(task: Task) -> bool:
    """Whether the mask is an input of its own."""
    return task.masked and observation_key(task) is None


def mask_size(task: Task) -> int:
    """The length of a mask in the environment's own form."""
    return task.actions.offsets[-1] if task.masked_by_entry else task.n_actions


def joined_flags(given: Any, action_space: Any) -> Any:
    """The flags of a mask that may be nested like the actions. A part that has none is all legal."""
    if isinstance(given, Mapping) and isinstance(action_space, spaces.Dict):
        keys = sorted(action_space.spaces, key=str)
        return np.concatenate([joined_flags(given.get(key), action_space[key]) for key in keys])
    if isinstance(given, tuple):
        is_alike = isinstance(action_space, spaces.Tuple) and len(given) == len(action_space)
        parts = action_space.spaces if is_alike else [None] * len(given)
        return np.concatenate([*map(joined_flags, given, parts)])
    if given is None:
        return np.ones(ActionCoder(action_space).offsets[-1], np.bool_)
    return given.astype(np.bool_).ravel()


def as_agent_takes_it(task: Task, flags: Any) -> Any:
    """The environment's flags, listed for each action if the core lists them for this agent."""
    if not task.masked_by_entry:
        return flags
    actions = task.actions
    usual = as_mask(
        np.ones(len(flags), np.bool_), actions, prefer_entries=True, keep_entries=task.keeps_entry_masks
    )
    return flags if actions.is_by_entry(usual) else actions.action_flags(flags)


def random_flags(task: Task, rng: np.random.Generator) -> np.ndarray:
    """A mask in the environment's form that allows something."""
    flags = rng.random(mask_size(task)) < rng.uniform(0.1, 0.9)
    edges = task.actions.offsets if task.masked_by_entry else [0, len(flags)]
    flags[rng.integers(edges[:-1], edges[1:])] = True
    return flags
