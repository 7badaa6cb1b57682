"""Keeps `except` from putting a branch into the graph that real observations would not take."""

import sys
from dis import opmap
from types import CodeType, FrameType
from typing import Any, Self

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


class ExceptionWatch:
    """A context that raises again any error which symbolic arrays caused and copied code caught.

    It watches only this thread. Watching slows every call, so it starts only once code with a handler is copied.
    """

    def __enter__(self) -> Self:
        self._previous_trace = sys.gettrace()
        self._errors: list[BaseException] = []
        return self

    def __exit__(self, *exception: object) -> None:
        if sys.gettrace() == self._trace:
            sys.settrace(self._previous_trace)
        self.raise_caught()

    def cover(self, code: CodeType) -> None:
        """Start watching if this code, or a function that it defines, has a handler."""
        if _has_handler(code):
            sys.settrace(self._trace)
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                self.cover(constant)

    def raise_caught(self) -> None:
        if self._errors:
            raise self._errors[0]

    def _trace(self, frame: FrameType, event: str, details: Any) -> Any:
        if type(frame.f_globals) is dict:  # most calls are not of copied code, and this is the quickest test
            return None
        if event == "exception" and _comes_of_tracing(details[1]):
            self._errors.append(details[1])
        return self._trace if _may_catch(frame) else None


def may_catch() -> bool:
    """Return whether copied code that has an `except` or a `with` is running."""
    frame: FrameType | None = sys._getframe()
    while frame and not _may_catch(frame):
        frame = frame.f_back
    return frame is not None


def _may_catch(frame: FrameType) -> bool:
    return runs_copied_code(frame) and _has_handler(frame.f_code)


def _has_handler(code: CodeType) -> bool:
    return opmap["PUSH_EXC_INFO"] in code.co_code[::2]


def _comes_of_tracing(error: BaseException) -> bool:
    if isinstance(error, AttributeError):
        return isinstance(error.obj, Traced)
    if isinstance(error, Untraceable) or isinstance(error.__cause__, Untraceable):
        return True
    return not isinstance(error, _OF_VALUES) and not is_own_class(type(error))
