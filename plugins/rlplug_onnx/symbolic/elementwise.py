"""Operations on each element by itself."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rlplug_onnx.symbolic.arrays import (
    OPERATIONS,
    Traced,
    as_array,
    as_traced,
    dummy,
    first_traced,
    graph_of,
    implements,
    operand,
    working_dtype,
)

_ARITHMETIC = {
    np.add: "Add", np.subtract: "Sub", np.multiply: "Mul", np.power: "Pow",
    np.negative: "Neg", np.positive: "Identity", np.absolute: "Abs", np.fabs: "Abs", np.sign: "Sign",
    np.sqrt: "Sqrt", np.exp: "Exp", np.log: "Log", np.tanh: "Tanh", np.sin: "Sin",
}  # fmt: skip
_ONLY_FLOAT32 = {
    np.arcsin: "Asin", np.arccos: "Acos", np.arctan: "Atan",
    np.sinh: "Sinh", np.cosh: "Cosh", np.arctanh: "Atanh",
}  # fmt: skip
_ROUNDING = {np.floor: "Floor", np.ceil: "Ceil", np.rint: "Round"}
_COMPARISONS = {
    np.equal: "Equal", np.less: "Less", np.less_equal: "LessOrEqual",
    np.greater: "Greater", np.greater_equal: "GreaterOrEqual",
}  # fmt: skip
_LOGIC = {np.logical_and: "And", np.logical_or: "Or", np.logical_xor: "Xor", np.logical_not: "Not"}
_BITWISE = {np.bitwise_and: "And", np.bitwise_or: "Or", np.bitwise_xor: "Xor", np.invert: "Not"}


def _expected(function: Any, *values: Any) -> np.ndarray:
    """Return an array of the type and shape that NumPy would give."""
    with np.errstate(all="ignore"):
        return np.asarray(function(*map(dummy, values)))


def _apply(operator: str, values: Any, dtype: Any, shape: tuple[int, ...], gives: Any = None) -> Traced:
    graph = graph_of(values)
    tensor = graph.node(operator, *(operand(value, dtype, len(shape)) for value in values))
    return Traced(graph, tensor, gives or dtype, shape)


def _arithmetic(ufunc: Any, operator: str, *values: Any, within: Any = None) -> Traced:
    like = _expected(ufunc, *values)
    return _apply(operator, values, within or working_dtype(like.dtype), like.shape).astype(like.dtype)


@implements(np.true_divide)
def _divide(first: Any, second: Any) -> Traced:
    if first_traced(first) is None:  # onnxruntime would turn `1 / x * y` into `y / x`, which rounds otherwise
        first = as_traced(graph_of(second), np.asarray(first, _expected(np.true_divide, first, second).dtype))
    return _arithmetic(np.true_divide, "Div", first, second)


def _rounding(ufunc: Any, operator: str, value: Traced) -> Traced:
    return _arithmetic(ufunc, operator if value.dtype.kind == "f" else "Identity", value)


def _comparison(ufunc: Any, operator: str, *values: Any) -> Traced:
    common = _expected(np.add, *(value if type(value) is not int else 0 for value in values))
    if common.dtype.kind == "f":  # a Python number is rounded to the array's type first
        values = tuple(as_array(value).astype(common.dtype) for value in values)
    return _apply(operator, values, working_dtype(common.dtype), common.shape, np.bool_)


def _logic(ufunc: Any, operator: str, *values: Any) -> Traced:
    return _apply(operator, values, np.bool_, _expected(ufunc, *values).shape)


def _bitwise(ufunc: Any, operator: str, *values: Any) -> Traced:
    if _expected(ufunc, *values).dtype == np.bool_:
        return _logic(ufunc, operator, *values)
    return _arithmetic(ufunc, f"Bitwise{operator}", *values)


def _register(operation: Callable[..., Any], operators: dict[Any, str]) -> None:
    OPERATIONS.update({ufunc: partial(operation, ufunc, name) for ufunc, name in operators.items()})


_register(_arithmetic, _ARITHMETIC)
_register(partial(_arithmetic, within=np.float32), _ONLY_FLOAT32)
_register(_rounding, _ROUNDING)
_register(_comparison, _COMPARISONS)
_register(_logic, _LOGIC)
_register(_bitwise, _BITWISE)


@implements(np.where)
def _where(condition: Any, chosen: Any, otherwise: Any) -> Traced:
    like, graph = _expected(np.where, condition, chosen, otherwise), graph_of(condition, chosen, otherwise)
    dtype = working_dtype(like.dtype)
    choices = [operand(value, dtype, like.ndim) for value in (chosen, otherwise)]
    tensor = graph.node("Where", operand(condition, np.bool_, like.ndim), *choices)
    return Traced(graph, tensor, dtype, like.shape).astype(like.dtype)


@implements(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, dtype: Any = None, **bounds: Any) -> Any:
    low, high = bounds.get("min", a_min), bounds.get("max", a_max)
    a = a if low is None else np.maximum(a, low)
    a = a if high is None else np.minimum(a, high)
    return a.astype(dtype or a.dtype)


def _extreme(ufunc: Any, operator: str, beats: Any, first: Any, second: Any) -> Any:
    if _expected(ufunc, first, second).dtype.kind == "f":
        return _arithmetic(ufunc, operator, first, second)
    return np.where(beats(first, second), first, second)


@implements(np.divmod)
def _divmod(first: Any, second: Any) -> tuple[Any, Any]:
    like = _expected(np.remainder, first, second)
    dtype, graph = working_dtype(like.dtype), graph_of(first, second)
    a, b = (as_array(value).astype(like.dtype).astype(dtype) for value in (first, second))
    if dtype.kind == "f":
        # NumPy's own steps. The floor of a rounded quotient would make 1 // 0.1 ten, and it is nine.
        rest: Any = Traced(
            graph,
            graph.node("Mod", *(operand(x, dtype, like.ndim) for x in (a, b)), fmod=1),
            dtype,
            like.shape,
        )
        wraps = (rest != 0) & ((rest < 0) != (b < 0))
        near = (a - rest) / b - wraps
        quotient = np.where(b == 0, a / b, np.floor(near) + (near - np.floor(near) > 0.5))
        rest = np.where(wraps, rest + b, rest)
    else:
        # NumPy gives zeros for a divisor of zero, where a runtime fails. ONNX rounds a quotient towards zero.
        divisor = np.where(b == 0, 1, b)
        rest = _apply("Mod", (a, divisor), dtype, like.shape)
        quotient = _apply("Div", (a - rest, divisor), dtype, like.shape) * (b != 0)
    return quotient.astype(like.dtype), rest.astype(like.dtype)


@implements(np.round, np.around)
def _round(a: Traced, decimals: int = 0) -> Any:
    if a.dtype.kind != "f" and decimals >= 0:
        return a.copy()
    a, scale = a.copy(), 10.0 ** abs(decimals)
    return (np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale).astype(a.dtype)


def _logarithm(base: float, x: Any) -> Any:
    """Return a logarithm that is whole for a power of the base, as a quotient of logarithms need not be."""
    near = np.log(x) / math.log(base)
    return np.where(base ** np.rint(near) == x, np.rint(near), near)


def _in_float64(ufunc: Any, formula: Callable[..., Any], *values: Any) -> Any:
    """Apply a formula in float64, because it would lose digits in float32."""
    result = formula(*(as_array(value).astype(np.float64) for value in values))
    return result.astype(_expected(ufunc, *values).dtype)


def _unless_tiny(x: Any, formula: Any) -> Any:
    """Return x itself near zero, where the function equals it and adding 1 would round it away."""
    return np.where(abs(x) < 1e-8, x, formula)


_FORMULAS: dict[Any, Callable[..., Any]] = {
    np.cos: lambda x: np.sin(x + math.pi / 2),
    np.tan: lambda x: np.sin(x) / np.cos(x),
    np.log1p: lambda x: _unless_tiny(x, np.log(1 + x)),
    np.expm1: lambda x: _unless_tiny(x, np.exp(x) - 1),
    np.log2: partial(_logarithm, 2.0),
    np.log10: partial(_logarithm, 10.0),
    np.arcsinh: lambda x: _unless_tiny(x, np.sign(x) * np.log(abs(x) + np.sqrt(x * x + 1))),
    np.hypot: lambda x, y: np.sqrt(x * x + y * y),
    np.logaddexp: lambda x, y: np.maximum(x, y) + np.log1p(np.exp(-abs(x - y))),
    np.trunc: lambda x: np.sign(x) * np.floor(abs(x)),
}
OPERATIONS.update({ufunc: partial(_in_float64, ufunc, formula) for ufunc, formula in _FORMULAS.items()})
OPERATIONS.update(
    {
        np.maximum: partial(_extreme, np.maximum, "Max", np.greater),
        np.minimum: partial(_extreme, np.minimum, "Min", np.less),
        np.not_equal: lambda x, y: ~np.equal(x, y),
        np.square: lambda x: x * x,
        np.floor_divide: lambda x, y: _divmod(x, y)[0],
        np.remainder: lambda x, y: _divmod(x, y)[1],
        np.isnan: lambda x: x != x,
        np.isinf: lambda x: abs(x) == np.inf,
        np.isfinite: lambda x: abs(x) < np.inf,
    }
)
