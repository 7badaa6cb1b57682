"""This module keeps the state aggregation on which early runs counted visits, so that they resume as they were."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rlplug.spaces.observations import Key, ObservationCoder

MAX_GRID_NUMBERS = 6  # a grid over more dimensions than this puts nearly every visit in a new bin
HASH_BITS = 16


class FixedAggregation:
    """A fixed aggregation bins a few continuous dimensions on a grid, and hashes any larger observation.

    The hash is SimHash: the signs of random projections of the difference from the first observation.
    """

    def __init__(self, coder: ObservationCoder) -> None:
        self._coder = coder
        self.origin: np.ndarray | None = None
        self.of: Callable[[Any], Key]
        if coder.is_finite or (not coder.images and coder.n_numbers <= MAX_GRID_NUMBERS):
            self.of = coder.key
            return
        shape = (HASH_BITS, coder.n_features)
        self._projection = np.random.default_rng(0).standard_normal(shape, np.float32)
        self._place_values = 1 << np.arange(HASH_BITS)
        self.of = self._hash

    def _hash(self, obs: Any) -> int:
        features = self._coder.features(obs)
        if self.origin is None:
            self.origin = features
        return int((self._projection @ (features - self.origin) > 0) @ self._place_values)
