"""What the core asks of a plugin that records graphs."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np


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

    def torch(self, module: Any, *arrays: Any) -> Any:
        """Return a torch module's output."""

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
