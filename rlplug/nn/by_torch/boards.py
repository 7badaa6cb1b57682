"""The board network's convolution in torch, with the planes written out."""

import torch
from torch import Tensor

from rlplug.spaces.boards import Board


def board_features(board: Board, cells: Tensor, filters: Tensor, bias: Tensor) -> Tensor:
    """(rows, features) from `cells` (rows, size), in the order of rows, columns and filters."""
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
