"""These torch modules each take a batch's numbers, codes, extra inputs, and images as (rows, channels, h, w)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlplug.contracts.task import Task
from rlplug.errors import RlplugError
from rlplug.nn.by_torch.devices import seeded
from rlplug.nn.options import NetworkOptions, boards_of, network_kind
from rlplug.nn.weights import NORM_FLOOR, initial_filters, initial_layers, other_columns
from rlplug.spaces.boards import Board

# Each convolution's channels, kernel and stride.
CONVOLUTIONS = {
    "small-cnn": [(16, 8, 4), (32, 4, 2)],
    "large-cnn": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
    "mlp": [],
    "board": [],
}
_SMALLEST_STRIDED = 36  # the side below which those kernels and strides would leave nothing


def build_module(
    task: Task,
    options: NetworkOptions,
    sizes: list[int],
    n_extra: int,
    output_scale: float,
    rng: np.random.Generator,
) -> "BuiltInModule | UserModule":
    """Build the module, with initial weights from `rng`. `sizes` are the units of each layer after the convolutions."""
    with seeded(int(rng.spawn(1)[0].integers(2**31)), torch.device("cpu")):
        if network_kind(task, options) in CONVOLUTIONS:
            return BuiltInModule(task, options, sizes, n_extra, output_scale, rng)
        return UserModule(task, options.network, sizes[-1], n_extra)


def _convolutions(kind: str, shape: tuple[int, int, int]) -> nn.Sequential:
    channels, side = shape[0], min(shape[1:])
    layers: list[nn.Module] = []
    for index, (outputs, kernel, stride) in enumerate(CONVOLUTIONS[kind]):
        if side < _SMALLEST_STRIDED:
            kernel, stride = 3, 2 if index == 0 and side >= 20 else 1
        layers += [nn.Conv2d(channels, outputs, kernel, stride), nn.ReLU(inplace=True)]
        channels = outputs
    return nn.Sequential(*layers)


def board_features(board: Board, cells: Tensor, filters: Tensor, bias: Tensor) -> Tensor:
    """Return (rows, features) from `cells` (rows, size), in the order of rows, columns and filters."""
    grid = cells.reshape(-1, *board.leaf.space.shape).permute(0, *(axis + 1 for axis in board.axes))
    values = grid.reshape(-1, *board.shape)
    doublings = torch.log2(values.abs().clamp(min=board.exact) / board.exact)
    level = values.clamp(-board.exact, board.exact) + values.sign() * doublings
    within = level.clamp(board.lowest, board.highest)
    planes = [(1 - (within - whole).abs()).relu() for whole in board.levels]
    planes[-1] = planes[-1] + (level - within)
    stacked = torch.stack(planes, dim=-1).flatten(-2).permute(0, 3, 1, 2)
    sums = torch.conv2d(stacked, filters.permute(3, 0, 1, 2), bias, padding=1)
    rows, columns = (slice(centres.start, centres.stop, centres.step) for centres in board.centres)
    return sums[:, :, rows, columns].relu().permute(0, 2, 3, 1).flatten(1)


class BuiltInModule(nn.Module):
    """This has convolutions for each image, then an MLP over the numbers, those features, the extras and the one-hots.

    The board network gets each board's cells, as (rows, size), in place of the images.
    """

    def __init__(
        self,
        task: Task,
        options: NetworkOptions,
        sizes: list[int],
        n_extra: int,
        output_scale: float,
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        coder, kind = task.observations, network_kind(task, options)
        self.boards = boards_of(task, options)
        shapes = [] if self.boards else [layout.channels_first for _, layout in coder.images]
        self.towers = nn.ModuleList(_convolutions(kind, shape) for shape in shapes)
        with torch.no_grad():
            features = sum(tower(torch.zeros(1, *shape)).numel() for tower, shape in zip(self.towers, shapes))
        self.towers.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.depth, self.layer_norm, self.tanh = len(sizes), options.layer_norm, options.activation == "tanh"
        others = other_columns(self.boards, coder.n_numbers)
        self.register_buffer("others", torch.from_numpy(others), persistent=False)
        n_inputs = len(others) + features + sum(board.n_features for board in self.boards) + n_extra
        layers = initial_layers([n_inputs, *sizes], coder.n_categories, coder.n_codes, output_scale, rng)
        for name, layer in (layers | initial_filters(self.boards, rng)).items():
            self.register_parameter(name, nn.Parameter(torch.from_numpy(layer)))

    def forward(self, numbers: Tensor, codes: Tensor, extra: Tensor, images: list[Tensor]) -> Tensor:
        # Features are flattened channels-last, which is how they lie in memory.
        parts = [tower(image).permute(0, 2, 3, 1).flatten(1) for tower, image in zip(self.towers, images)]
        for index, board in enumerate(self.boards):
            weights = self.get_parameter(f"filters{index}"), self.get_parameter(f"filter_bias{index}")
            parts.append(board_features(board, images[index], *weights))
        if self.boards:
            numbers = numbers.index_select(1, self.get_buffer("others"))
        parts = [part for part in (numbers, *parts, extra) if part.numel()] or [numbers]
        x = parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
        for index in range(self.depth):
            weight, bias = getattr(self, f"weight{index}"), getattr(self, f"bias{index}")
            last = index == self.depth - 1
            # Gaps between outputs, such as Q-values, are finer than bfloat16, so the last layer is float32.
            with torch.autocast("cpu", enabled=torch.is_autocast_enabled("cpu") and not last):
                x = torch.addmm(bias, x.float() if last else x, weight)
            if index == 0 and codes.numel():
                x = x + nn.functional.embedding_bag(
                    codes, self.get_parameter("table"), mode="sum", sparse=True
                )
            if not last:
                x = x.tanh() if self.tanh else x.relu()
                if self.layer_norm:
                    x = nn.functional.rms_norm(x, x.shape[1:], eps=NORM_FLOOR)
        return x


class UserModule(nn.Module):
    """This wraps a registered network. It gets the image if that is all, or else `task.features` and the extras."""

    def __init__(self, task: Task, name: str, n_outputs: int, n_extra: int) -> None:
        super().__init__()
        coder = task.observations
        self._one_image = len(coder.leaves) == len(coder.images) == 1 and not n_extra
        self._categories = coder.n_categories
        shape = coder.images[0][1].channels_first if self._one_image else (coder.n_features + n_extra,)
        self.user: Any = task.lookup("network", name)(shape, n_outputs)
        with torch.no_grad():
            given = tuple(self.user.eval()(torch.zeros(2, *shape)).shape)
        if given != (2, n_outputs):
            raise RlplugError(
                f"The network {name} gives shape {given} for 2 observations, not {(2, n_outputs)}."
            )

    def forward(self, numbers: Tensor, codes: Tensor, extra: Tensor, images: list[Tensor]) -> Tensor:
        outputs = self.user(self._inputs(numbers, codes, extra, images))
        # Kernels check neither strides nor dtype, and they write into outputs, which may be a view of a weight.
        return outputs.to(torch.float32, memory_format=torch.contiguous_format, copy=True)

    def _inputs(self, numbers: Tensor, codes: Tensor, extra: Tensor, images: list[Tensor]) -> Tensor:
        if self._one_image:
            return images[0].contiguous()
        ones = numbers.new_zeros(len(numbers), self._categories)
        if codes.numel():
            ones.scatter_(1, codes.long(), 1.0)
        parts = [numbers, ones, *(image.flatten(1) for image in images), extra]
        return torch.cat([part for part in parts if part.numel()], dim=1)
