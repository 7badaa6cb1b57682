"""Steers the Lagrange multipliers of a run's constraints, whatever the units of cost and reward."""

from typing import Any

import numpy as np

# The gain is the step in a multiplier's logarithm for an error of the usual size. It falls over the budget.
_FIRST_GAIN, _LAST_GAIN = 0.2, 0.03
_PROPORTIONAL = 3.0  # in gains. Without it, a learner that lags makes the multiplier oscillate
_ERROR_MEMORY = 0.8
# An error that changes its sign shows an overshoot or mere noise, so the gain is damped until one lasts again.
_DAMPING, _MOST_DAMPING = 0.7, 0.2
# An error that keeps its sign for longer raises the gain again, as when a limit binds only late in a run.
_PATIENCE, _MOST_GAIN = 4, 0.3
_LOWEST, _HIGHEST = -4.0, 7.0  # at the lowest logarithm, the multiplier is zero


class Moments:
    """The running mean and standard deviation of each entry of a vector."""

    def __init__(self, size: int) -> None:
        self.sums = np.zeros((3, size))
        """The count, the sum and the sum of squares."""

    def add(self, rows: np.ndarray) -> None:
        self.sums += [(rows**power).sum(axis=0) for power in range(3)]

    @property
    def mean(self) -> np.ndarray:
        return self.sums[1] / np.maximum(self.sums[0], 1)

    @property
    def deviation(self) -> np.ndarray:
        return np.sqrt(np.maximum(self.sums[2] / np.maximum(self.sums[0], 1) - self.mean**2, 0))

    @property
    def scale(self) -> np.ndarray:
        """Give the deviation. For an entry that never varied, give its size, or else 1."""
        size = np.abs(self.mean)
        return np.where(self.deviation > 1e-6 * size, self.deviation, np.where(size > 0, size, 1.0))


class MultiplierController:
    """A proportional-integral controller of the logarithm of each multiplier.

    It sees errors only relative to their recent size, and gives multipliers only relative to an exchange rate
    between return and cost. So neither's unit matters. A multiplier is zero until its limit is first exceeded.
    """

    def __init__(self, size: int) -> None:
        self._integral, self._squared_error, self._weight, self._streak = np.zeros((4, size))
        """The streak counts the latest errors of one sign, and has that sign."""
        self._damping = np.ones(size)

    def update(
        self, errors: np.ndarray, rates: np.ndarray, progress: float, *, integrates: bool
    ) -> np.ndarray:
        """Give the multipliers after costs that were `errors` above their aims, at this share of the budget."""
        has_begun = (self._weight > 0) | (errors > 0)
        self._weight = _ERROR_MEMORY * self._weight + has_begun
        self._squared_error = _ERROR_MEMORY * self._squared_error + has_begun * errors**2
        relative = np.zeros(len(errors))
        np.divide(
            errors * self._weight**0.5, self._squared_error**0.5, relative, where=self._squared_error > 0
        )
        flips = errors * self._streak < 0
        self._streak = has_begun * (np.where(flips | (errors == 0), 0, self._streak) + np.sign(errors))
        self._damping = (self._damping * np.where(flips, _DAMPING, 1 / _DAMPING)).clip(_MOST_DAMPING, 1)
        gain = self._damping * (_FIRST_GAIN + (_LAST_GAIN - _FIRST_GAIN) * min(progress, 1.0))
        if integrates:
            raised = np.minimum(gain * np.maximum(np.abs(self._streak) / _PATIENCE, 1), _MOST_GAIN)
            self._integral = (self._integral + raised * relative).clip(_LOWEST, _HIGHEST)
        else:
            self._streak[:] = 0
        logarithm = (self._integral + _PROPORTIONAL * gain * relative).clip(_LOWEST, _HIGHEST)
        return np.where(has_begun & (logarithm > _LOWEST), rates * np.exp(logarithm), 0.0)

    def state_dict(self) -> dict[str, Any]:
        return {
            "terms": np.array(
                [self._integral, self._squared_error, self._weight, self._streak, self._damping]
            )
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._integral, self._squared_error, self._weight, self._streak, self._damping = np.array(
            state["terms"]
        )
