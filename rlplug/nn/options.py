"""The options that describe a network, and what they come to on a task."""

from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from rlplug.config.options import Count, Options
from rlplug.contracts.task import Task
from rlplug.errors import RlplugError, normal_name
from rlplug.spaces.boards import MAX_SIDE, MIN_SIDE, Board, is_surely_a_board

BUILT_IN_NETWORKS = ("auto", "mlp", "board", "small-cnn", "large-cnn")
MAX_WEIGHTS = 200_000_000


class NetworkOptions(Options):
    """The shape of a network, and where it runs. A deep agent's `Config` includes these."""

    when_not_stored: ClassVar[dict[str, Any]] = {"boards": False}

    network: str = Field(
        "auto", description="auto, mlp, board, small-cnn, large-cnn, or a registered network's name."
    )
    boards: bool = Field(True, description="auto gives small grids the board network.")
    net_arch: list[Annotated[Count, Field(ge=1, le=2**16)]] | None = Field(
        None,
        max_length=64,
        description="Hidden layers: [128, 128], for boards [128], and for pictures [256] or [512].",
    )
    activation: Literal["relu", "tanh"] = Field("relu", description="What follows each hidden layer.")
    layer_norm: bool | None = Field(
        None,
        description="Scale each hidden layer's activations to a mean square of 1. By default, but for boards.",
    )
    normalize: bool = Field(True, description="Standardise numeric observations by their running statistics.")
    device: str = Field(
        "auto",
        pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$",
        description="auto takes a GPU only for a large network.",
    )
    precision: Literal["auto", "float32"] = Field(
        "auto", description="auto runs convolutions in bfloat16 on a processor that has it."
    )
    threads: Count | None = Field(
        None, ge=1, description="CPU threads. By default one, unless more would pay."
    )


def network_kind(task: Task, options: NetworkOptions) -> str:
    """The network's name, with `auto` decided."""
    kind = normal_name(options.network)
    if kind != "auto":
        return kind
    if options.boards and boards_of(task, options) and _images_are_boards(task):
        return "board"
    sides = [min(layout.channels_first[1:]) for _, layout in task.observations.images]
    return "mlp" if not sides else "large-cnn" if max(sides) >= 64 else "small-cnn"


def boards_of(task: Task, options: NetworkOptions) -> list[Board]:
    """What the board network convolves. Asked for by name, it takes doubtful grids too."""
    named = normal_name(options.network) == "board"
    return [board for board in task.observations.boards if named or is_surely_a_board(board)]


def _images_are_boards(task: Task) -> bool:
    coder = task.observations
    return sum(board.source == "images" for board in coder.boards) == len(coder.images)


def hidden_layers(task: Task, options: NetworkOptions) -> list[int]:
    if options.net_arch is not None:
        return options.net_arch
    return {"board": [128], "small-cnn": [256], "large-cnn": [512]}.get(
        network_kind(task, options), [128, 128]
    )


def count_weights(sizes: list[int]) -> int:
    return sum(inputs * outputs for inputs, outputs in pairwise(sizes))


def why_network_does_not_fit(task: Task, options: NetworkOptions, n_outputs: int) -> str | None:
    kind, coder = network_kind(task, options), task.observations
    if reason := coder.why_not_encodable():
        return reason
    if kind not in BUILT_IN_NETWORKS:
        try:
            task.lookup("network", options.network)
        except RlplugError as error:
            return f"{error} The built-in networks are {', '.join(BUILT_IN_NETWORKS)}"
        return None
    if kind == "board" and not (coder.boards and _images_are_boards(task)):
        return (
            f"the network board needs a grid of {MIN_SIDE} to {MAX_SIDE} cells a side, with bounds if it holds "
            f"floats, and no larger image. The observations are {task.observation_space}"
        )
    if kind.endswith("cnn") and not coder.images:
        return f"the network {kind} needs an image, and the observations are {task.observation_space}"
    inputs = coder.n_features if kind == "mlp" else coder.n_numbers + coder.n_categories
    if kind == "board":
        inputs += sum(board.n_features for board in boards_of(task, options))
    weights = count_weights([inputs, *hidden_layers(task, options), n_outputs])
    if weights > MAX_WEIGHTS:
        return f"its network would have {weights:,} weights (the limit is {MAX_WEIGHTS:,})"
    return None
