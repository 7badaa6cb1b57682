"""Refuses, before training, what could not work or would not fit in memory."""

from itertools import pairwise
from typing import Any

import psutil

from rlplug import RlplugError, Task
from rlplug_dqn.config import BUILT_IN_NETWORKS, DqnConfig
from rlplug_dqn.networks import hidden_layers, network_kind
from rlplug_dqn.observations import bytes_per_slot

MAX_WEIGHTS = 500_000_000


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


def check_memory(task: Task, capacity: int, env: Any) -> None:
    slots = min(capacity, task.steps)
    each = bytes_per_slot(task, frames_shared=env.has_wrapper_attr("stack_size"))
    needed, present = slots * each, psutil.virtual_memory().total
    if needed > present:
        raise RlplugError(
            f"The replay would need about {needed / 1e9:.1f} GB for {slots:,} steps, and this machine has "
            f"{present / 1e9:.1f} GB. Lower buffer_size, to {present // 2 // each:,} for example."
        )
