"""This module converts between arrays and tensors: a checkpoint's weights, and images for convolutions."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from rlplug.kernels import njit
from rlplug.nn.weights import Weights, saved_like
from rlplug.spaces.images import ImageLayout


def as_arrays(tensors: Mapping[str, Tensor]) -> Weights:
    return {name: tensor.cpu().numpy().copy() for name, tensor in tensors.items()}


def fill(tensors: Mapping[str, Tensor], saved: Weights) -> None:
    for name, tensor in tensors.items():
        tensor.copy_(torch.tensor(saved_like(saved, name, tuple(tensor.shape))))


def scaled_pixels(images: Tensor, layout: ImageLayout, dtype: torch.dtype) -> Tensor:
    """Return the scaled batch as (batch, channels, height, width), with the channels innermost in memory."""
    if layout.axes == "HW":
        images = images[:, None]
    elif layout.axes.endswith("HWC"):
        images = images.movedim(-1, -3)
    images = images.flatten(1, -3)
    if images.is_cpu and not images.is_contiguous(memory_format=torch.channels_last):
        planes = images.contiguous().numpy()
        bits = planes.view(f"u{planes.itemsize}")  # numba has no float16
        images = torch.from_numpy(_interleaved(bits).view(planes.dtype)).permute(0, 3, 1, 2)
    return images.to(dtype, memory_format=torch.channels_last, copy=True).mul_(layout.scale)


@njit(cache=True)
def _interleaved(images: np.ndarray) -> np.ndarray:
    """Move (rows, channels, h, w) to (rows, h, w, channels), several times faster than torch for few channels."""
    rows, channels, height, width = images.shape
    planes = images.reshape(rows, channels, -1)
    moved = np.empty((rows, height * width, channels), images.dtype)
    for row in range(rows):
        for channel in range(channels):
            for pixel in range(height * width):
                moved[row, pixel, channel] = planes[row, channel, pixel]
    return moved.reshape(rows, height, width, channels)
