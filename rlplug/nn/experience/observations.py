"""This module stores the observations of a replay or a rollout."""

import math
from collections.abc import Iterator
from itertools import batched, pairwise
from typing import Any

import numpy as np

from rlplug.contracts.task import Task
from rlplug.nn.experience.columns import Columns
from rlplug.nn.inputs import Encoder, Inputs
from rlplug.spaces.sets import MAX_ROWS

_BLOCK_SLOTS = 1024


class ObservationStore:
    """This holds an observation for each slot. Numbers keep their dtype, and one-hots are kept as codes.

    An image is a tuple of frames, each a `bytes`. A frame that the previous observation has too is shared
    with it, so a stack of frames costs one frame a step, and Python frees each when its last slot goes.
    A set is one `bytes` of the rows that are there.
    """

    def __init__(self, task: Task) -> None:
        self._coder = coder = task.observations
        self.encoder = Encoder(task)
        self.columns: Any = Columns(
            numbers=((coder.n_numbers,), coder.number_dtype), codes=((coder.n_codes,), np.int32)
        )
        self._frames: list[list[tuple[bytes, ...]]] = [[] for _ in coder.images]
        self._sets: list[bytes] = []

    def bytes_per_slot(self, frames_shared: bool) -> int:
        coder = self._coder
        size = 4 * coder.n_codes + coder.n_numbers * coder.number_dtype.itemsize
        for _, layout in coder.images:
            shape = layout.shape[1:] if layout.stacked and frames_shared else layout.shape
            size += 200 + math.prod(shape) * layout.dtype.itemsize
        return size + (
            50 + coder.set.record.itemsize if coder.set else 0
        )  # nothing says how many rows to expect

    def grow(self, size: int) -> None:
        self.columns.grow(size)
        for slots in self._frames:
            slots.extend([()] * (size - len(slots)))
        if self._coder.set:
            self._sets.extend([b""] * (size - len(self._sets)))

    def put(self, slot: int, obs: Any, previous: int | None) -> None:
        """Store `obs` in `slot`. `previous` is the slot of the observation before it in its episode."""
        coder = self._coder
        if coder.n_numbers:
            self.columns.numbers[slot] = coder.numbers(obs)
        if coder.n_codes:
            self.columns.codes[slot] = self.encoder.codes(obs)
        if coder.set:
            self._sets[slot] = coder.set.packed(obs)
        if coder.images:
            for slots, frames in zip(self._frames, self._frames_of(obs)):
                known = {} if previous is None else {frame: frame for frame in slots[previous]}
                slots[slot] = tuple([known.setdefault(frame, frame) for frame in frames])

    def holds(self, slot: int, obs: Any) -> bool:
        coder, columns = self._coder, self.columns
        return (
            (not coder.n_numbers or _same(columns.numbers[slot], coder.numbers(obs)))
            and (not coder.n_codes or _same(columns.codes[slot], coder.codes(obs)))
            and (not coder.set or self._sets[slot] == coder.set.packed(obs))
            and [slots[slot] for slots in self._frames] == self._frames_of(obs)
        )

    def _frames_of(self, obs: Any) -> list[tuple[bytes, ...]]:
        images = [(np.asarray(leaf.of(obs), layout.dtype), layout) for leaf, layout in self._coder.images]
        return [
            tuple(f.tobytes() for f in (image if layout.stacked else [image])) for image, layout in images
        ]

    def numbers(self, slots: np.ndarray) -> np.ndarray:
        return self.columns.numbers.take(slots, 0)

    def feed(self, normalizer: Any, slots: np.ndarray) -> None:
        """Update a network's normalizer with the observations in `slots`."""
        if self._coder.n_numbers:
            normalizer.update(self.numbers(slots))
        if row_set := self._coder.set:
            normalizer.rows.update(row_set.unpacked(self._packed(slots), row_set.row_space.dtype).rows)

    def _packed(self, slots: np.ndarray) -> list[bytes]:
        return [*map(self._sets.__getitem__, slots.tolist())]

    def fill(self, inputs: Inputs, slots: np.ndarray) -> Inputs:
        """Put the observations in `slots` into `inputs`, which has as many rows."""
        inputs.numbers[...], inputs.codes[...] = self.numbers(slots), self.columns.codes.take(slots, 0)
        inputs.images[:] = self._images(slots)
        if self._coder.set:
            inputs.sets[:] = self.encoder.sets(self._packed(slots))
        return inputs

    def _images(self, slots: np.ndarray) -> Iterator[np.ndarray]:
        for stored, (_, layout) in zip(self._frames, self._coder.images):
            joined = bytearray().join([frame for slot in slots.tolist() for frame in stored[slot]])
            yield np.frombuffer(joined, layout.dtype).reshape(-1, *layout.shape)

    def state_dict(self, filled: int) -> dict[str, Any]:
        frames = [_frame_blocks(slots[:filled]) for slots in self._frames]
        sets = {"sets": _set_blocks(self._sets[:filled])} if self._coder.set else {}
        return {**self.columns.state_dict(filled), "frames": frames, **sets}

    def load_state_dict(self, state: dict[str, Any], filled: int) -> None:
        self.columns.load_state_dict(state, filled)
        codes = self.columns.codes[:filled]
        if codes.size and not 0 <= codes.min() <= codes.max() < self._coder.n_categories:
            raise ValueError("a stored observation is outside its space")
        for slots, blocks in zip(self._frames, state["frames"], strict=True):
            slots.clear()
            for block in blocks:
                frames = [frame.tobytes() for frame in block.pop("frames")]  # popped, to free it as we go
                slots.extend(tuple(frames[i] for i in row) for row in block["uses"])
            if len(slots) != filled:
                raise ValueError(f"{len(slots)} images are stored, and there should be {filled}")
        if row_set := self._coder.set:
            self._sets = []
            for block in state["sets"]:
                joined, ends = block.pop("records").tobytes(), block["ends"].tolist()
                sets = [joined[start:end] for start, end in pairwise([0, *ends])]
                _, places, counts = row_set.unpacked(sets, row_set.row_space.dtype)
                if counts.sum() != len(places) or ((places < 0) | (places >= MAX_ROWS)).any():
                    raise ValueError("a stored set does not fit its space")
                self._sets += sets
            if len(self._sets) != filled:
                raise ValueError(f"{len(self._sets)} sets are stored, and there should be {filled}")


def _same(stored: np.ndarray, given: Any) -> bool:
    return stored.tobytes() == np.asarray(given, stored.dtype).tobytes()


def _set_blocks(sets: list[bytes]) -> Iterator[dict[str, np.ndarray]]:
    for block in batched(sets, 16 * _BLOCK_SLOTS, strict=False):
        yield {"records": np.frombuffer(b"".join(block), np.uint8), "ends": np.cumsum([*map(len, block)])}


def _frame_blocks(slots: list[tuple[bytes, ...]]) -> Iterator[dict[str, np.ndarray]]:
    """Yield the frames block by block, so that saving copies little at a time and an unchanged block is saved once."""
    for first in range(0, len(slots), _BLOCK_SLOTS):
        numbers: dict[bytes, int] = {}
        uses = [
            [numbers.setdefault(f, len(numbers)) for f in slot]
            for slot in slots[first : first + _BLOCK_SLOTS]
        ]
        frames = np.frombuffer(b"".join(numbers), np.uint8).reshape(len(numbers), -1)
        yield {"frames": frames, "uses": np.array(uses, np.int32)}
