"""Running statistics of observations. They belong to the agent, and are saved with it."""

from typing import Any

import numpy as np


class Normalizer:
    """Standardises and clips numbers. `affine` holds the shift and the scale, and changes in place."""

    CLIP = 10.0

    def __init__(self, size: int) -> None:
        self.affine = np.array([np.zeros(size), np.ones(size)], np.float32)
        self._count = 0
        self._mean = np.zeros(size)
        self._squares = np.zeros(size)

    def __call__(self, numbers: np.ndarray) -> np.ndarray:
        return np.clip((numbers - self.affine[0]) * self.affine[1], -self.CLIP, self.CLIP, dtype=np.float32)

    def update(self, batch: np.ndarray) -> None:
        """Take in a batch of rows."""
        batch = np.asarray(batch, np.float64)
        if not len(batch):
            return
        mean = batch.sum(axis=0) / len(batch)
        moved, total = mean - self._mean, self._count + len(batch)
        self._squares += ((batch - mean) ** 2).sum(axis=0) + moved**2 * (self._count * len(batch) / total)
        self._mean += moved * (len(batch) / total)
        self._count = total
        self._refresh()

    def _refresh(self) -> None:
        deviation = np.sqrt(self._squares / max(self._count, 1))
        # The test for "constant so far" is relative, so that the observations' unit does not matter.
        varies = deviation > 1e-7 * np.abs(self._mean) + 1e-30
        self.affine[0] = self._mean
        self.affine[1] = 1 / np.where(varies, deviation, 1)

    def state_dict(self) -> dict[str, Any]:
        return {"count": self._count, "mean": self._mean.copy(), "squares": self._squares.copy()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._count, self._mean[:], self._squares[:] = state["count"], state["mean"], state["squares"]
        self._refresh()
