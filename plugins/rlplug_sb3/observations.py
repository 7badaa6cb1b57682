"""Adapts any observation space to one that SB3 supports. A space that it supports well is left as it is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from torch import nn

from rlplug import Task

_SMALLEST_IMAGE = 36  # what SB3's convolutions need


@dataclass(frozen=True)
class PolicyInputs:
    """The observations that the algorithm's policy can take, given its options."""

    multi_discrete: bool
    """Whether it takes MultiDiscrete parts."""
    dicts: bool
    """Whether its policy takes a Dict."""
    flat: bool
    """Whether it was told to use an MLP, which takes no Dict of images and numbers."""
    own_extractor: bool
    raw_pixels: bool
    """Whether `normalize_images` is off, so that pixels are not to be scaled."""
    float_pixels: bool = False
    """Whether images reach SB3 as floats that are scaled already."""


class ObservationAdapter(ABC):
    """An adapter from the environment's observations to those of the `space` that SB3 sees."""

    space: Any
    uses_cnn = False
    float_pixels = False

    @abstractmethod
    def encode(self, obs: Any) -> Any: ...

    def keeps_key(self, key: str) -> bool:
        """Return whether SB3 finds this part of a Dict under its key, with the environment's own values."""
        return False

    @property
    def policy_family(self) -> str:
        return "MultiInput" if isinstance(self.space, spaces.Dict) else "Cnn" if self.uses_cnn else "Mlp"

    def single(self, obs: Any) -> Any:
        """Return one encoded observation as arrays of the dtypes of `space`."""
        encoded = self.encode(obs)
        if isinstance(self.space, spaces.Dict):
            return {key: np.array(encoded[key], part.dtype) for key, part in self.space.items()}
        return np.array(encoded, self.space.dtype)

    def batch(self, observations: list[Any]) -> Any:
        encoded = [self.encode(obs) for obs in observations]
        if isinstance(self.space, spaces.Dict):
            return {
                key: np.array([obs[key] for obs in encoded], part.dtype) for key, part in self.space.items()
            }
        return np.array(encoded, self.space.dtype)


class Unchanged(ObservationAdapter):
    """SB3 gets the observation as it is."""

    def __init__(self, space: Any) -> None:
        self.space, self.uses_cnn = _widened(space), is_image_space(space)

    def encode(self, obs: Any) -> Any:
        return obs

    def keeps_key(self, key: str) -> bool:
        return isinstance(self.space, spaces.Dict) and key in self.space.spaces


class Flattened(ObservationAdapter):
    """SB3 gets the observation as one vector."""

    def __init__(self, coder: Any) -> None:
        self._coder = coder
        self.space = spaces.Box(-np.inf, np.inf, (coder.n_features,))

    def encode(self, obs: Any) -> Any:
        return self._coder.features(obs)


