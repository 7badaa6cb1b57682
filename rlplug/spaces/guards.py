"""A guard checks an observation or an action against its space, and returns a copy that its maker cannot change."""

import copy
import math
from collections.abc import Callable
from operator import le, lt
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlplug.spaces.leaves import ranges

Guard = Callable[[Any], Any]


class BadValue(Exception):
    """This error says that a value is not what the environment declared. The monitor adds the step to it."""

    def __init__(self, field: str, value: Any, complaint: str) -> None:
        shown = " ".join(repr(value).split())
        super().__init__(f"{field} is {shown:.120}, {complaint}")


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
    return copy.deepcopy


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
