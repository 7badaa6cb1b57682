"""This module tells images from other arrays, and finds their channels."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from gymnasium import Space, spaces

MIN_SIDE = 10  # anything smaller is treated as a vector, which suits a few grid cells better


@dataclass(frozen=True)
class ImageLayout:
    """An image layout is the order of an image's axes. `S` is a stack of frames that each have channels."""

    axes: Literal["HW", "CHW", "HWC", "SHWC", "SCHW"]
    shape: tuple[int, ...]
    dtype: Any
    scale: float

    @property
    def stacked(self) -> bool:
        """This says whether the first axis may hold frames that consecutive observations share."""
        return self.axes[0] in "SC"

    @property
    def channels_first(self) -> tuple[int, int, int]:
        size = dict(zip(self.axes, self.shape))
        return size.get("S", 1) * size.get("C", 1), size["H"], size["W"]

    def to_channels_first(self, image: Any) -> np.ndarray:
        # A symbolic array has `astype` too, and cannot pass through `np.asarray`.
        image = (image if hasattr(image, "astype") else np.asarray(image)).astype(self.dtype, copy=False)
        return (np.moveaxis(image, -1, -3) if self.axes.endswith("C") else image).reshape(self.channels_first)


def image_layout(space: Space[Any]) -> ImageLayout | None:
    if not isinstance(space, spaces.Box):
        return None
    shape = space.shape
    axes: Literal["HW", "CHW", "HWC", "SHWC", "SCHW"]
    if len(shape) == 2 and space.dtype == np.uint8:
        axes = "HW"
    elif len(shape) == 3:
        axes = "CHW" if shape[0] < shape[2] else "HWC"
    elif len(shape) == 4:
        axes = "SCHW" if shape[1] < shape[3] else "SHWC"
    else:
        return None
    if min(shape[axes.index("H")], shape[axes.index("W")]) < MIN_SIDE:
        return None
    top = max(abs(float(space.low.min())), abs(float(space.high.max())))
    return ImageLayout(axes, shape, space.dtype, 1 / top if 0 < top < 2**16 else 1.0)
