"""This module adds a summary of the episode's history, and the steps that are left, to an observation."""

import math
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlplug.errors import RlplugError
from rlplug.spaces.actions import ActionCoder
from rlplug.spaces.observations import ObservationCoder

OBSERVATION, MEMORY, STEPS_LEFT = "observation", "memory", "steps_left"
MAX_NUMBERS = 50_000
_WINDOW, _TABLE_WINDOW = 5, 1
_RATES, _TABLE_RATES = (0.8, 0.95, 0.99, 1.0), (1.0,)
_THUMBNAIL_SIDE = 10


@dataclass(frozen=True)
class MemorySettings:
    """These settings decide what a memory holds. They are stored with the agent."""

    window: int
    """This many of the latest steps are kept as they were."""
    rates: tuple[float, ...]
    """These are the decays of the exponential moving averages. At 1, an average stays the first observation."""
    horizon: int | None
    """This is the time limit, if the agent sees the steps that are left."""
    for_table: bool

    @classmethod
    def of(cls, memory: bool | int, horizon: int | None, *, for_table: bool) -> "MemorySettings":
        """Resolve the config's `memory`. A table gets little, since each detail multiplies its rows."""
        window, rates = (_TABLE_WINDOW, _TABLE_RATES) if for_table else (_WINDOW, _RATES)
        return cls(window if memory is True else int(memory), rates if memory else (), horizon, for_table)

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "MemorySettings":
        return cls(data["window"], tuple(data["rates"]), data["horizon"], data["for_table"])

    def as_setting(self) -> bool | int:
        """Return the config's `memory` that gives this window."""
        return self.window == (_TABLE_WINDOW if self.for_table else _WINDOW) or self.window or False

    def as_data(self) -> dict[str, Any]:
        return asdict(self) | {"rates": list(self.rates)}


