"""These are building blocks for plugins' numba kernels. Their signatures may change between releases.

Handing a NumPy generator to compiled code costs microseconds, so kernels draw from `rng`, an array that
holds the state of a SplitMix64 generator.
"""

import math
from typing import Any

import numpy as np
from numba import config, typeof, types

from rlplug.compiling import keep_fresh
from rlplug.compiling import njit as njit
from rlplug.config import schedule

_floats = types.float64[::1]

STRATEGY = types.int64(_floats, types.boolean[::1], _floats, _floats, _floats, types.uint64[::1])
"""This is the signature of a strategy's kernel: `(q, mask, counts, options, memory, rng) -> action index`."""

LEAN: dict[str, Any] = {"cache": True, "error_model": "numpy", "_nrt": False}
lean = njit(forceinline=True, **LEAN)
"""This is `njit` for a kernel that allocates no array. Without reference counts it runs about twice as fast."""

interpolate = njit(cache=True, inline="always")(schedule.interpolate)


def direct(kernel: Any, *arguments: Any) -> Any:
    """Call `kernel`. Return its result and a quicker callable for later calls with the very same types."""
    keep_fresh(kernel)
    result = kernel(*arguments)
    if config.DISABLE_JIT:
        return result, kernel
    overload = kernel.overloads.get(tuple(map(typeof, arguments)))
    return result, overload.entry_point if overload else kernel


class FixedTypes:
    """This wraps a kernel whose every `call` has the very same argument types, so that numba need not check them.

    That saves about 0.05 µs for each argument. Other types give wrong results, and no error.
    """

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self.call: Any = self._first_call

    def _first_call(self, *arguments: Any) -> Any:
        result, self.call = direct(self._kernel, *arguments)
        return result


def new_rng(generator: np.random.Generator) -> np.ndarray:
    """Return the state (1,) of a random generator for kernels, seeded from `generator`."""
    return generator.integers(2**64, size=1, dtype=np.uint64)


@lean
def uniform(rng: np.ndarray) -> float:
    """Draw a number from [0, 1)."""
    rng[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = rng[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@lean
def normal(rng: np.ndarray) -> float:
    """Draw a number from the standard normal distribution, by Box and Muller's method."""
    return math.sqrt(-2 * math.log1p(-uniform(rng))) * math.cos(2 * math.pi * uniform(rng))


@njit(cache=True, inline="always")
def random_legal(mask: np.ndarray, rng: np.ndarray) -> int:
    """Draw uniformly one of the actions that `mask` (actions,) allows."""
    return _random_among(mask, mask, True, rng)


@njit(cache=True, inline="always")
def best_legal(scores: np.ndarray, mask: np.ndarray, rng: np.ndarray) -> int:
    """Return the legal action with the highest score, with ties broken at random. Both arrays are (actions,)."""
    best, first, last = -np.inf, -1, -1
    for action in range(len(mask)):
        score = scores[action]
        score = score if mask[action] else -np.inf
        first = action if score > best else first
        last = action if score >= best else last
        best = score if score > best else best
    if first < 0:  # no score is above minus infinity, or none is a number
        return random_legal(mask, rng)
    return first if first == last else _random_among(mask, scores, best, rng)


@lean
def _random_among(mask: np.ndarray, values: np.ndarray, wanted: Any, rng: np.ndarray) -> int:
    """Draw a legal action whose element of `values` is `wanted`. Both arrays are (actions,)."""
    guess = int(uniform(rng) * len(mask))  # often right, and fair whether or not it is
    if mask[guess] & (values[guess] == wanted):
        return guess
    count = 0
    for action in range(len(mask)):
        count += mask[action] & (values[action] == wanted)
    skip = int(uniform(rng) * count)
    # Counting, rather than leaving the loop early, spares the processor a branch that it cannot predict.
    chosen = seen = 0
    for action in range(len(mask)):
        seen += mask[action] & (values[action] == wanted)
        chosen += seen <= skip
    return int(chosen)
