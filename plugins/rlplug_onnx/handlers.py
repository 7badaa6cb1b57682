"""Keeps `except` from putting a branch into the graph that real observations would not take."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dis import opmap
from types import FrameType
from typing import Any

from rlplug_onnx.copying import is_own_class, runs_copied_code
from rlplug_onnx.symbolic.arrays import Traced, Untraceable

# These come of the values, so real arrays raise them too.
_OF_VALUES = (
    LookupError,
    ArithmeticError,
    ValueError,
    AssertionError,
    StopIteration,
    GeneratorExit,
    ImportError,
)


@contextmanager
def nothing_swallowed() -> Iterator[None]:
    """Raises again any error that symbolic arrays caused, and that copied code caught. It watches only this thread."""
    errors: list[BaseException] = []

    def watch(frame: FrameType, event: str, details: Any) -> Any:
        if event == "exception" and _comes_of_tracing(details[1]):
            errors.append(details[1])
        return watch if runs_copied_code(frame) and _has_handler(frame) else None

    before = sys.gettrace()
    sys.settrace(watch)
    try:
        yield
    finally:
        sys.settrace(before)
        if errors:
            raise errors[0]


def may_catch() -> bool:
    """Whether copied code that has an `except` or a `with` is running."""
    frame: FrameType | None = sys._getframe()
    while frame and not (runs_copied_code(frame) and _has_handler(frame)):
        frame = frame.f_back
    return frame is not None


def _has_handler(frame: FrameType) -> bool:
    return opmap["PUSH_EXC_INFO"] in frame.f_code.co_code[::2]


def _comes_of_tracing(error: BaseException) -> bool:
    if isinstance(error, AttributeError):
        return isinstance(error.obj, Traced)
    if isinstance(error, Untraceable) or isinstance(error.__cause__, Untraceable):
        return True
    return not isinstance(error, _OF_VALUES) and not is_own_class(type(error))
