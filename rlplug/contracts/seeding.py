"""Independent random streams from one seed, and the global generators kept apart from the caller's.

The global generators are Python's, NumPy's, torch's, and the source from which NumPy seeds a generator
that is given no seed. That source makes `default_rng()` and Gymnasium's `self.np_random` follow the seed.
"""

import hashlib
import random
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.random import bit_generator

from rlplug.late_imports import after_import

_system_entropy = bit_generator.randbits  # type: ignore[attr-defined]


def stream_seed(seed: int, purpose: str, index: int = 0) -> int:
    sequence = np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), index))
    return int(sequence.generate_state(1)[0])


class _Entropy:
    """Stands in for the system's entropy. Its state is a seed and the count of draws."""

    def __init__(self, seed: int, draws: int) -> None:
        self.seed, self.draws = seed, draws

    def __call__(self, bits: int) -> int:
        self.draws += 1
        return int.from_bytes(hashlib.shake_128(f"{self.seed} {self.draws}".encode()).digest(bits // 8))


class _Torch:
    """torch's generator on the CPU. Until torch is imported, its seed or state waits here."""

    def __init__(self) -> None:
        self._waiting: int | np.ndarray | None = None
        self._generator: Any = None
        after_import("torch", self._take_over)

    def _take_over(self) -> None:
        self._generator = sys.modules["torch"].default_generator
        self._unseeded = self._generator.get_state().numpy()
        self.set(self._waiting)

    def get(self) -> int | np.ndarray | None:
        return self._generator.get_state().numpy() if self._generator else self._waiting

    def set(self, state: int | np.ndarray | None) -> None:
        """None is the state that torch has after its import."""
        if self._generator is None:
            self._waiting = state
        elif isinstance(state, int):
            self._generator.manual_seed(state)
        else:
            self._generator.set_state(sys.modules["torch"].tensor(self._unseeded if state is None else state))


_torch = _Torch()


def global_states() -> dict[str, Any]:
    version, words, gauss = random.getstate()
    entropy = bit_generator.randbits  # type: ignore[attr-defined]
    return {
        "python": (version, np.array(words, np.uint32), gauss),
        "numpy": np.random.get_state(legacy=False),
        "torch": _torch.get(),
        "entropy": (entropy.seed, entropy.draws) if isinstance(entropy, _Entropy) else None,
    }


def set_global_states(states: dict[str, Any]) -> None:
    version, words, gauss = states["python"]
    random.setstate((version, tuple(words.tolist()), gauss))
    np.random.set_state(states["numpy"])
    _torch.set(states["torch"])
    entropy = _Entropy(*states["entropy"]) if states["entropy"] else _system_entropy
    bit_generator.randbits = entropy  # type: ignore[attr-defined]


def seed_global_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    _torch.set(seed)
    bit_generator.randbits = _Entropy(seed, 0)  # type: ignore[attr-defined]


@contextmanager
def own_global_generators(seed: int) -> Iterator[None]:
    """Seed the global generators, which SB3 and many environments draw from, and give the caller's back."""
    saved = global_states()
    seed_global_generators(seed)
    try:
        yield
    finally:
        set_global_states(saved)
