"""What a network and an optimiser need of a back end."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np

from rlplug.nn.inputs import Encoder, Inputs
from rlplug.nn.layers import Weights


class AdamSettings(NamedTuple):
    """The decays of Adam's two moments, and the number that keeps it from dividing by zero."""

    beta1: float
    beta2: float
    epsilon: float


class Adam(Protocol):
    """Adam's moments for one network or parameter, and the step that uses up its gradient."""

    steps: int

    def squared_norm(self) -> float:
        """Of the gradient that has gathered since the last step."""

    def step(self, learning_rate: float, scale: float) -> None:
        """Step against the gradient times `scale`."""

    def timesteps(self) -> tuple[Weights, Weights]:
        """The running means of the gradient and of its square, named like the weights."""

    def load(self, steps: int, mean: Weights, square: Weights) -> None: ...


class Function(Protocol):
    """Weights that turn inputs into outputs. All arrays that it is given have been checked."""

    def outputs(self, inputs: Inputs, extra: np.ndarray) -> np.ndarray: ...

    def for_one(self, encoder: Encoder) -> Callable[[Any], np.ndarray]:
        """A quick function from one observation to its outputs, which it may give in the same array each time."""

    def weights(self) -> Weights:
        """A copy, with the same names and shapes in either back end."""

    def load(self, weights: Weights) -> None: ...


class TargetCopy(Function, Protocol):
    """A copy of a back end's weights that trails them."""

    def follow(self, tau: float) -> None: ...

    def lag(self) -> dict[str, Any] | None:
        """What `weights` rounds away, and an exact resume needs."""

    def load_lag(self, lag: dict[str, Any]) -> None: ...


class Backend(Function, Protocol):
    """A network that can learn."""

    name: str
    kept_rows: int
    """The rows of the pass that `forward` kept. It is 0 once the weights have changed."""
    has_gradient: bool

    def forward(self, inputs: Inputs, extra: np.ndarray, seed: int) -> np.ndarray:
        """Like `outputs`, but it keeps what `backward` needs. Dropout draws from `seed`."""

    def backward(self, gradient: np.ndarray, to_weights: bool, to_extra: bool) -> np.ndarray | None: ...

    def zero_grad(self) -> None:
        """Drop the gradient, which a step has used up, and the kept pass, which is now out of date."""

    def adam(self, settings: AdamSettings) -> Adam: ...

    def target_copy(self) -> TargetCopy: ...

    def running(self) -> AbstractContextManager[Any]:
        """Within it, the libraries' global settings, such as thread counts, suit this network."""
