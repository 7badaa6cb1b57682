"""A guard checks an observation or an action against its space, and returns a copy that its maker cannot change."""

import copy
import math
from collections.abc import Callable, Iterable
from functools import lru_cache
from operator import le, lt
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
from gymnasium import Space, spaces

from rlplug.spaces.batches import ARRAY_SPACES, Batcher
from rlplug.spaces.leaves import ranges
from rlplug.spaces.sets import MAX_ROWS, is_set

Guard = Callable[[Any], Any]


class BadValue(Exception):
    """This error says that a value is not what the environment declared. The monitor adds the step to it."""

    def __init__(self, field: str, value: Any, complaint: str) -> None:
        shown = " ".join(repr(value).split())
        super().__init__(f"{field} is {shown:.120}, {complaint}")
        self.row: int | None = None
        """In a batch, this is the row that holds the value."""

    @property
    def place(self) -> str:
        """These words name the environment, if the value is a row of a batch, and end in a comma."""
        return "" if self.row is None else f"in environment {self.row}, "

    def in_row(self, row: int) -> Self:
        self.row = row
        return self


def guard_for(space: Space[Any], field: str = "obs", *, clip: bool = False) -> Guard:
    """Return a guard for `space`. With `clip` it clips a Box's values, and otherwise it ignores their bounds."""
    if isinstance(space, spaces.Discrete):
        return _discrete_guard(space, field)
    if isinstance(space, spaces.Box):
        return _clipping_guard(space, field) if clip else _box_guard(space, field)
    if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        return _multi_guard(space, field)
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return _nested_guard(space, field, clip)
    return _set_guard(space, field) if is_set(space) else copy.deepcopy


def _set_guard(space: Any, field: str) -> Guard:
    row = space.feature_space

    @lru_cache(maxsize=256)
    def table_guard(rows: int) -> Guard:
        return _box_guard(SimpleNamespace(shape=(rows, *row.shape), dtype=row.dtype), field)

    def guard(value: Any) -> Any:
        try:
            rows = len(value)
        except TypeError:
            raise BadValue(field, value, "which is not a sequence of rows") from None
        if rows > MAX_ROWS:
            raise BadValue(f"the number of rows in {field}", rows, f"and the limit is {MAX_ROWS:,}")
        table = table_guard(rows)(value) if rows else np.zeros((0, *row.shape), row.dtype)
        return table if space.stack else tuple(table)

    return guard


def _discrete_guard(space: Any, field: str) -> Guard:
    low, high = int(space.start), int(space.start) + int(space.n)

    def guard(value: Any) -> int:
        if type(value) is int and low <= value < high:
            return value
        try:
            number = int(value)
            if number == value and low <= number < high:
                return number
        except TypeError, ValueError, OverflowError:
            pass
        raise BadValue(field, value, f"which is not in {space}")

    return guard


def _box_guard(space: Any, field: str) -> Guard:
    shape, dtype, real = space.shape, space.dtype, space.dtype.kind == "f"
    short = len(shape) == 1 and shape[0] <= 32

    def guard(value: Any) -> np.ndarray:
        try:
            array = np.array(value, dtype if real else None)
        except TypeError, ValueError:
            raise BadValue(field, value, "which is not an array of numbers") from None
        if array.shape != shape:
            raise BadValue(field, value, f"of shape {array.shape}, but its space has shape {shape}")
        if real:
            # For a few numbers, Python's sum is quicker than NumPy's test. So are bytes than all().
            if not (short and math.isfinite(sum(array.tolist()))) and 0 in np.isfinite(array).tobytes():
                raise BadValue(field, value, "which is not finite")
        elif array.dtype != dtype:
            try:
                with np.errstate(invalid="ignore"):
                    whole = array.astype(dtype)
                if not (whole != array).any():
                    return whole
            except TypeError, ValueError, OverflowError:
                pass
            raise BadValue(field, value, f"which does not fit its space's dtype, {dtype}")
        return array

    return guard


def _clipping_guard(space: Any, field: str) -> Guard:
    as_array, low, high = _box_guard(space, field), space.low, space.high
    short_shape, dtype = low.shape if low.ndim == 1 and len(low) <= 32 else None, space.dtype
    bounds = [*zip(low.tolist(), high.tolist())] if short_shape and space.is_bounded() else None

    def guard(value: Any) -> np.ndarray:
        if bounds and type(value) is np.ndarray and value.shape == short_shape and value.dtype == dtype:
            for number, (lowest, highest) in zip(value.tolist(), bounds):
                if not lowest <= number <= highest:
                    break
            else:
                return value.copy()
        array = as_array(value)
        return np.minimum(np.maximum(array, low, out=array), high, out=array)

    return guard