class Memory:
    """A memory is the arithmetic that summarises an episode. `History` holds each episode's state.

    That state is `rows`, float32 of shape (n_rows, width): the latest steps, newest first, and then the moving
    averages. A row has an observation's `features` and then an action's.
    """

    def __init__(
        self, observation_space: Space[Any], action_space: Space[Any], settings: MemorySettings
    ) -> None:
        self.settings, self.env_space = settings, observation_space
        self.observations, self.actions = ObservationCoder(observation_space), ActionCoder(action_space)
        self.n_rows = settings.window + len(settings.rates)
        self.thumbnails: list[Any] = [
            (leaf, layout, *map(_averaging, layout.channels_first[1:]))
            for leaf, layout in self.observations.images
        ]
        """Each image is here with the two matrices that average its rows and its columns down to a thumbnail."""
        n_pixels = sum(
            layout.channels_first[0] * len(down) * len(across) for _, layout, down, across in self.thumbnails
        )
        self.n_features = self.observations.n_numbers + self.observations.n_categories + n_pixels
        self.n_action_features = self.actions.offsets[-1] + self.actions.n_numbers
        self.width = self.n_features + self.n_action_features
        self.is_flat = self.observations.is_vector and _is_real(observation_space) and not settings.for_table
        """This says whether the agent sees one longer vector. Otherwise it sees a Dict."""
        self._continuous_action = (
            self.actions.values if self.actions.why_not_bounded() else self.actions.numbers
        )
        self._check()
        self._no_action = np.zeros(self.n_action_features if self.n_rows else 0, np.float32)
        self.space = self._seen_space()
        """This is the agent's observation space."""

    def _check(self) -> None:
        if self.n_rows and (
            reason := self.observations.why_not_encodable() or self.actions.why_not_encodable()
        ):
            raise RlplugError(f"memory cannot be kept: {reason}.")
        if self.n_rows * self.width > MAX_NUMBERS:
            raise RlplugError(
                f"memory would hold {self.n_rows} rows of {self.width:,} numbers, and the limit is {MAX_NUMBERS:,} "
                "in all. Each category of a discrete observation or action counts as one."
            )
        own_keys = self.env_space.spaces if isinstance(self.env_space, spaces.Dict) else ()
        for key in self._added_spaces().keys() & set(own_keys):
            raise RlplugError(
                f"The observation has a part named {key!r} already, so the agent cannot be given one."
            )

    def _added_spaces(self) -> dict[str, spaces.Box]:
        settings = self.settings
        added: dict[str, Any] = {}
        if self.n_rows:
            is_whole = settings.for_table and not any(
                _is_real(leaf.space) for leaf in self.observations.leaves
            )
            bound, dtype = (2**31 - 1, np.int64) if is_whole else (np.inf, np.float32)
            added[MEMORY] = spaces.Box(-bound, bound, (self.n_rows * self.width,), dtype)
        if settings.horizon:
            top, dtype = (settings.horizon, np.int64) if settings.for_table else (1, np.float32)
            added[STEPS_LEFT] = spaces.Box(0, top, (1,), dtype)
        return added

    def _seen_space(self) -> Any:
        own: Any = self.env_space
        if self.is_flat:
            boxes = [own, *self._added_spaces().values()]
            low, high = (
                np.concatenate([box.low for box in boxes]),
                np.concatenate([box.high for box in boxes]),
            )
            return spaces.Box(low, high, dtype=low.dtype)
        return spaces.Dict(
            (own.spaces if isinstance(own, spaces.Dict) else {OBSERVATION: own}) | self._added_spaces()
        )

    def features(self, obs: Any) -> np.ndarray:
        """Return the continuous dimensions, the one-hots and each image's thumbnail, as (n_features,) float32."""
        if self.is_flat:
            return obs.astype(np.float32)
        features = self.observations.features(obs, pixels=False)
        thumbnails = [
            (down @ layout.to_channels_first(leaf.of(obs)) @ across.T * layout.scale).ravel()
            for leaf, layout, down, across in self.thumbnails
        ]
        return np.concatenate([features, *thumbnails], dtype=np.float32) if thumbnails else features

    def action_features(self, action: Any) -> np.ndarray:
        """Return the one-hot categories and then the continuous dimensions, which are in [-1, 1] if bounded."""
        actions, features = self.actions, self._no_action.copy()
        if actions.are_indices:
            features[action] = 1
            return features
        for start, category in zip(actions.offsets, actions.categories(action)):
            features[start + category] = 1
        if actions.n_numbers:
            features[actions.offsets[-1] :] = self._continuous_action(action)
        return features

    def start(self, features: np.ndarray) -> np.ndarray:
        """Return the rows at an episode's start. Each holds the first observation, with no action."""
        return np.ones((self.n_rows, 1), np.float32) * np.concatenate([features, self._no_action])

    def recall(self, rows: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Return `rows` as the agent sees them, flat, beside the observation that has `features`."""
        return (rows - self.relative * np.concatenate([features, self._no_action])).reshape(-1)

    def remember(self, rows: np.ndarray, features: np.ndarray, action_features: np.ndarray) -> np.ndarray:
        """Return the rows after an action was played on the observation that has `features`."""
        return self.mixing @ np.concatenate([np.concatenate([features, action_features])[None], rows])

    @cached_property
    def relative(self) -> np.ndarray:
        """This (n_rows, width) matrix is 1 where a recent value is shown as its difference from the present one.

        A speed is then an input of its own, and not a sliver between two inputs that are nearly equal.
        """
        relative, first_code = np.zeros((self.n_rows, self.width), np.float32), self.observations.n_numbers
        relative[: self.settings.window, : self.n_features] = 1
        relative[:, first_code : first_code + self.observations.n_categories] = 0
        return relative

    @cached_property
    def mixing(self) -> np.ndarray:
        """This (n_rows, 1 + n_rows) matrix gives each next row as a sum of the newest step and the present rows."""
        window = self.settings.window
        mixing = np.zeros((self.n_rows, 1 + self.n_rows), np.float32)
        mixing[:window, :window] = np.eye(window)
        for row, rate in enumerate(self.settings.rates, window):
            mixing[row, 0], mixing[row, 1 + row] = 1 - rate, rate
        return mixing

    def seen(self, obs: Any, recalled: np.ndarray | None, steps_left: int, array: Any = np.array) -> Any:
        """Return a member of `space`. The steps left are a share of the horizon, or for a table an integer.

        A trace passes its own `array`, which takes symbolic values.
        """
        added, horizon = {}, self.settings.horizon
        if recalled is not None:
            added[MEMORY] = recalled
        if horizon:
            added[STEPS_LEFT] = (
                array([steps_left], np.int64)
                if self.settings.for_table
                else array([steps_left / horizon], np.float32)
            )
        if self.is_flat:
            return np.concatenate([obs, *added.values()])
        if recalled is not None and self.settings.for_table:
            added[MEMORY] = recalled.astype(self.space[MEMORY].dtype)
        return (obs if isinstance(self.env_space, spaces.Dict) else {OBSERVATION: obs}) | added


class History:
    """A history is one episode's memory. `see` and `note` take turns, with values that have passed their guards."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self.steps_left = memory.settings.horizon or 0
        self._rows: Any = None
        self._features: Any = None

    def see(self, obs: Any) -> Any:
        """Return what the agent sees of the environment's next observation."""
        memory, recalled = self._memory, None
        if memory.n_rows:
            self._features = memory.features(obs)
            if self._rows is None:
                self._rows = memory.start(self._features)
            recalled = memory.recall(self._rows, self._features)
        return memory.seen(obs, recalled, min(max(self.steps_left, 0), memory.settings.horizon or 0))

    def note(self, action: Any) -> None:
        """Take in the action that was played on the latest observation."""
        memory = self._memory
        self.steps_left -= 1
        if memory.n_rows:
            self._rows = memory.remember(self._rows, self._features, memory.action_features(action))

    def after(self, action: Any, result: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        """Return a step's result as the agent gets it. With a horizon, a truncation becomes a termination."""
        obs, reward, terminated, truncated, info = result
        self.note(action)
        if truncated and self._memory.settings.horizon:
            terminated, truncated = True, False
        return self.see(obs), reward, terminated, truncated, info


def _is_real(space: Any) -> bool:
    return isinstance(space, spaces.Box) and space.low.dtype.kind == "f"


def _averaging(pixels: int) -> np.ndarray:
    block = math.ceil(pixels / _THUMBNAIL_SIDE)
    within = np.arange(pixels) // block == np.arange(math.ceil(pixels / block))[:, None]
    return (within / within.sum(axis=1, keepdims=True)).astype(np.float32)
