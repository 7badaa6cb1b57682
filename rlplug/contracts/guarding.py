"""Puts the core's checks around the methods that an agent's author writes, once, when the class is defined."""

import inspect
from collections.abc import Callable
from functools import wraps
from types import FunctionType, MethodType
from typing import Any


def guard_method(cls: type, name: str, guard: Callable[..., Any]) -> None:
    """Make calls of `cls`'s method go through `guard(agent, method, *arguments)`. Those by `super()` do not."""
    method: Any = inspect.getattr_static(cls, name, None)
    is_written = isinstance(method, FunctionType) and not getattr(method, "__isabstractmethod__", False)
    if not is_written or hasattr(method, "unguarded"):
        return

    @wraps(method)
    def guarded(agent: Any, *arguments: Any, **named: Any) -> Any:
        if getattr(type(agent), name) is guarded:
            return guard(agent, method, *arguments, **named)
        return method(agent, *arguments, **named)

    guarded.unguarded = method  # type: ignore[attr-defined]
    setattr(cls, name, guarded)


def unguarded(method: Any) -> Any:
    """A bound method as its author wrote it, for a caller whose arguments the monitor has checked."""
    written = getattr(method, "unguarded", None)
    return MethodType(written, method.__self__) if written else method
