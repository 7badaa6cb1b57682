"""What the algorithm needs of a network, and the choice between the two ways to run one."""

from contextlib import AbstractContextManager
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from rlplug import Normalizer, RlplugError, Task
from rlplug_dqn.config import BUILT_IN_NETWORKS, DqnConfig
from rlplug_dqn.observations import Inputs

# Multiplications in one batch's forward pass, from which on a second thread, or a GPU, is worth its cost.
WORK_FOR_THREADS = 4_000_000
WORK_FOR_GPU = 30_000_000
MAX_WEIGHTS = 200_000_000


class Network(Protocol):
    """An online network and its target network, trained by Adam."""

    backend: str

    def values(self, inputs: Inputs, target: bool) -> np.ndarray:
        """One row of outputs for each observation. The next call with the same `target` may overwrite them."""

    def values_to_learn(self, inputs: Inputs) -> np.ndarray:
        """The online network's outputs, for a `step` to follow."""

    def step(self, gradient: np.ndarray, learning_rate: float) -> None:
        """Step against the gradient that the loss has by those outputs."""

    def move_target(self, tau: float) -> None: ...

    def threads(self) -> AbstractContextManager[Any]:
        """Within it, the thread count suits this network."""

    def state_dict(self) -> dict[str, Any]:
        """The same layout for either backend: `online` and `target`, and Adam's moments in `resume`."""

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


def network_kind(task: Task, config: DqnConfig) -> str:
    kind = config.network.lower().replace("_", "-")
    if kind != "auto":
        return kind
    sides = [min(layout.channels_first[1:]) for _, layout in task.observations.images]
    return "mlp" if not sides else "large-cnn" if max(sides) >= 64 else "small-cnn"


def hidden_layers(task: Task, config: DqnConfig) -> list[int]:
    if config.net_arch is not None:
        return config.net_arch
    return {"small-cnn": [256], "large-cnn": [512]}.get(network_kind(task, config), [128, 128])


def why_network_does_not_fit(task: Task, config: DqnConfig) -> str | None:
    kind, coder = network_kind(task, config), task.observations
    if kind not in BUILT_IN_NETWORKS:
        try:
            task.lookup("network", config.network)
        except RlplugError as error:
            return f"{error} The built-in networks are {', '.join(BUILT_IN_NETWORKS)}"
        return None
    if kind != "mlp" and not coder.images:
        return f"the network {kind} needs an image, and the observations are {task.observation_space}"
    inputs = coder.n_features if kind == "mlp" else coder.n_numbers + coder.n_categories
    weights = sum(a * b for a, b in pairwise([inputs, *hidden_layers(task, config), task.n_actions]))
    if weights > MAX_WEIGHTS:
        return f"its network would have {weights:,} weights (the limit is {MAX_WEIGHTS:,})"
    return None


def build_network(
    task: Task, config: DqnConfig, batch_size: int, normalizer: Normalizer, rng: np.random.Generator
) -> Network:
    coder, hidden = task.observations, hidden_layers(task, config)
    sizes = [coder.n_numbers, *hidden, task.n_actions + config.dueling]
    work = batch_size * sum(a * b for a, b in pairwise(sizes))
    plain_mlp = network_kind(task, config) == "mlp" and not coder.images
    device = config.device
    if device == "auto" and plain_mlp and work < WORK_FOR_GPU:
        device = "cpu"
    elif device != "cpu":
        from rlplug_dqn.networks.devices import usable_device

        device = usable_device(device)
    threads = config.threads or (1 if plain_mlp and work < WORK_FOR_THREADS else None)

    if plain_mlp and device == "cpu":
        from rlplug_dqn.networks.compiled import CompiledMlp

        return CompiledMlp(sizes, coder.n_categories, coder.n_codes, normalizer, config, threads, rng)
    from rlplug_dqn.networks.torch_network import TorchNetwork

    return TorchNetwork(task, config, sizes[1:], normalizer, device, threads, rng)
