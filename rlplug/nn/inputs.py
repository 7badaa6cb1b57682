"""This module turns observations into the arrays that networks take."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces

from rlplug.contracts.task import Task
from rlplug.errors import RlplugError
from rlplug.spaces.leaves import Leaf, assemble
from rlplug.spaces.sets import SetBatch

NO_CODES, NO_EXTRA = np.zeros((0, 0), np.int32), np.zeros((0, 0), np.float32)


@dataclass(slots=True, frozen=True)
class Inputs:
    """Inputs are a batch of observations, one in each row, split into the kinds of part."""

    numbers: np.ndarray
    """These (rows, n) are the Box and MultiBinary parts other than images, not yet standardised.

    They are float32, or float64 where that would round the space's own dtype.
    """
    codes: np.ndarray
    """These (rows, n) int32 are the one-hot indices of the discrete parts. The array is empty if there are none."""
    images: list[np.ndarray]
    """Each image is here as (rows, *its shape), in its own dtype."""
    sets: list[SetBatch] = field(default_factory=list)
    """This has one member if the observations hold a set."""
    made_for: Any = field(default=None, init=False, repr=False, compare=False)
    """This is the coder of the task that the arrays' shapes and types are known to fit."""

    def __len__(self) -> int:
        return len(self.numbers)


