"""This module has the rollout buffer of on-policy agents, and generalised advantage estimation."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy import ndarray

from rlplug.contracts.task import Task
from rlplug.contracts.transition import Transition, Transitions
from rlplug.errors import RlplugError
from rlplug.kernels import lean
from rlplug.nn.experience.batches import Batch, batch_at
from rlplug.nn.experience.slots import NOTHING_YET, TERMINATED, Slots
from rlplug.nn.inputs import Inputs, as_rows
from rlplug.spaces.normalizer import Normalizer

_CHUNK = 256  # observations valued at a time, so that images and activations stay small


class Rollout:
    """A rollout holds up to `size` transitions of any number of environments, in the order in which they came.

    It stores action indices, or with `action_shape` float32 actions.
    """

    def __init__(
        self,
        task: Task,
        size: int,
        *,
        gamma: float,
        action_shape: tuple[int, ...] | None = None,
        mask_size: int | None = None,
    ) -> None:
        if not (size >= 1 and 0 <= gamma <= 1):
            raise RlplugError(f"A rollout needs a size from 1 up and a gamma from 0 to 1: {size}, {gamma}.")
        self.size, self._length = int(size), 0
        self.gamma = gamma
        """This is the discount, which may be changed."""
        self._slots = Slots(task, 2 * self.size, action_shape, mask_size)  # a step writes up to two
        self._slot_of_row = np.zeros(self.size, np.int64)

    @property
    def reward_offset(self) -> float:
        """This is taken off each step's reward in `take` and `advantages`, and may be changed."""
        return self._slots.reward_offset

    @reward_offset.setter
    def reward_offset(self, offset: float) -> None:
        self._slots.reward_offset = offset

    def __len__(self) -> int:
        return self._length

    @property
    def full(self) -> bool:
        return self._length == self.size

    def add(self, transition: Transition, action: Any = None) -> None:
        """Store a transition, with `action` in place of its own if given."""
        if self._length == self.size:
            raise RlplugError(f"The rollout is full, with {self.size} steps. Learn from it, and clear it.")
        self._slot_of_row[self._length] = self._slots.add(transition, action, False)
        self._length += 1

    def add_arrays(self, transitions: Transitions, actions: Any = None) -> None:
        """Store a step of several environments, with `actions` in place of their own if given."""
        first, last = self._length, self._length + len(transitions)
        if last > self.size:
            raise RlplugError(
                f"The rollout holds {first} of {self.size} steps, so {len(transitions)} more do not fit. "
                "Learn from it, and clear it."
            )
        self._slot_of_row[first:last] = self._slots.add_arrays(transitions, actions)
        self._length = last

    def clear(self) -> None:
        self._slots.forget()
        self._length = 0

    def take(self, rows: Any = slice(None)) -> Batch:
        """Return the one-step transitions in `rows`, which are indices or a slice. By default it returns all."""
        try:
            slots = np.array(self._slot_of_row[: self._length][rows])
        except IndexError as error:
            raise RlplugError(f"The rollout has {self._length} rows: {error}") from None
        if slots.ndim != 1 or not slots.size:
            raise RlplugError(f"{rows!r:.200} is no list of some of the rollout's {self._length} rows.")
        return batch_at(self._slots, slots, 1.0, self.gamma, 1)

    def actions(self) -> ndarray:
        """Return a copy of each row's action."""
        return self._slots.columns.action.take(self._slot_of_row[: self._length], 0)

    def has_terminated(self) -> bool:
        """Say whether an episode terminated in one of its rows."""
        return bool((self._slots.columns.after[self._slot_of_row[: self._length]] == TERMINATED).any())

    def is_uneventful(self) -> bool:
        """Say whether an episode was truncated, while every row had the same reward and none terminated."""
        # Slots that are no row hold last observations: of truncated episodes, and of those that go on.
        if self._slots.written - self._length <= self._slots.open_episodes:
            return False
        rewards = self._slots.rewards(self._slot_of_row[: self._length])
        return not (np.diff(rewards).any() or self.has_terminated())

    def minibatches(
        self, size: int, rng: np.random.Generator | None = None, epochs: int = 1
    ) -> Iterator[tuple[ndarray, Inputs]]:
        """Yield the rows `size` at a time, with their observations, which the next minibatch overwrites.

        Each of `epochs` passes has every row once, and with `rng` in an order of its own.
        """
        if size < 1:
            raise RlplugError(f"A minibatch cannot have {size} rows.")
        observations, length = self._slots.observations, self._length
        whole, rest = (observations.encoder.blank(rows) for rows in (min(size, length), length % size))
        for _ in range(epochs):
            rows = rng.permutation(length) if rng else np.arange(length)
            slots = self._slot_of_row[rows]
            for first in range(0, length, size):
                last = first + size
                yield (
                    rows[first:last],
                    observations.fill(whole if last <= length else rest, slots[first:last]),
                )

    def feed(self, normalizer: Normalizer | None) -> None:
        """Update `normalizer` with each row's observation. A network that does not normalize has None."""
        if normalizer:
            self._slots.observations.feed(normalizer, self._slot_of_row[: self._length])

    def advantages(
        self, value_of: Callable[[Inputs], Any], gae_lambda: float, reward_unit: float = 1.0
    ) -> tuple[ndarray, ndarray]:
        """Return each row's generalised advantage and its value target, both (rows,) in `reward_unit`s.

        `value_of`, such as a network with one output, gives a value for each observation. A truncated
        episode, and one that the rollout's end cuts off, is bootstrapped from its last observation.
        """
        if not (0 <= gae_lambda <= 1 and reward_unit > 0):
            raise RlplugError(
                f"gae_lambda should be from 0 to 1, and reward_unit above 0: {gae_lambda}, {reward_unit}."
            )
        store, columns = self._slots, self._slots.columns
        values, advantages = np.zeros((2, store.written))
        blank = store.observations.encoder.blank
        whole = blank(_CHUNK)
        for first in range(0, store.written, _CHUNK):
            last = min(first + _CHUNK, store.written)
            inputs = whole if last - first == _CHUNK else blank(last - first)
            given = np.ravel(value_of(store.observations.fill(inputs, np.arange(first, last))))
            values[first:last] = as_rows(given, (last - first,), "What value_of gives")
        rewards = store.rewards(slice(store.written)) / reward_unit
        _gae(rewards, columns.after, values, float(self.gamma), float(gae_lambda), advantages)
        slots = self._slot_of_row[: self._length]
        advantages = advantages.take(slots)
        return advantages, advantages + values.take(slots)

    def state_dict(self) -> dict[str, Any]:
        return {"resume": self._slots.state_dict() | {"rows": self._slot_of_row[: self._length].copy()}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if resume := state.get("resume"):
            if not resume["written"] <= 2 * len(resume["rows"]) <= 2 * self.size:
                raise ValueError("the stored rollout's length does not match")
            self._slots.load_state_dict(resume)
            self._length = len(resume["rows"])
            if self._length:
                self._slot_of_row[: self._length] = self._slots.checked(resume["rows"])


@lean
def _gae(
    rewards: ndarray, after: ndarray, values: ndarray, gamma: float, gae_lambda: float, advantages: ndarray
) -> None:
    """Fill `advantages`, which start at zero. All arrays are (slots,), and links point to later slots."""
    for slot in range(len(values) - 1, -1, -1):
        following = after[slot]
        if following == TERMINATED:
            advantages[slot] = rewards[slot] - values[slot]
        elif following != NOTHING_YET:
            ahead = values[following] + gae_lambda * advantages[following]
            advantages[slot] = rewards[slot] + gamma * ahead - values[slot]
