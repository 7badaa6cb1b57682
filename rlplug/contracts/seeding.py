"""Independent random streams from one seed."""

import random
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


def stream_seed(seed: int, purpose: str, index: int = 0) -> int:
    sequence = np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), index))
    return int(sequence.generate_state(1)[0])


@contextmanager
def own_global_generators(seed: int) -> Iterator[None]:
    """Seed the global generators, which SB3 and many environments draw from, and give the caller's back."""
    torch = sys.modules.get("torch")
    saved = random.getstate(), np.random.get_state()
    saved_torch = torch.get_rng_state() if torch else None
    random.seed(seed)
    np.random.seed(seed)
    if torch:
        torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(saved[0])
        np.random.set_state(saved[1])
        if torch:
            torch.set_rng_state(saved_torch)