class Encoder:
    """An encoder turns a task's observations into `Inputs`."""

    def __init__(self, task: Task) -> None:
        self.coder = coder = task.observations
        self._is_vector, self._n_numbers = coder.is_vector, coder.n_numbers
        self.dtype = np.float32 if np.can_cast(coder.number_dtype, np.float32) else np.float64
        # The commonest discrete observation is its own code.
        is_index = isinstance(coder.space, spaces.Discrete) and coder.space.start == 0
        self._indices = range(coder.n_categories if is_index else 0)
        self._lowest = np.array([values[0] for values in coder.value_ranges], np.int64)
        self._highest = np.array([values[-1] for values in coder.value_ranges], np.int64)

    def codes(self, obs: Any) -> list[int]:
        return [obs] if type(obs) is int and obs in self._indices else self.coder.codes(obs)

    def blank(self, rows: int) -> Inputs:
        """Return inputs that are yet to be filled in. Their lists of images and sets are empty."""
        coder = self.coder
        inputs = Inputs(
            np.empty((rows, coder.n_numbers), self.dtype), np.empty((rows, coder.n_codes), np.int32), [], []
        )
        object.__setattr__(inputs, "made_for", coder)
        return inputs

    def encode(self, observations: Inputs | Sequence[Any]) -> Inputs:
        """Return inputs that kernels can rely on, apart from the codes' values, which are checked where used."""
        coder = self.coder
        try:
            inputs = self._converted(observations)
            rows, n_numbers = inputs.numbers.shape
            fits = rows > 0 and n_numbers == self._n_numbers
            if coder.n_codes:
                fits = fits and inputs.codes.shape == (rows, coder.n_codes)
            if coder.images or inputs.images:
                shapes = [(rows, *layout.shape) for _, layout in coder.images]
                fits = fits and [image.shape for image in inputs.images] == shapes
            if isinstance(observations, Inputs) and (coder.set or inputs.sets):
                fits = fits and self._holds_sets(inputs)
            if fits:
                return inputs
        except TypeError, ValueError, LookupError:
            pass
        raise RlplugError(
            f"A network takes a list of one or more observations of {coder.space}, or a batch's obs, "
            f"and was given {observations!r:.200}."
        )

    def _holds_sets(self, inputs: Inputs) -> bool:
        [(rows, places, counts)], row_set = inputs.sets, self.coder.set
        return (
            row_set is not None
            and counts.shape == (len(inputs),)
            and places.dtype == counts.dtype == np.int64
            and min(counts.min(), places.min(initial=0)) >= 0
            and (*places.shape, row_set.row_size) == rows.shape == (counts.sum(), row_set.row_size)
        )

    def sets(self, packed: list[bytes]) -> list[SetBatch]:
        """Return the `sets` of inputs, from what `RowSet.packed` gave for each observation."""
        row_set = self.coder.set
        assert row_set
        fits_float32 = np.can_cast(row_set.row_space.dtype, np.float32)
        return [row_set.unpacked(packed, np.float32 if fits_float32 else np.float64)]

    def encode_arrays(self, batch: Any) -> Inputs:
        """Return the inputs for observations that are batched as Gymnasium's `batch_space` has them.

        They may share memory with `batch`.
        """
        coder = self.coder
        try:
            if self._is_vector:
                inputs = Inputs(np.ascontiguousarray(batch, self.dtype), NO_CODES, [])
                fits = inputs.numbers.shape[1:] == coder.space.shape
            else:
                inputs, fits = self._split(batch), True
            if fits and len(inputs.numbers):
                object.__setattr__(inputs, "made_for", coder)
                return inputs
        except TypeError, ValueError, LookupError:
            pass
        raise RlplugError(
            f"Expected one or more observations of {coder.space}, batched as Gymnasium's batch_space has "
            f"them, and got {batch!r:.200}."
        )

    def _split(self, batch: Any) -> Inputs:
        coder = self.coder
        rows = len(coder.leaves[0].of(batch))

        def part(leaf: Leaf) -> np.ndarray:
            array = np.asarray(leaf.of(batch))
            if array.shape != (rows, *leaf.space.shape):
                raise ValueError
            return array

        def joined(leaves: list[Leaf], dtype: Any) -> np.ndarray:
            parts = [part(leaf).reshape(rows, -1) for leaf in leaves] or [np.empty((rows, 0), dtype)]
            return np.ascontiguousarray(np.concatenate(parts, axis=1, dtype=dtype, casting="same_kind"))

        codes = NO_CODES
        if coder.n_codes:
            codes = joined(coder.categorical_leaves, np.int64)
            if ((codes < self._lowest) | (codes > self._highest)).any():
                raise ValueError
            codes = (codes + coder.shifts).astype(np.int32)
        images = [np.ascontiguousarray(part(leaf), layout.dtype) for leaf, layout in coder.images]
        sets = []
        if coder.set:  # Gymnasium batches a Sequence as a tuple, so there is no array to take at once
            parts = zip(*(leaf.of(batch) for leaf in coder.leaves), strict=True)
            sets = self.sets([coder.set.packed(assemble(coder.space, iter(one))) for one in parts])
        return Inputs(joined(coder.numeric_leaves, self.dtype), codes, images, sets)

    def _converted(self, given: Inputs | Sequence[Any]) -> Inputs:
        coder = self.coder
        if isinstance(given, Inputs):
            codes = np.ascontiguousarray(given.codes, np.int32) if coder.n_codes else NO_CODES
            return Inputs(np.ascontiguousarray(given.numbers, self.dtype), codes, given.images, given.sets)
        if self._is_vector:
            return Inputs(np.array(given, self.dtype, order="C"), NO_CODES, [])
        numbers = [coder.numbers(obs) if coder.n_numbers else () for obs in given]
        codes = np.array([*map(self.codes, given)], np.int32) if coder.n_codes else NO_CODES
        images = [np.array([*map(leaf.of, given)], layout.dtype) for leaf, layout in coder.images]
        sets = self.sets([*map(coder.set.packed, given)]) if coder.set else []
        return Inputs(np.array(numbers, self.dtype), codes, images, sets)


def as_rows(given: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    """Return `given` as contiguous float32 of `shape`, since kernels check no shapes themselves."""
    try:
        array = np.ascontiguousarray(given, np.float32)
    except TypeError, ValueError:
        raise RlplugError(f"{name} should be numbers of shape {shape}, and is {given!r:.200}.") from None
    if array.shape != shape:
        raise RlplugError(f"{name} should have shape {shape}, and has {array.shape}.")
    return array
