"""Draws from an SB3 policy's action distribution, and leaves the model and torch's generators as they were."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch

Policy = Callable[[Any, Any], Any]
Predict = Callable[[Any, Any, Any, bool], tuple[Any, Any]]
"""From an observation, its mask, a memory and whether to be greedy, to the action and the next memory."""


def _actor(model: Any) -> Any:
    return getattr(model.policy, "actor", model.policy)


def has_distribution(model: Any) -> bool:
    return hasattr(_actor(model), "action_dist")


@contextmanager
def drawing_from(rng: np.random.Generator, model: Any) -> Iterator[None]:
    """Within it, what `model.predict` samples depends on `rng` alone."""
    device, actor, seed = model.device, _actor(model), int(rng.integers(2**63))
    on_cpu = device.type == "cpu"
    kept = dict(vars(actor.action_dist))
    with torch.random.fork_rng([] if on_cpu else None, device_type=device.type):
        (torch.default_generator.manual_seed if on_cpu else torch.manual_seed)(seed)
        try:
            # Its noise is drawn ahead, and training holds it over many steps.
            if getattr(actor, "use_sde", False):
                with torch.no_grad():
                    actor.reset_noise()
            yield
        finally:
            vars(actor.action_dist).update(kept)


def episode_policy(predict: Predict, model: Any, rng: np.random.Generator | None) -> Policy:
    """Carries a recurrent policy's memory from step to step. It is greedy without `rng`."""
    memory = None

    def choose(obs: Any, mask: Any = None) -> Any:
        nonlocal memory
        with drawing_from(rng, model) if rng else nullcontext():
            action, memory = predict(obs, mask, memory, rng is None)
        return action

    return choose
