"""Draws from an SB3 policy's action distribution, and leaves the model and torch's generators as they were."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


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
