"""Adapts any action space to one that SB3 supports. A space that it supports well is left as it is."""

from abc import ABC, abstractmethod
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from rlplug import Task

ActionKind = Literal["any", "finite", "enumerated", "continuous"]

# A fresh Gaussian policy draws around zero with a deviation of one, which covers ranges of this magnitude.
_MIN_MAGNITUDE, _MAX_MAGNITUDE = 0.25, 5.0
_UNBOUNDED = 1e6


def unsupported_actions(task: Task, kind: ActionKind, uses_masks: bool) -> str | None:
    coder, space = task.actions, task.action_space
    if kind == "enumerated" or (kind == "finite" and coder.count is None):
        return coder.why_not_enumerable()
    if coder.count is not None and kind != "continuous":
        return coder.why_not_enumerable() if _needs_joint_mask(task, uses_masks) else None
    if reason := coder.why_not_encodable():
        return reason
    if not any(isinstance(leaf.space, spaces.Box) for leaf in coder.leaves):
        return f"it needs continuous actions, and these are {space}"
    if not coder.n_numbers and not coder.sizes:
        return f"there is nothing to choose in {space}"
    # A Gaussian policy never looks at how far away a finite bound is, and a stored run keeps its bounds.
    finite = all(leaf.space.is_bounded() for leaf in coder.leaves if isinstance(leaf.space, spaces.Box))
    return None if finite and (kind == "any" or task.stored_format) else coder.why_not_bounded()


def _needs_joint_mask(task: Task, uses_masks: bool) -> bool:
    """Return whether the mask is over joint actions, which masks for each dimension cannot express."""
    return uses_masks and task.masked and not task.masked_by_entry


class ActionAdapter(ABC):
    """An adapter between the environment's actions and those of the `space` that SB3 sees."""

    space: Any

    def __init__(self, task: Task) -> None:
        self._coder = task.actions

    @abstractmethod
    def decode(self, sb3_action: Any) -> Any: ...

    @abstractmethod
    def encode(self, action: Any) -> Any:
        """Return an action of SB3's that `decode` turns into `action`."""

    def traced_decode(self, sb3_action: Any) -> Any:
        """Decode a symbolic action, for an export."""
        return self.decode(sb3_action)

    def action_masks(self, mask: np.ndarray | None) -> np.ndarray:
        """Convert a mask to the form that sb3-contrib takes for `space`."""
        return self._coder.entry_flags(mask)


class DiscreteActions(ActionAdapter):
    """SB3 sees a Discrete space, with an index for each joint action."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.space = spaces.Discrete(task.n_actions)

    def encode(self, action: Any) -> Any:
        return self._coder.index(action)

    def decode(self, sb3_action: Any) -> Any:
        return self._coder.action(sb3_action.item())

    def action_masks(self, mask: np.ndarray | None) -> np.ndarray:
        if mask is None:
            return np.ones(self.space.n, np.bool_)
        return self._coder.action_flags(mask) if self._coder.is_by_entry(mask) else mask


class MultiDiscreteActions(ActionAdapter):
    """SB3 chooses each discrete dimension separately."""

    def __init__(self, task: Task, multi_binary: bool) -> None:
        super().__init__(task)
        binary = multi_binary and isinstance(task.action_space, spaces.MultiBinary)
        sizes = self._coder.sizes
        self.space = spaces.MultiBinary(len(sizes)) if binary else spaces.MultiDiscrete(sizes)

    def encode(self, action: Any) -> Any:
        return self._coder.categories(action)

    def decode(self, sb3_action: Any) -> Any:
        return self._coder.compose(sb3_action)


class BoxActions(ActionAdapter):
    """SB3 sees one Box, with the continuous dimensions first and then those that decide the discrete ones.

    A categorical dimension takes a score for each category, and the highest wins. A dimension of an integer
    Box takes one value, which is rounded.
    """

    def __init__(self, task: Task, *, scales_itself: bool) -> None:
        super().__init__(task)
        coder = self._coder
        low, high = coder.low, coder.high
        magnitude = np.maximum(-low, high)
        suits = (low <= 0) & (high >= 0) & (magnitude >= _MIN_MAGNITUDE) & (magnitude <= _MAX_MAGNITUDE)
        unbounded = (np.minimum(-low, high) >= _UNBOUNDED) | (magnitude >= 1e15)
        # SB3 computes in float32, in which a narrow range far from zero has too few values.
        resolved = high / 2 - low / 2 > 1e-4 * magnitude
        kept = resolved if scales_itself else suits | unbounded
        self._middle = np.where(kept, 0, low / 2 + high / 2)
        self._radius = np.where(kept, 1, high / 2 - low / 2)

        self._ordered = [
            isinstance(leaf.space, spaces.Box)
            for leaf in coder.discrete_leaves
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
            [(2 * category + 1) / size - 1] if ordered else (np.arange(size) == category) - 0.5
            for category, size, ordered in zip(coder.categories(action), coder.sizes, self._ordered)
        ]
        return np.concatenate([(coder.values(action) - self._middle) / self._radius, *scores])

    def decode(self, sb3_action: Any) -> Any:
        return self._decode(sb3_action, self._middle, self._radius)

    def traced_decode(self, sb3_action: Any) -> Any:
        # A graph scales in float32, unless the space needs more.
        leaves = [leaf for leaf in self._coder.leaves if leaf not in self._coder.discrete_leaves]
        dtype = np.result_type(np.float32, *(leaf.space.dtype for leaf in leaves))
        return self._decode(sb3_action, self._middle.astype(dtype), self._radius.astype(dtype))

    def _decode(self, sb3_action: Any, middle: np.ndarray, radius: np.ndarray) -> Any:
        categories = [
            np.minimum(np.maximum((sb3_action[start] + 1) / 2 * size, 0), size - 1).astype(np.int64)
            if ordered
            else sb3_action[start:end].argmax()
            for (start, end), size, ordered in zip(pairwise(self._edges), self._coder.sizes, self._ordered)
        ]
        return self._coder.from_values(categories, middle + radius * sb3_action[: self._edges[0]])


def action_adapter(task: Task, kind: ActionKind, *, uses_masks: bool, multi_binary: bool) -> ActionAdapter:
    if task.actions.count is None or kind == "continuous":
        return BoxActions(task, scales_itself=kind == "continuous")
    if (
        kind == "enumerated"
        or isinstance(task.action_space, spaces.Discrete)
        or _needs_joint_mask(task, uses_masks)
    ):
        return DiscreteActions(task)
    return MultiDiscreteActions(task, multi_binary)
