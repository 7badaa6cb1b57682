"""This module checks that an agent that was trained on one pair of spaces can run on another."""

from typing import Any

from gymnasium import Space, spaces

from rlplug.errors import RlplugError
from rlplug.spaces.images import image_layout
from rlplug.spaces.leaves import leaves, ranges
from rlplug.spaces.sets import is_set


def _what_must_match(space: Space[Any]) -> list[Any]:
    """Describe a space without its Boxes' bounds and the place of its images' channels, which may differ."""
    parts: list[Any] = []
    for leaf in leaves(space):
        if is_set(leaf.space):
            parts.append((leaf.path, ("rows", *leaf.space.feature_space.shape), None))
            continue
        layout = image_layout(leaf.space)
        values = None if isinstance(leaf.space, spaces.Box) else ranges(leaf.space)
        parts.append((leaf.path, layout.channels_first if layout else leaf.space.shape or (), values))
    return parts


def _mismatch(role: str, trained: Any, env: Any, name: str) -> RlplugError:
    return RlplugError(
        f"The agent's {role} is {getattr(trained, role)}, but that of {name} is {getattr(env, role)}."
    )


def check_spaces(trained: Any, env: Any, name: str) -> None:
    for role in ("observation_space", "action_space"):
        if _what_must_match(getattr(trained, role)) != _what_must_match(getattr(env, role)):
            raise _mismatch(role, trained, env, name)


def check_playable(task: Any, env: Any, name: str) -> None:
    """Check that a task's agent can act in `env`. A set may have more rows there, and actions to pick them."""
    trained, rows = task.env_spaces, task.env_set
    if rows is None:
        check_spaces(trained, env, name)
        return
    then, now = (_what_must_match(rows.of_any_length(each.observation_space)) for each in (trained, env))
    if then != now:
        raise _mismatch("observation_space", trained, env, name)
    if task.picked_rows and isinstance(env.action_space, spaces.Discrete):
        fits = trained.action_space.start == env.action_space.start
    else:
        fits = _what_must_match(trained.action_space) == _what_must_match(env.action_space)
    if not fits:
        raise _mismatch("action_space", trained, env, name)
