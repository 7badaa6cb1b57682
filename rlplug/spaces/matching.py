"""This module checks that an agent that was trained on one pair of spaces can run on another."""

from typing import Any

from gymnasium import Space, spaces

from rlplug.errors import RlplugError
from rlplug.spaces.images import image_layout
from rlplug.spaces.leaves import leaves, ranges


def _what_must_match(space: Space[Any]) -> list[Any]:
    """Describe a space without its Boxes' bounds and the place of its images' channels, which may differ."""
    parts = []
    for leaf in leaves(space):
        layout = image_layout(leaf.space)
        values = None if isinstance(leaf.space, spaces.Box) else ranges(leaf.space)
        parts.append((leaf.path, layout.channels_first if layout else leaf.space.shape or (), values))
    return parts


def check_spaces(trained: Any, env: Any, name: str) -> None:
    for role in ("observation_space", "action_space"):
        then, now = getattr(trained, role), getattr(env, role)
        if _what_must_match(then) != _what_must_match(now):
            raise RlplugError(f"The agent's {role} is {then}, but that of {name} is {now}.")
