"""Presents any task's spaces in a form that SB3 takes. What it takes already is left as it is."""

from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from rlplug import Task

Actions = Literal["any", "finite", "enumerated", "continuous"]

_SMALLEST_IMAGE = 36  # what SB3's convolutions need


def _is_native(space: Any, multi: bool) -> bool:
    if isinstance(space, spaces.MultiDiscrete) and not multi:
        return False
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return len(space.shape or ()) <= 1 and not np.any(space.start)
    if isinstance(space, spaces.MultiBinary):
        return len(space.shape) == 1
    return isinstance(space, spaces.Box) and len(space.shape) > 0 and not is_image_space(space)


class Observations:
    """Images go channels-first to a convolutional network, and whatever else SB3 refuses is flattened."""

    def __init__(self, task: Task, multi: bool) -> None:
        self._coder = coder = task.observations
        space = task.observation_space
        self._images = [
            (leaf, layout)
            for leaf, layout in coder.images
            if layout.dtype == np.uint8 and min(layout.channels_first[1:]) >= _SMALLEST_IMAGE
        ]
        if len(self._images) < len(coder.images):
            self._images = []
        flat = isinstance(space, spaces.Dict) and all(isinstance(key, str) for key in space.spaces)
        members = space.values() if isinstance(space, spaces.Dict) and flat else [space]
        self._native = not coder.images and all(_is_native(member, multi) for member in members)
        self._n_others = coder.n_numbers + coder.n_categories
        self.space: Any = space
        if self._images:
            parts: dict[str, Any] = {
                f"image{i}": spaces.Box(0, 255, layout.channels_first, np.uint8)
                for i, (_, layout) in enumerate(self._images)
            }
            if self._n_others:
                parts["others"] = spaces.Box(-np.inf, np.inf, (self._n_others,))
            self.space = spaces.Dict(parts) if len(parts) > 1 else parts["image0"]
        elif not self._native:
            self.space = spaces.Box(-np.inf, np.inf, (coder.n_features,))

    @property
    def policy_family(self) -> str:
        return "MultiInput" if isinstance(self.space, spaces.Dict) else "Cnn" if self._images else "Mlp"

    def encode(self, obs: Any) -> Any:
        if self._native:
            return obs
        if not self._images:
            return self._coder.features(obs)
        parts = {
            f"image{i}": layout.to_channels_first(leaf.of(obs))
            for i, (leaf, layout) in enumerate(self._images)
        }
        if self._n_others:
            parts["others"] = self._coder.features(obs, pixels=False)
        return parts if len(parts) > 1 else parts["image0"]

    def batch(self, observations: list[Any]) -> Any:
        encoded = [self.encode(obs) for obs in observations]
        if isinstance(self.space, spaces.Dict):
            return {
                key: np.array([obs[key] for obs in encoded], part.dtype) for key, part in self.space.items()
            }
        return np.array(encoded, self.space.dtype)


def why_actions_do_not_fit(task: Task, wanted: Actions) -> str | None:
    coder, space = task.actions, task.action_space
    if coder.count is not None:
        if wanted == "continuous":
            return f"it needs continuous actions, and these are {space}"
        return coder.why_not_enumerable() if wanted == "enumerated" else None
    if wanted in ("finite", "enumerated"):
        return coder.why_not_enumerable()
    boxes = [leaf.space for leaf in coder.leaves if isinstance(leaf.space, spaces.Box)]
    if len(boxes) < len(coder.leaves) or any(box.low.dtype.kind != "f" for box in boxes):
        return f"SB3 needs actions that are all finite or all continuous, and these are {space}"
    if not all(box.is_bounded() for box in boxes):
        return f"SB3 needs bounds on continuous actions, and these are {space}"
    return None


class ActionsFor:
    def __init__(self, task: Task, enumerated: bool, multi: bool) -> None:
        self._coder, self._outer = task.actions, task.action_space
        self._enumerated = enumerated or isinstance(self._outer, spaces.Discrete)
        self.space: Any
        if self._enumerated:
            self.space = spaces.Discrete(task.n_actions)
        elif isinstance(self._outer, spaces.MultiBinary) and multi:
            self.space = spaces.MultiBinary(len(self._coder.sizes))
        elif self._coder.count is not None:
            self.space = spaces.MultiDiscrete(self._coder.sizes)
        else:
            self.space = spaces.flatten_space(self._outer)

    def decode(self, action: Any) -> Any:
        if self._enumerated:
            return self._coder.action(int(action))
        if self._coder.count is not None:
            return self._coder.from_digits(action)
        return spaces.unflatten(self._outer, action)
