"""These protocols say what a network and an optimiser need of a back end."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np

from rlplug.nn.inputs import Encoder, Inputs
from rlplug.nn.weights import Weights


class AdamSettings(NamedTuple):
    """These are the decays of Adam's two moments, and the number that keeps it from dividing by zero."""

    beta1: float
    beta2: float
    epsilon: float


class Adam(Protocol):
    """This holds Adam's moments for one network or parameter, and applies its gradient."""

    def squared_norm(self) -> float:
        """Return the squared norm of the gradient that has accumulated since the last step."""

    def step(self, learning_rate: float, scale: float, step: int) -> None:
        """Take Adam's step number `step` against the gradient times `scale`."""

    def moments(self) -> tuple[Weights, Weights]:
        """Return copies of the running means of the gradient and of its square, named like the weights."""

    def load(self, steps: int, mean: Weights, square: Weights) -> None: ...


class Function(Protocol):
    """A function is a set of weights that turns inputs into outputs. Its arguments have been checked."""

    def outputs(self, inputs: Inputs, extra: np.ndarray) -> np.ndarray: ...

    def for_one(self, encoder: Encoder) -> Callable[[Any], np.ndarray]:
        """Return a quick function from one observation to its outputs, which may be the same array each time."""

    def weights(self) -> Weights:
        """Return a copy of the weights, with the same names and shapes in either back end."""

    def load(self, weights: Weights) -> None: ...


class TargetFunction(Function, Protocol):
    """This is a back end's target network."""

    table: Any
    """This is its `LaggingTable`, whose rows catch up lazily, or None."""

    def follow(self, tau: float) -> None: ...


class Backend(Function, Protocol):
    """This is a back end's online network, which can learn."""

    name: str
    kept_rows: int
    """This is the batch size of the pass that `forward` kept. It is 0 once the weights have changed."""
    has_gradient: bool

    def forward(self, inputs: Inputs, extra: np.ndarray, seed: int) -> np.ndarray:
        """Return the outputs, and keep what `backward` needs. Dropout draws from `seed`."""

    def backward(self, gradient: np.ndarray, to_weights: bool, to_extra: bool) -> np.ndarray | None: ...

    def shrink_inputs(self, count: int, kept: float) -> None:
        """Multiply the first dense layer's weights for its first `count` inputs by `kept`."""

    def zero_grad(self) -> None:
        """Drop the gradient, which a step has used up, and the kept pass, which is now out of date."""

    def adam(self, settings: AdamSettings) -> Adam: ...

    def target(self) -> TargetFunction: ...

    def running(self) -> AbstractContextManager[Any]:
        """Return a context in which the libraries' global settings, such as thread counts, suit this network."""