class Images(ObservationAdapter):
    """SB3 gets each image with its channels first, and all other parts in one vector.

    SB3 divides bytes by 255, so `rescale` makes those of a smaller range fill that one.
    """

    uses_cnn = True

    def __init__(self, coder: Any, *, rescale: bool, float_pixels: bool) -> None:
        self._coder, self.float_pixels = coder, float_pixels
        self._n_others = coder.n_numbers + coder.n_categories
        self._factors: list[Any] = []
        parts: dict[str, Any] = {}
        for number, (_, layout) in enumerate(coder.images):
            if float_pixels:
                self._factors.append(np.float32(layout.scale if rescale else 1))
                parts[f"image{number}"] = spaces.Box(-np.inf, np.inf, layout.channels_first)
            else:
                self._factors.append(np.uint8(255 // round(1 / layout.scale) if rescale else 1))
                parts[f"image{number}"] = spaces.Box(0, 255, layout.channels_first, np.uint8)
        if self._n_others:
            parts["others"] = spaces.Box(-np.inf, np.inf, (self._n_others,))
        self.space = spaces.Dict(parts) if len(parts) > 1 else parts["image0"]

    def encode(self, obs: Any) -> Any:
        parts = {}
        for number, ((leaf, layout), factor) in enumerate(zip(self._coder.images, self._factors)):
            image = layout.to_channels_first(leaf.of(obs))
            if factor != 1:  # bytes past their declared bound must not wrap round
                image = (image if self.float_pixels else np.minimum(image, 255 // factor)) * factor
            parts[f"image{number}"] = image
        if self._n_others:
            parts["others"] = self._coder.features(obs, pixels=False)
        return parts if len(parts) > 1 else parts["image0"]


class _PerKey(ObservationAdapter):
    """SB3 gets a Dict whose subspaces are adapted one by one, and keep their order."""

    def __init__(self, parts: dict[str, ObservationAdapter]) -> None:
        self._parts = parts
        self._names: dict[str, str] = {}
        for key in parts:
            # SB3 keeps a module under each key, so a key must be a name that torch allows for one.
            name = key.replace(".", "_")
            while (
                not name or hasattr(nn.ModuleDict(), name) or name in {*parts, *self._names.values()} - {key}
            ):
                name += "_"
            self._names[key] = name
        self.space = spaces.Dict([(self._names[key], part.space) for key, part in parts.items()])
        self.uses_cnn = any(part.uses_cnn for part in parts.values())
        self.float_pixels = any(part.float_pixels for part in parts.values())

    def encode(self, obs: Any) -> Any:
        return {self._names[key]: part.encode(obs[key]) for key, part in self._parts.items()}

    def keeps_key(self, key: str) -> bool:
        return isinstance(self._parts.get(key), Unchanged)


def observation_adapter(task: Task, inputs: PolicyInputs) -> ObservationAdapter:
    space = task.observation_space
    if inputs.own_extractor and all(is_supported(part, inputs) for part in subspaces(space)):
        return Unchanged(space)
    # SB3 has one switch for all images, so one that is not of bytes makes floats of them all.
    large = [layout for _, layout in task.observations.images if fits_cnn(layout)]
    inputs = replace(inputs, float_pixels=any(layout.dtype != np.uint8 for layout in large))
    if isinstance(space, spaces.Dict) and _is_flat(space) and inputs.dicts:
        coders = {key: Task(part, task.action_space).observations for key, part in space.items()}
        return _PerKey({key: _adapter(coder, inputs) for key, coder in coders.items()})
    return _adapter(task.observations, inputs)


def _adapter(coder: Any, inputs: PolicyInputs) -> ObservationAdapter:
    space = coder.space
    if coder.images and all(fits_cnn(layout) for _, layout in coder.images):
        if is_image_space(space) and np.argmin(space.shape) != 1 and not inputs.float_pixels:
            return Unchanged(space)  # SB3 finds its channels, and moves them itself
        images = Images(coder, rescale=not inputs.raw_pixels, float_pixels=inputs.float_pixels)
        if not (inputs.flat and isinstance(images.space, spaces.Dict)):
            return images
    small_image = coder.images or is_image_space(space)
    return Unchanged(space) if is_supported(space, inputs) and not small_image else Flattened(coder)


def fits_cnn(layout: Any) -> bool:
    return min(layout.channels_first[1:]) >= _SMALLEST_IMAGE


def _is_flat(space: spaces.Dict) -> bool:
    return all(
        isinstance(key, str) and not isinstance(part, spaces.Dict | spaces.Tuple)
        for key, part in space.items()
    )


def subspaces(space: Any) -> list[Any]:
    return list(space.values()) if isinstance(space, spaces.Dict) and _is_flat(space) else [space]


def is_supported(space: Any, inputs: PolicyInputs) -> bool:
    """Return whether SB3 takes this part as it is."""
    if isinstance(space, spaces.MultiDiscrete) and not inputs.multi_discrete:
        return False
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return len(space.shape or ()) <= 1 and not np.any(space.start)
    if isinstance(space, spaces.MultiBinary):
        return len(space.shape) == 1
    return isinstance(space, spaces.Box) and len(space.shape) > 0


def _widened(space: Any) -> Any:
    """Return the space with a dtype that holds the sum of its sizes, which SB3 adds up in that dtype."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _widened(part)) for key, part in space.items()])
    if isinstance(space, spaces.Discrete):
        return spaces.Discrete(int(space.n))
    if isinstance(space, spaces.MultiDiscrete) and sum(space.nvec.tolist()) > np.iinfo(space.nvec.dtype).max:
        return spaces.MultiDiscrete(space.nvec.tolist())
    return space
