"""Independent random streams from one seed, and the global generators kept apart from the caller's.

The global generators are Python's, NumPy's and torch's. All threads share them, so a run seeds them only while it
has the process to itself. In its own thread, a run also replaces the entropy from which NumPy seeds a generator that
is given no seed. That makes `default_rng()` and Gymnasium's `self.np_random` follow the run's seed.
"""

import hashlib
import random
import sys
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import numpy as np
from numpy.random import bit_generator

from rlplug.processes import INSTALLED

_LIBRARIES = (*INSTALLED, "<frozen")
_system_entropy = bit_generator.randbits  # type: ignore[attr-defined]


def stream_seed(seed: int, purpose: str, index: int = 0) -> int:
    sequence = np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), index))
    return int(sequence.generate_state(1)[0])


class _Scope(threading.local):
    """What holds for one thread within `own_global_generators`."""

    owns: bool | None = None
    entropy: tuple[int, int] | None = None
    """A seed, and how often it has been drawn from."""
    torch: int | np.ndarray | None = None
    """The seed or the state that torch's generator is to have, while torch is not imported."""


_scope = _Scope()
_seeded_threads: set[int] = set()
_lock = threading.Lock()


def owns_global_generators() -> bool:
    """Whether seeding the global generators would disturb no other thread of the user's program.

    Threads that run only libraries, such as a notebook's or an idle pool's, do not count.
    """
    if _scope.owns is not None:
        return _scope.owns
    if threading.current_thread() is not threading.main_thread():
        return False
    frames = sys._current_frames()
    del frames[threading.get_ident()]  # a frame that held itself would keep its callers' environments alive
    others = (thread for thread in threading.enumerate() if thread is not threading.main_thread())
    return not any(_runs_users_code(frames.get(thread.ident or 0)) for thread in others)


def _runs_users_code(frame: FrameType | None) -> bool:
    while frame and (
        frame.f_code.co_filename.startswith(_LIBRARIES)
        or frame.f_globals.get("__name__", "").startswith("rlplug")
    ):
        frame = frame.f_back
    return frame is not None


@contextmanager
def _owning(owns: bool) -> Iterator[None]:
    before, _scope.owns = _scope.owns, owns
    try:
        yield
    finally:
        _scope.owns = before


def dedicated_process() -> Any:
    """A context for a worker, whose process serves this run alone, whichever thread it is in."""
    return _owning(True)


def _entropy(bits: int) -> int:
    if _scope.entropy is None:
        return _system_entropy(bits)
    seed, draws = _scope.entropy
    _scope.entropy = seed, draws + 1
    return int.from_bytes(hashlib.shake_128(f"{seed} {draws + 1}".encode()).digest(bits // 8))


def _set_entropy(entropy: tuple[int, int] | None) -> None:
    """NumPy has its own source back as soon as no thread is seeded."""
    _scope.entropy = entropy
    with _lock:
        (_seeded_threads.add if entropy else _seeded_threads.discard)(threading.get_ident())
        bit_generator.randbits = _entropy if _seeded_threads else _system_entropy  # type: ignore[attr-defined]


def _torch_generator() -> Any:
    return getattr(sys.modules.get("torch"), "default_generator", None)


def _set_torch(state: int | np.ndarray | None) -> None:
    generator = _torch_generator()
    _scope.torch = state
    if generator is None:
        return
    if state is None:  # it was imported meanwhile, and would have been unseeded
        generator.seed()
    elif isinstance(state, int):
        generator.manual_seed(state)
    else:
        generator.set_state(sys.modules["torch"].tensor(state))


def global_states() -> dict[str, Any]:
    """The state of this thread's entropy, and of the global generators if the run owns them."""
    if not owns_global_generators():
        return {"entropy": _scope.entropy}
    version, words, gauss = random.getstate()
    generator = _torch_generator()
    return {
        "python": (version, np.array(words, np.uint32), gauss),
        "numpy": np.random.get_state(legacy=False),
        "torch": generator.get_state().numpy() if generator else _scope.torch,
        "entropy": _scope.entropy,
    }


def set_global_states(states: dict[str, Any]) -> None:
    _set_entropy(states["entropy"])
    if "python" in states and owns_global_generators():
        version, words, gauss = states["python"]
        random.setstate((version, tuple(words.tolist()), gauss))
        np.random.set_state(states["numpy"])
        _set_torch(states["torch"])


def seed_global_generators(seed: int) -> None:
    """Call this within `own_global_generators`, which gives the caller's states back."""
    _set_entropy((seed, 0))
    if owns_global_generators():
        random.seed(seed)
        np.random.seed(seed)
        _set_torch(seed)


@contextmanager
def own_global_generators(seed: int) -> Iterator[None]:
    """Seed the global generators, which SB3 and many environments draw from, and give the caller's back."""
    with _owning(owns_global_generators()):
        saved = global_states()
        seed_global_generators(seed)
        try:
            yield
        finally:
            set_global_states(saved)
