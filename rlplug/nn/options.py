"""This module has the options that describe a network, and resolves them for a task."""

from dataclasses import replace
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from rlplug.config.options import Count, Options
from rlplug.contracts.task import Task
from rlplug.errors import RlplugError, normal_name
from rlplug.spaces.boards import MAX_SIDE, MIN_SIDE, Board, is_surely_a_board
from rlplug.spaces.sets import Table, is_set

BUILT_IN_NETWORKS = ("auto", "mlp", "board", "set", "small-cnn", "large-cnn")
MAX_WEIGHTS = 200_000_000


class NetworkOptions(Options):
    """These options give a network's shape, and where it runs. A deep agent's `Config` includes them."""

    null_is_default: ClassVar[tuple[str, ...]] = ("net_arch", "layer_norm", "grids", "row_arch")
    """For these options, null is the same as leaving them out."""

    network: str = Field(
        "auto", description="auto, mlp, board, set, small-cnn, large-cnn, or a registered network's name."
    )
    boards: bool = Field(True, description="auto gives small grids the board network.")
    grids: list[str] | None = Field(
        None,
        max_length=64,
        description="The parts of the observation that the board network convolves, such as obs['image']. "
        "By default those that hold categories.",
    )
    set_key: str | None = Field(
        None, description="The key of the table that the network set takes, if a Dict has several."
    )
    padding: Annotated[float, Field(allow_inf_nan=False)] | str | None = Field(
        None,
        description="Which rows of that table are padding: those filled with this number, or those whose flag "
        "under this key is 0. By default none.",
    )
    row_arch: list[Annotated[Count, Field(ge=1, le=2**12)]] | None = Field(
        None, min_length=1, max_length=64, description="The layers that a set's rows share: [32, 32]."
    )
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

    @property
    def declared_table(self) -> Table | None:
        """This says how to read a table as a set, if these options ask for that."""
        return Table(self.set_key, self.padding) if normal_name(self.network) == "set" else None

    @model_validator(mode="before")
    @classmethod
    def _without_placeholders(cls, given: Any) -> Any:
        """A value that only asks for the default is left out, so that the task's default takes its place."""
        if not isinstance(given, dict):
            return given
        kept = {
            name: value
            for name, value in given.items()
            if value is not None or name not in cls.null_is_default
        }
        if kept.get("network") == cls.model_fields["network"].default == "auto":
            del kept["network"]
        return kept


def with_declared_table(task: Task, options: NetworkOptions) -> Task:
    """Return the task, or a copy that knows of the options' table. An agent's task knows already."""
    table = options.declared_table
    return replace(task, table=table) if table and not task.observations.set else task


def network_defaults(task: Task, options: NetworkOptions) -> dict[str, Any]:
    """Return the values of the options that depend on the task."""
    kind = network_kind(task, options)
    return {
        "network": kind if kind in BUILT_IN_NETWORKS else options.network,
        "grids": [board.leaf.name("obs") for board in boards_of(task, options)] or None,
        "row_arch": options.row_arch or ([32, 32] if kind == "set" else None),
        "net_arch": hidden_layers(task, options),
        # It magnifies the noise of each step, which hides the small gaps between values in a grid world.
        "layer_norm": kind != "board" if options.layer_norm is None else options.layer_norm,
    }


def network_kind(task: Task, options: NetworkOptions) -> str:
    """Return the network's name, with `auto` resolved."""
    kind = normal_name(options.network)
    if kind != "auto":
        return kind
    if task.observations.set:
        return "set"
    if options.boards and any(map(is_surely_a_board, task.observations.boards)) and _images_are_boards(task):
        return "board"
    sides = [min(layout.channels_first[1:]) for _, layout in task.observations.images]
    return "mlp" if not sides else "large-cnn" if max(sides) >= 64 else "small-cnn"


def boards_of(task: Task, options: NetworkOptions) -> list[Board]:
    """Return the grids that the network convolves."""
    if network_kind(task, options) != "board":
        return []
    grids = task.observations.boards
    if options.grids is not None:
        return [board for board in grids if board.leaf.name("obs") in options.grids]
    return [board for board in grids if is_surely_a_board(board)] or [*grids]


def _why_not_these_grids(task: Task, named: list[str]) -> str | None:
    grids = {board.leaf.name("obs"): board for board in task.observations.boards}
    images = {name for name, board in grids.items() if board.source == "images"}
    if named and images <= {*named} <= grids.keys():
        return None
    needed = f", with {', '.join(sorted(images))} among them" if images else ""
    return f"grids is {named}, and should name one or more of {', '.join(grids)}{needed}"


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


def _why_not_this_set(task: Task, options: NetworkOptions) -> str | None:
    coder = task.observations
    table = coder.set.leaf if coder.set and not is_set(coder.set.leaf.space) else None
    if not table and (options.set_key is not None or options.padding is not None):
        return "set_key and padding are for a Box of shape (rows, features), under network: set"
    if coder.set and coder.images:
        return f"{coder.images[0][0].name('obs')} is an image, and a set network takes none"
    if table and task.memory and task.memory.n_rows:
        return "memory keeps the rows in their order, so it cannot go with a set"
    if table and task.picked_rows and table.space.shape[0] != task.n_actions:
        return (
            f"each action picks a row, but there are {task.n_actions} actions and {table.name('obs')} has "
            f"{table.space.shape[0]} rows. If the actions are something else, set picks_row: false"
        )
    return None


def why_network_does_not_fit(task: Task, options: NetworkOptions, n_outputs: int) -> str | None:
    kind = network_kind(task, options)
    try:
        task = with_declared_table(task, options)
        coder = task.observations
    except RlplugError as error:
        return str(error).rstrip(".").replace("The", "the", 1)
    takes_sets = kind == "set" or kind not in BUILT_IN_NETWORKS
    if reason := coder.why_not_encodable(takes_sets=takes_sets) or _why_not_this_set(task, options):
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
    if (
        kind == "board"
        and options.grids is not None
        and (reason := _why_not_these_grids(task, options.grids))
    ):
        return reason
    if kind.endswith("cnn") and not coder.images:
        return f"the network {kind} needs an image, and the observations are {task.observation_space}"
    inputs = coder.n_features if kind == "mlp" else coder.n_numbers + coder.n_categories
    inputs += sum(board.n_features for board in boards_of(task, options))
    weights = count_weights([inputs, *hidden_layers(task, options), 1 if task.picked_rows else n_outputs])
    if coder.set:
        weights += count_weights([inputs + coder.set.row_size, *(options.row_arch or ())])
    if weights > MAX_WEIGHTS:
        return f"its network would have {weights:,} weights (the limit is {MAX_WEIGHTS:,})"
    return None
