"""Presents any task's actions in a form that SB3 takes. What it takes well already is left as it is."""

from abc import ABC, abstractmethod
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from rlplug import Task

Wanted = Literal["any", "finite", "enumerated", "continuous"]

# A fresh Gaussian policy draws around zero with a deviation of one, which covers ranges of this reach.
_LEAST_REACH, _MOST_REACH = 0.25, 5.0
_STANDS_FOR_NO_BOUND = 1e6


def why_actions_do_not_fit(task: Task, wanted: Wanted, uses_masks: bool) -> str | None:
    coder, space = task.actions, task.action_space
    if wanted == "enumerated" or (wanted == "finite" and coder.count is None):
        return coder.why_not_enumerable()
    if coder.count is not None and wanted != "continuous":
        return coder.why_not_enumerable() if _must_list(task, uses_masks) else None
    if reason := coder.why_not_encodable():
        return reason
    if not any(isinstance(leaf.space, spaces.Box) for leaf in coder.leaves):
        return f"it needs continuous actions, and these are {space}"
    if not coder.n_numbers and not coder.sizes:
        return f"there is nothing to choose in {space}"
    # A Gaussian policy never looks at how far away a finite bound is, and a stored run has lived with its own.
    finite = all(leaf.space.is_bounded() for leaf in coder.leaves if isinstance(leaf.space, spaces.Box))
    return None if finite and (wanted == "any" or task.stored_format) else coder.why_not_bounded()


def _must_list(task: Task, uses_masks: bool) -> bool:
    """Masks over whole actions may rule out any combination, which no flags of the entries can say."""
    return uses_masks and task.masked and not task.masked_by_entry


class Actions(ABC):
    """A translation: the `space` that SB3 chooses from, and each of its choices as the environment's action."""

    space: Any

    def __init__(self, task: Task) -> None:
        self._coder = task.actions

    @abstractmethod
    def decode(self, chosen: Any) -> Any: ...

    @abstractmethod
    def encode(self, action: Any) -> Any:
        """A choice that `decode` turns into `action`."""

    def flags(self, mask: np.ndarray | None) -> np.ndarray:
        """A mask from the core, as sb3-contrib takes it for `space`."""
        return self._coder.entry_flags(mask)


class _Listed(Actions):
    """Every action has a number."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.space = spaces.Discrete(task.n_actions)

    def encode(self, action: Any) -> Any:
        return self._coder.index(action)

    def decode(self, chosen: Any) -> Any:
        return self._coder.action(chosen.item())

    def flags(self, mask: np.ndarray | None) -> np.ndarray:
        if mask is None:
            return np.ones(self.space.n, np.bool_)
        return self._coder.action_flags(mask) if self._coder.is_by_entry(mask) else mask


class _Entries(Actions):
    """Each discrete entry is chosen by itself."""

    def __init__(self, task: Task, multi_binary: bool) -> None:
        super().__init__(task)
        binary = multi_binary and isinstance(task.action_space, spaces.MultiBinary)
        sizes = self._coder.sizes
        self.space = spaces.MultiBinary(len(sizes)) if binary else spaces.MultiDiscrete(sizes)

    def encode(self, action: Any) -> Any:
        return self._coder.entries(action)

    def decode(self, chosen: Any) -> Any:
        return self._coder.compose(chosen)


class _Numbers(Actions):
    """One Box: the action's numbers, and then what decides its entries.

    A choice among levels takes a score for each, and the highest wins. An entry of a Box, whose levels are
    in order, takes one number, which is rounded.
    """

    def __init__(self, task: Task, *, scales_itself: bool) -> None:
        super().__init__(task)
        coder = self._coder
        low, high = coder.low, coder.high
        reach = np.maximum(-low, high)
        suits = (low <= 0) & (high >= 0) & (reach >= _LEAST_REACH) & (reach <= _MOST_REACH)
        boundless = (np.minimum(-low, high) >= _STANDS_FOR_NO_BOUND) | (reach >= 1e15)
        # SB3 computes in float32, in which a narrow range far from zero has too few values.
        resolved = high / 2 - low / 2 > 1e-4 * reach
        kept = resolved if scales_itself else suits | boundless
        self._middle = np.where(kept, 0, low / 2 + high / 2)
        self._radius = np.where(kept, 1, high / 2 - low / 2)

        self._ordered = [
            isinstance(leaf.space, spaces.Box)
            for leaf in coder.entry_leaves
            for _ in range(int(np.prod(leaf.space.shape)))
        ]
        widths = [1 if ordered else size for ordered, size in zip(self._ordered, coder.sizes)]
        self._edges = np.cumsum([coder.n_numbers, *widths]).tolist()
        dtypes = [leaf.space.dtype for leaf in coder.leaves if leaf.space.dtype.kind == "f"]
        dtype: Any = np.result_type(np.float32, *dtypes)
        ones = np.ones(sum(widths))
        self.space = spaces.Box(
            np.concatenate([np.where(kept, low, -1), -ones]).astype(dtype),
            np.concatenate([np.where(kept, high, 1), ones]).astype(dtype),
            dtype=dtype,
        )

    def encode(self, action: Any) -> Any:
        coder = self._coder
        scores = [
            [(2 * level + 1) / size - 1] if ordered else (np.arange(size) == level) - 0.5
            for level, size, ordered in zip(coder.entries(action), coder.sizes, self._ordered)
        ]
        return np.concatenate([(coder.values(action) - self._middle) / self._radius, *scores])

    def decode(self, chosen: Any) -> Any:
        entries = [
            np.minimum(np.maximum((chosen[start] + 1) / 2 * size, 0), size - 1).astype(np.int64)
            if ordered
            else chosen[start:end].argmax()
            for (start, end), size, ordered in zip(pairwise(self._edges), self._coder.sizes, self._ordered)
        ]
        return self._coder.from_values(entries, self._middle + self._radius * chosen[: self._edges[0]])


class _Unscaled(Actions):
    """A Box as it is."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.space = spaces.flatten_space(task.action_space)

    def encode(self, action: Any) -> Any:
        return spaces.flatten(self._coder.space, action)

    def decode(self, chosen: Any) -> Any:
        return spaces.unflatten(self._coder.space, chosen)


def actions_for(task: Task, wanted: Wanted, *, uses_masks: bool, multi_binary: bool) -> Actions:
    if task.actions.count is None or wanted == "continuous":
        return _Numbers(task, scales_itself=wanted == "continuous")
    if (
        wanted == "enumerated"
        or isinstance(task.action_space, spaces.Discrete)
        or _must_list(task, uses_masks)
    ):
        return _Listed(task)
    return _Entries(task, multi_binary)


def first_edition_actions(task: Task, wanted: Wanted, *, uses_masks: bool, multi_binary: bool) -> Actions:
    """The translation of stored runs that name no edition."""
    if task.actions.count is None:
        return _Unscaled(task)
    if uses_masks and task.masked:
        return _Listed(task)
    return actions_for(task, wanted, uses_masks=uses_masks, multi_binary=multi_binary)
