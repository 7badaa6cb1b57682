"""Reads the values that RL Zoo's presets write as Python, without running any of it."""

import ast
from typing import Any


def as_data(given: Any) -> Any:
    """Text such as `dict(net_arch=[64, 64], activation_fn=nn.ReLU)` as a mapping, with classes as their names."""
    if not isinstance(given, str):
        return given
    try:
        # A preset may spread one value over several lines.
        return _value(ast.parse(f"({given}\n)", mode="eval").body)
    except SyntaxError, RecursionError, MemoryError, TypeError:
        raise ValueError("should be a mapping, or one in Python's notation such as dict(a=1)") from None


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value=None | bool() | int() | float() | str() as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item) for item in items]
        case ast.Dict(keys=keys, values=values) if all(keys):
            return {_value(key): _value(item) for key, item in zip(keys, values)}
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=named) if all(item.arg for item in named):
            return {item.arg: _value(item.value) for item in named}
        case ast.Name(id=name):
            return name
        case ast.Attribute(value=ast.Name() | ast.Attribute() as owner, attr=name):
            return f"{_value(owner)}.{name}"
    shown = ast.unparse(node) if node else ""
    raise ValueError(f"should hold only values and the names of classes, not code such as {shown:.60}")
