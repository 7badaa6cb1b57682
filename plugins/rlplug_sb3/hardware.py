"""Checks the device of an SB3 model, and chooses the number of torch's threads for it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

# A batch's weights times rows. Below the first, more threads gain nothing. Up to the second, as in SAC's and TD3's
# defaults, they save a quarter of the time on idle cores and take ten times as long on busy ones.
_SMALL, _MODERATE = 20_000_000, 300_000_000


def device_exists(name: str) -> bool:
    if name in ("auto", "cpu"):
        return True
    device = torch.device(name)
    present = torch.cuda.device_count() if device.type == "cuda" else torch.backends.mps.is_available()
    return (device.index or 0) < present


@contextmanager
def limited_threads(model: Any) -> Iterator[None]:
    """Give a small network one thread. Idle ones spin, and so starve whatever else shares the cores."""
    before = torch.get_num_threads()
    torch.set_num_threads(1 if _is_small(model) else before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _is_small(model: Any) -> bool:
    if any(isinstance(module, torch.nn.Conv2d) for module in model.policy.modules()):
        return False
    limit = _SMALL if "OMP_NUM_THREADS" in os.environ else _MODERATE
    rows = getattr(model, "batch_size", None) or model.n_steps * model.n_envs
    return rows * sum(weights.numel() for weights in model.policy.parameters()) < limit
