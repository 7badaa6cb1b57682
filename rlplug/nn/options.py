"""The options that describe a network, and what they come to on a task."""

from itertools import pairwise
from typing import Annotated, Literal

from pydantic import Field

from rlplug.config.options import Count, Options
from rlplug.contracts.task import Task
from rlplug.errors import RlplugError, normal_name

BUILT_IN_NETWORKS = ("auto", "mlp", "small-cnn", "large-cnn")
MAX_WEIGHTS = 200_000_000


class NetworkOptions(Options):
    """The shape of a network, and where it runs. A deep agent's `Config` includes these."""

    network: str = Field(
        "auto", description="auto, mlp, small-cnn, large-cnn, or a registered network's name."
    )
    net_arch: list[Annotated[Count, Field(ge=1, le=2**16)]] | None = Field(
        None, max_length=64, description="Hidden layers: [128, 128], or after convolutions [256] or [512]."
    )
    activation: Literal["relu", "tanh"] = Field("relu", description="What follows each hidden layer.")
    layer_norm: bool = Field(True, description="Scale each hidden layer's activations to a mean square of 1.")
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
    sides = [min(layout.channels_first[1:]) for _, layout in task.observations.images]
    return "mlp" if not sides else "large-cnn" if max(sides) >= 64 else "small-cnn"


def hidden_layers(task: Task, options: NetworkOptions) -> list[int]:
    if options.net_arch is not None:
        return options.net_arch
    return {"small-cnn": [256], "large-cnn": [512]}.get(network_kind(task, options), [128, 128])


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
    if kind != "mlp" and not coder.images:
        return f"the network {kind} needs an image, and the observations are {task.observation_space}"
    inputs = coder.n_features if kind == "mlp" else coder.n_numbers + coder.n_categories
    weights = count_weights([inputs, *hidden_layers(task, options), n_outputs])
    if weights > MAX_WEIGHTS:
        return f"its network would have {weights:,} weights (the limit is {MAX_WEIGHTS:,})"
    return None
