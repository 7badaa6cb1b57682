"""Observations as networks take them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from rlplug.contracts.task import Task
from rlplug.errors import RlplugError

NO_CODES = np.zeros((0, 0), np.int32)


@dataclass(slots=True)
class Inputs:
    """A batch of observations, one in each row, split into the three kinds of part."""

    numbers: np.ndarray
    """(rows, numbers) float32: the Box and MultiBinary parts other than images, not yet standardised."""
    codes: np.ndarray
    """(rows, codes) int32: where the ones would stand if the discrete parts were one-hot. Else empty."""
    images: list[np.ndarray]
    """Each image as (rows, *its shape), in its own dtype."""

    def __len__(self) -> int:
        return len(self.numbers)


class Encoder:
    """Turns a task's observations into `Inputs`."""

    def __init__(self, task: Task) -> None:
        self._coder, space = task.observations, task.observation_space
        self._is_vector, self._n_numbers = self._coder.is_vector, self._coder.n_numbers
        # The commonest discrete observation is its own code.
        is_index = isinstance(space, spaces.Discrete) and space.start == 0
        self._indices = range(self._coder.n_categories if is_index else 0)

    def codes(self, obs: Any) -> list[int]:
        return [obs] if type(obs) is int and obs in self._indices else self._coder.codes(obs)

    def encode(self, observations: Sequence[Any]) -> Inputs:
        coder = self._coder
        try:
            if self._is_vector:
                inputs = Inputs(np.array(observations, np.float32, order="C"), NO_CODES, [])
            else:
                inputs = Inputs(
                    np.array([*map(coder.numbers, observations)], np.float32)
                    if self._n_numbers
                    else np.empty((len(observations), 0), np.float32),
                    np.array([*map(self.codes, observations)], np.int32) if coder.n_codes else NO_CODES,
                    self._images(observations) if coder.images else [],
                )
            rows, n_numbers = inputs.numbers.shape
            if rows and n_numbers == self._n_numbers:
                return inputs
        except (TypeError, ValueError, LookupError):
            pass
        raise RlplugError(
            f"A network takes a list of one or more observations of {coder.space}, or a batch's obs, "
            f"and was given {observations!r:.200}."
        )

    def _images(self, observations: Sequence[Any]) -> list[np.ndarray]:
        images = []
        for leaf, layout in self._coder.images:
            images.append(np.array([*map(leaf.of, observations)], layout.dtype))
            if images[-1].shape[1:] != layout.shape:
                raise ValueError("an image has another shape than its space")
        return images

    def checked(self, inputs: Inputs) -> Inputs:
        """`inputs`, if their shapes and types are this task's. The codes' values are checked where used."""
        coder, numbers, codes = self._coder, inputs.numbers, inputs.codes
        if (
            numbers.shape[1:] == (self._n_numbers,)
            and len(numbers)
            and (codes.shape == (len(numbers), coder.n_codes) if coder.n_codes else not codes.size)
            and len(inputs.images) == len(coder.images)
        ):
            inputs.numbers = np.ascontiguousarray(numbers, np.float32)
            inputs.codes = np.ascontiguousarray(codes, np.int32)
            return inputs
        raise RlplugError(f"These inputs do not hold observations of {coder.space}, which the network takes.")


def as_rows(given: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    """`given` as kernels need it, which check no shapes themselves: contiguous float32 of `shape`."""
    try:
        array = np.ascontiguousarray(given, np.float32)
    except (TypeError, ValueError):
        raise RlplugError(f"{name} should be numbers of shape {shape}, and is {given!r:.200}.") from None
    if array.shape != shape:
        raise RlplugError(f"{name} should have shape {shape}, and has {array.shape}.")
    return array
