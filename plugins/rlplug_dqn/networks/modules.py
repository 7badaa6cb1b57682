"""The torch modules. Each takes a batch's numbers, its codes, and its images as (batch, channels, h, w)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlplug import RlplugError, Task
from rlplug_dqn.networks.layers import NORM_FLOOR, initial_layers

# Each convolution's channels, kernel and stride.
CONVOLUTIONS = {
    "small-cnn": [(16, 8, 4), (32, 4, 2)],
    "large-cnn": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
    "mlp": [],
}
_SMALLEST_STRIDED = 36  # the side below which those kernels and strides would leave nothing


def _convolutions(kind: str, shape: tuple[int, int, int]) -> nn.Sequential:
    channels, side = shape[0], min(shape[1:])
    layers: list[nn.Module] = []
    for index, (outputs, kernel, stride) in enumerate(CONVOLUTIONS[kind]):
        if side < _SMALLEST_STRIDED:
            kernel, stride = 3, 2 if index == 0 and side >= 20 else 1
        layers += [nn.Conv2d(channels, outputs, kernel, stride), nn.ReLU(inplace=True)]
        channels = outputs
    return nn.Sequential(*layers)


class QModule(nn.Module):
    """Convolutions for each image, then an MLP over their features, the numbers and the one-hots."""

    def __init__(
        self, task: Task, kind: str, sizes: list[int], layer_norm: bool, rng: np.random.Generator
    ) -> None:
        super().__init__()
        coder = task.observations
        shapes = [layout.channels_first for _, layout in coder.images]
        self.towers = nn.ModuleList(_convolutions(kind, shape) for shape in shapes)
        with torch.no_grad():
            features = sum(tower(torch.zeros(1, *shape)).numel() for tower, shape in zip(self.towers, shapes))
        self.depth, self.layer_norm = len(sizes), layer_norm
        layers = initial_layers([coder.n_numbers + features, *sizes], coder.n_categories, coder.n_codes, rng)
        for name, layer in layers.items():
            self.register_parameter(name, nn.Parameter(torch.from_numpy(layer)))

    def forward(self, numbers: Tensor, codes: Tensor, images: list[Tensor]) -> Tensor:
        # Features are flattened channels-last, which is how they lie in memory.
        parts = [tower(image).permute(0, 2, 3, 1).flatten(1) for tower, image in zip(self.towers, images)]
        x = parts[0] if len(parts) == 1 and not numbers.numel() else torch.cat([numbers, *parts], dim=1)
        for index in range(self.depth):
            weight, bias = getattr(self, f"weight{index}"), getattr(self, f"bias{index}")
            last = index == self.depth - 1
            # Gaps between Q-values are finer than bfloat16, so the last layer always works in float32.
            with torch.autocast("cpu", enabled=torch.is_autocast_enabled("cpu") and not last):
                x = torch.addmm(bias, x.float() if last else x, weight)
            if index == 0 and codes.numel():
                x = x + nn.functional.embedding_bag(
                    codes, self.get_parameter("table"), mode="sum", sparse=True
                )
            if not last:
                x = (
                    nn.functional.rms_norm(x.relu(), x.shape[1:], eps=NORM_FLOOR)
                    if self.layer_norm
                    else x.relu()
                )
        return x


class UserModule(nn.Module):
    """A registered network. It gets the image if that is the whole observation, else `task.features`."""

    def __init__(self, task: Task, name: str, n_outputs: int) -> None:
        super().__init__()
        coder = task.observations
        self._one_image = len(coder.leaves) == len(coder.images) == 1
        self._categories = coder.n_categories
        shape = coder.images[0][1].channels_first if self._one_image else (coder.n_features,)
        self.user: Any = task.lookup("network", name)(shape, n_outputs)
        with torch.no_grad():
            given = tuple(self.user.eval()(torch.zeros(2, *shape)).shape)
        if given != (2, n_outputs):
            raise RlplugError(
                f"The network {name} gives shape {given} for 2 observations, not {(2, n_outputs)}."
            )

    def forward(self, numbers: Tensor, codes: Tensor, images: list[Tensor]) -> Tensor:
        if self._one_image:
            return self.user(images[0].contiguous())
        ones = numbers.new_zeros(len(codes), self._categories).scatter_(1, codes.long(), 1.0)
        return self.user(torch.cat([numbers, ones, *(image.flatten(1) for image in images)], dim=1))
