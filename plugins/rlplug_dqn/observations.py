"""Observations as the replay keeps them, and as networks take them."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rlplug import Task

_BLOCK_SLOTS = 1024


class Inputs(NamedTuple):
    """A batch of observations. Images keep their own dtype and order of axes."""

    numbers: np.ndarray
    codes: np.ndarray
    images: list[np.ndarray]


def grown(array: np.ndarray, rows: int) -> np.ndarray:
    larger = np.zeros((rows, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


def bytes_per_slot(task: Task, frames_shared: bool) -> int:
    coder = task.observations
    size = (
        32 + task.n_actions * task.masked + 4 * coder.n_codes + coder.n_numbers * coder.number_dtype.itemsize
    )
    for _, layout in coder.images:
        shape = layout.shape[1:] if layout.stacked and frames_shared else layout.shape
        size += 200 + math.prod(shape) * layout.dtype.itemsize
    return size


class ObservationStore:
    """Numbers keep their dtype, and one-hots are kept as codes.

    An image is a tuple of frames, each a `bytes`. A frame that the previous observation has too is shared
    with it, so a stack of frames costs one frame a step, and Python frees each when its last slot goes.
    """

    def __init__(self, task: Task) -> None:
        self._coder = coder = task.observations
        self._numbers = np.zeros((0, coder.n_numbers), coder.number_dtype)
        self._codes = np.zeros((0, coder.n_codes), np.int32)
        self._frames: list[list[tuple[bytes, ...]]] = [[] for _ in coder.images]

    def grow(self, size: int) -> None:
        self._numbers, self._codes = grown(self._numbers, size), grown(self._codes, size)
        for slots in self._frames:
            slots.extend([()] * (size - len(slots)))

    def put(self, slot: int, obs: Any, previous: int) -> None:
        coder = self._coder
        if coder.n_numbers:
            self._numbers[slot] = obs if coder.is_vector else coder.numbers(obs)
        if coder.n_codes:
            self._codes[slot] = coder.codes(obs)
        if coder.images:
            for slots, frames in zip(self._frames, self._frames_of(obs)):
                known = {frame: frame for frame in slots[previous]} if previous >= 0 else {}
                slots[slot] = tuple([known.setdefault(frame, frame) for frame in frames])

    def holds(self, slot: int, obs: Any) -> bool:
        coder = self._coder
        return (
            (not coder.n_numbers or np.array_equal(self._numbers[slot], coder.numbers(obs)))
            and (not coder.n_codes or np.array_equal(self._codes[slot], coder.codes(obs)))
            and [slots[slot] for slots in self._frames] == self._frames_of(obs)
        )

    def _frames_of(self, obs: Any) -> list[tuple[bytes, ...]]:
        images = [(np.asarray(leaf.of(obs), layout.dtype), layout) for leaf, layout in self._coder.images]
        return [
            tuple(f.tobytes() for f in (image if layout.stacked else [image])) for image, layout in images
        ]

    def numbers_between(self, first: int, last: int) -> np.ndarray:
        """The numbers of the slots written from count `first` up to `last`."""
        return self._numbers.take(np.arange(first, last), axis=0, mode="wrap")

    def state_dict(self, filled: int) -> dict[str, Any]:
        frames = [_frame_blocks(slots[:filled]) for slots in self._frames]
        return {"numbers": self._numbers[:filled], "codes": self._codes[:filled], "frames": frames}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        filled = len(state["numbers"])
        self._numbers[:filled], self._codes[:filled] = state["numbers"], state["codes"]
        if self._codes.size and not 0 <= self._codes.min() <= self._codes.max() < self._coder.n_categories:
            raise ValueError("the replay holds an observation outside its space")
        for slots, blocks in zip(self._frames, state["frames"]):
            for first, block in zip(range(0, filled, _BLOCK_SLOTS), blocks):
                frames = [frame.tobytes() for frame in block.pop("frames")]  # popped, to free it as we go
                slots[first : first + len(block["uses"])] = [
                    tuple(frames[i] for i in row) for row in block["uses"]
                ]

    def inputs(self, slots: np.ndarray) -> Inputs:
        images = [*self._images(slots)] if self._frames else []
        numbers = self._numbers.take(slots, 0).astype(np.float32, copy=False)
        return Inputs(numbers, self._codes.take(slots, 0), images)

    def _images(self, slots: np.ndarray) -> Iterator[np.ndarray]:
        for stored, (_, layout) in zip(self._frames, self._coder.images):
            joined = bytearray().join([frame for slot in slots.tolist() for frame in stored[slot]])
            yield np.frombuffer(joined, layout.dtype).reshape(-1, *layout.shape)


def _frame_blocks(slots: list[tuple[bytes, ...]]) -> Iterator[dict[str, np.ndarray]]:
    """Block by block, so that saving copies little at a time, and an unchanged block is saved once."""
    for first in range(0, len(slots), _BLOCK_SLOTS):
        numbers: dict[bytes, int] = {}
        uses = [
            [numbers.setdefault(f, len(numbers)) for f in slot]
            for slot in slots[first : first + _BLOCK_SLOTS]
        ]
        frames = np.frombuffer(b"".join(numbers), np.uint8).reshape(len(numbers), -1)
        yield {"frames": frames, "uses": np.array(uses, np.int32)}


class SingleInput:
    """Turns one observation into a batch of one, in buffers that the next call reuses."""

    def __init__(self, task: Task) -> None:
        self._coder = coder = task.observations
        images = [np.zeros((1, *layout.shape), layout.dtype) for _, layout in coder.images]
        self._inputs = Inputs(
            np.zeros((1, coder.n_numbers), np.float32), np.zeros((1, coder.n_codes), np.int32), images
        )
        self._numbers, self._codes, _ = self._inputs

    def of(self, obs: Any) -> Inputs:
        coder = self._coder
        if coder.n_numbers:
            self._numbers[...] = obs if coder.is_vector else coder.numbers(obs)
        if coder.n_codes:
            self._codes[...] = coder.codes(obs)
        if coder.images:
            for image, (leaf, _) in zip(self._inputs.images, coder.images):
                image[0] = leaf.of(obs)
        return self._inputs
