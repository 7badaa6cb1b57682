"""What the core asks of a plugin that records graphs."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np


class Rows(Protocol):
    """An input with any number of rows, which stands for each `Sequence` in `input_space` and for its mask.

    It has one spare row at its end. An array "for each row" stands for one row, and takes NumPy's functions.
    """

    def each(self) -> tuple[Any, Any]:
        """Return for each row its values as floats, and a float32 1. Both are 0 for the spare row."""

    def spread(self, array: Any) -> Any:
        """Return an observation's array for each row."""

    def total(self, each: Any) -> Any:
        """Return the sum over the rows."""

    def largest(self, each: Any) -> Any:
        """Return the maximum over the rows."""

    def stacked(self, each: Any, length: int) -> Any:
        """Return the rows but the spare one as one array, with zeros after them up to `length`."""

    def through(self, function: Callable[..., Any], *each: Any) -> Any:
        """Return for each row the result of a function that takes and gives all rows at once."""


class Graph(Protocol):
    """A graph under construction. Its symbolic arrays take NumPy's functions, and stand for one observation."""

    numpy: Any
    """NumPy, with an `array` and a `take` that accept symbolic values anywhere in their arguments."""

    def is_symbolic(self, value: Any) -> bool:
        """Return whether a value is a symbolic array, or holds one in its lists, tuples and dicts."""

    def run(
        self, function: Callable[..., list[Any]], arguments: tuple[Any, ...], replace: Callable[[Any], Any]
    ) -> list[Any]:
        """Record an agent's own code, on copies of the arguments. Each object that it meets goes through `replace`."""

    def once(self, function: Callable[..., Any], owner: Any, *arrays: Any) -> Any:
        """Return `function(owner, *arrays)`, which is not recorded again for the same owner and arrays."""

    def torch(self, module: Any, *arrays: Any, any_rows: bool = False) -> Any:
        """Return a torch module's output. With `any_rows`, the arrays' first axis may have any length."""

    def convolve(self, image: Any, kernels: np.ndarray, bias: np.ndarray, stride: int, padding: int) -> Any:
        """Convolve an image (channels, height, width) with kernels (outputs, channels, height, width)."""

    def network_output(self, array: Any, on_cpu: bool) -> Any:
        """Mark a network's output, which each runtime rounds in its own way."""

    def inexact(self, array: Any, error: Any) -> Any:
        """Mark an array that another runtime may get wrong by up to `error`."""

    def recall(self, name: str, shape: tuple[int, ...]) -> Any:
        """Return the float32 array that was remembered at the step before, or zeros at an episode's start."""

    def remember(self, name: str, array: Any) -> None:
        """Keep an array for the next step's `recall`."""
