"""What `ObservationCoder` makes of an observation, for a symbolic one."""

from typing import Any

import numpy as np

from rlplug.spaces.observations import _UNBOUNDED, ObservationCoder
from rlplug_onnx.symbolic.arrays import as_array


def _joined(leaves: Any, obs: Any, dtype: Any) -> Any:
    return np.concatenate([as_array(leaf.of(obs)).ravel() for leaf in leaves], dtype=dtype)


def codes(coder: ObservationCoder, obs: Any) -> Any:
    """(n_codes,) int64: where the ones would stand if the discrete parts were one-hot."""
    return _joined(coder._categorical, obs, np.int64) + np.array(coder._shifts)


def one_hots(places: Any, sizes: list[int]) -> Any:
    """(sum(sizes),) float32, for `places` (len(sizes),) that each lie in a stretch of their own."""
    return (np.repeat(places, sizes) == np.arange(sum(sizes))).astype(np.float32)


def category_flags(coder: ObservationCoder, obs: Any) -> Any:
    """(n_categories,) float32: the discrete parts, one-hot."""
    return one_hots(codes(coder, obs), [*map(len, coder._ranges)])


def features(coder: ObservationCoder, obs: Any, *, pixels: bool = True) -> Any:
    parts = [coder.numbers(obs) if coder.n_numbers else np.zeros(0)]
    if coder.n_codes:
        parts.append(category_flags(coder, obs))
    if pixels:
        parts += [leaf.of(obs).ravel() * np.float32(layout.scale) for leaf, layout in coder.images]
    return np.concatenate(parts, dtype=np.float32)


def key_entries(coder: ObservationCoder, obs: Any, bins: int) -> Any:
    """(entries,) int64: what `coder.keyer(bins)` gives, as an array."""
    return np.concatenate([_binned(leaf.space, leaf.of(obs).ravel(), bins) for leaf in coder.leaves])


def _binned(space: Any, values: Any, bins: int) -> Any:
    if space.dtype.kind != "f":
        return values.astype(np.int64)
    values, low, high = (array.ravel().astype(np.float64) for array in (values, space.low, space.high))
    unbounded = np.maximum(abs(low), abs(high)) >= _UNBOUNDED
    low, high = np.where(unbounded, 0, low), np.where(unbounded, 0, high)
    per_unit = np.divide(bins, high - low, out=np.zeros_like(low), where=high > low)
    even = np.where(values == high, bins - 1, np.floor((values - low) * per_unit))
    return np.where(unbounded, np.floor(np.arcsinh(4 * values) * (bins / 6)), even).astype(np.int64)
