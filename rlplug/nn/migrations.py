"""This module brings the options of networks in runs of earlier formats up to date."""

from typing import Any

from rlplug.contracts.task import Task
from rlplug.errors import normal_name
from rlplug.spaces.boards import Board


def options(stored: dict[str, Any], format: int, task: Task) -> dict[str, Any]:
    if format > 2:
        return stored
    stored = {"boards": False} | stored  # the earliest runs had no board network
    coder, kind = task.observations, normal_name(stored.get("network", "auto"))
    grids = coder.boards if kind == "board" else [*filter(_was_a_board, coder.boards)]
    has_large_image = sum(board.source == "images" for board in coder.boards) < len(coder.images)
    if kind == "board" or (kind == "auto" and stored["boards"] and grids and not has_large_image):
        return stored | {"network": "board", "grids": [board.leaf.name("obs") for board in grids]}
    return stored


def _was_a_board(board: Board) -> bool:
    """Say whether `auto` convolved it in format 2."""
    space = board.leaf.space
    if len(space.shape) > 2 or space.dtype.kind != "f":
        return True
    return space.shape[0] == space.shape[1] >= 6 and space.low.min() >= -1 and space.high.max() >= 2
