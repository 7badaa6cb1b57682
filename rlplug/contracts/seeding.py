"""Independent random streams from one seed, and the global generators kept apart from the caller's."""

import random
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


def stream_seed(seed: int, purpose: str, index: int = 0) -> int:
    sequence = np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), index))
    return int(sequence.generate_state(1)[0])


def global_states() -> dict[str, Any]:
    torch = sys.modules.get("torch")  # until it is imported, it has no state to keep
    version, words, gauss = random.getstate()
    return {
        "python": (version, np.array(words, np.uint32), gauss),
        "numpy": np.random.get_state(legacy=False),
        "torch": torch.get_rng_state().numpy() if torch else None,
    }


def set_global_states(states: dict[str, Any]) -> None:
    version, words, gauss = states["python"]
    random.setstate((version, tuple(words.tolist()), gauss))
    np.random.set_state(states["numpy"])
    if states["torch"] is not None and (torch := sys.modules.get("torch")):
        torch.set_rng_state(torch.tensor(states["torch"]))


@contextmanager
def own_global_generators(seed: int) -> Iterator[None]:
    """Seed the global generators, which SB3 and many environments draw from, and give the caller's back."""
    saved = global_states()
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        set_global_states(saved)