def _multi_guard(space: Any, field: str) -> Guard:
    lows, sizes = ranges(space) or ([], [])
    ends = [low + size for low, size in zip(lows, sizes)]
    as_array = _box_guard(space, field)

    def guard(value: Any) -> np.ndarray:
        array = as_array(value)
        values = array.ravel().tolist()
        if all(map(le, lows, values)) and all(map(lt, values, ends)):
            return array
        raise BadValue(field, value, f"which is not in {space}")

    return guard


def _nested_guard(space: Any, field: str, clip: bool) -> Guard:
    is_dict = isinstance(space, spaces.Dict)
    keys = list(space.spaces) if is_dict else list(range(len(space.spaces)))
    guards = [(key, guard_for(space[key], f"{field}[{key!r}]", clip=clip)) for key in keys]

    def guard(value: Any) -> Any:
        try:
            parts = [guard_part(value[key]) for key, guard_part in guards]
        except KeyError, IndexError, TypeError:
            raise BadValue(field, value, f"but its space has the parts {keys}") from None
        return dict(zip(keys, parts)) if is_dict else tuple(parts)

    return guard


class BatchGuard:
    """Does for a batch what `guard_for` does for one value. Only a batch that is at fault is checked row by row."""

    def __init__(self, space: Any, field: str = "obs", *, clip: bool = False) -> None:
        self._space, self._field, self._guard = space, field, guard_for(space, field, clip=clip)
        self._parts: dict[Any, BatchGuard] | None = None
        if isinstance(space, spaces.Dict | spaces.Tuple):
            parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
            self._parts = {key: BatchGuard(part, f"{field}[{key!r}]", clip=clip) for key, part in parts}
        self._is_array, self._is_box = isinstance(space, ARRAY_SPACES), isinstance(space, spaces.Box)
        self._clips, self._is_real = clip and self._is_box, self._is_box and space.dtype.kind == "f"
        if self._is_array and not self._is_box:
            lows, sizes = np.array(ranges(space)).reshape((2, *space.shape))
            self._lowest, self._highest = lows, lows + sizes - 1

    def __call__(self, batch: Any, rows: int) -> Any:
        if self._parts is not None:
            return self._nested(batch, rows, self._parts)
        if self._is_array and (array := self._sound_array(batch, rows)) is not None:
            return array
        if not hasattr(batch, "__len__") or getattr(batch, "ndim", 1) == 0 or len(batch) != rows:
            raise BadValue(self._field, batch, f"which does not have a row for each of {rows} environments")
        return self.stacked((batch[row] for row in range(rows)), range(rows))

    def stacked(self, members: Iterable[Any], rows: Iterable[Any]) -> Any:
        """Check single values, which belong in these rows, and return them as a batch."""
        checked = []
        for member, row in zip(members, rows):
            try:
                checked.append(self._guard(member))
            except BadValue as fault:
                raise fault.in_row(int(row)) from None
        return Batcher(self._space).stack(checked)

    def _sound_array(self, batch: Any, rows: int) -> np.ndarray | None:
        """Return a copy of the batch in the space's dtype, or None unless it is plainly right."""
        space = self._space
        try:
            given = np.asarray(batch)
        except TypeError, ValueError:
            return None
        if given.shape != (rows, *space.shape) or given.dtype.kind not in "fiub":
            return None
        if self._is_real:
            array = given.astype(space.dtype, order="C")
            is_sound = 0 not in np.isfinite(array).tobytes()
        elif self._is_box or given.dtype.kind == "f":
            with np.errstate(invalid="ignore"):
                array = given.astype(space.dtype, order="C")
            is_sound = given.dtype == space.dtype or bool((array == given).all())
        else:
            array, is_sound = given.astype(space.dtype, order="C"), True
        if not self._is_box:
            is_sound = is_sound and 1 not in ((given < self._lowest) | (given > self._highest)).tobytes()
        if self._clips:
            np.minimum(np.maximum(array, space.low, out=array), space.high, out=array)
        return array if is_sound else None

    def _nested(self, batch: Any, rows: int, parts: dict[Any, BatchGuard]) -> Any:
        try:
            given = [batch[key] for key in parts]
        except KeyError, IndexError, TypeError:
            raise BadValue(self._field, batch, f"but its space has the parts {[*parts]}") from None
        checked = [guard(part, rows) for guard, part in zip(parts.values(), given)]
        return dict(zip(parts, checked)) if isinstance(self._space, spaces.Dict) else tuple(checked)
