"""Replacements for the functions that NumPy does not hand to a symbolic array by itself."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rlplug_onnx.symbolic.arrays import OPERATIONS, as_array, first_traced


def _array(given: Any, dtype: Any = None, *, ndmin: int = 0, **layout: Any) -> Any:
    array = as_array(given)
    return array.astype(dtype or array.dtype).reshape((1,) * (ndmin - array.ndim) + array.shape)


def _either(original: Callable[..., Any], for_symbols: Callable[..., Any]) -> Callable[..., Any]:
    def either(*arguments: Any, **options: Any) -> Any:
        is_symbolic = first_traced([arguments, options]) is not None
        return (for_symbols if is_symbolic else original)(*arguments, **options)

    return either


REPLACEMENTS = {
    id(function): _either(function, _array)
    for function in (np.array, np.asarray, np.asanyarray, np.ascontiguousarray)
} | {id(np.take): _either(np.take, OPERATIONS[np.take])}
"""They are found by the id of NumPy's own function, since not every object can be hashed."""
