"""This module has the Adam optimiser, for any set of networks and loose parameters."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rlplug.errors import RlplugError
from rlplug.nn.backend import Adam, AdamSettings
from rlplug.nn.compiled.adam import FlatAdam
from rlplug.nn.inputs import as_rows
from rlplug.nn.network import Network
from rlplug.nn.weights import Weights, saved_like


class Parameter:
    """A parameter is an array that is learned outside any network, such as a temperature or a policy's log std."""

    def __init__(self, value: Any) -> None:
        self._shape = np.shape(value)
        self.flat = np.array(value, np.float32).ravel()
        self.gradient = np.zeros_like(self.flat)
        self.has_gradient = False

    @property
    def value(self) -> np.ndarray:
        """This is the array, in the shape that it was given in. It changes in place."""
        return self.flat.reshape(self._shape)

    def backward(self, gradient: Any) -> None:
        """Add a loss's gradient with respect to `value` to what the optimiser's next step uses."""
        given = as_rows(gradient, self._shape or (1,), "The gradient").ravel()
        self.gradient[:] = self.gradient + given if self.has_gradient else given
        self.has_gradient = True

    def zero_grad(self) -> None:
        self.has_gradient = False

    def named(self, flat: np.ndarray) -> Weights:
        return {"value": flat.reshape(self._shape)}

    def state_dict(self) -> dict[str, Any]:
        return {"value": self.value.copy()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.value[...] = saved_like(state, "value", self._shape)


class Optimiser:
    """This is Adam, as torch has it, after the gradient of all `parts` together is clipped to `max_grad_norm`."""

    def __init__(
        self,
        parts: Sequence[Network | Parameter],
        max_grad_norm: float | None = None,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        epsilon: float = 1e-8,
    ) -> None:
        if not isinstance(parts, Sequence) or not all(isinstance(p, Network | Parameter) for p in parts):
            raise RlplugError(f"An optimiser takes a list of networks and parameters, and not {parts!r}.")
        if len({*map(id, parts)}) < len(parts):
            raise RlplugError("An optimiser was given the same network or parameter twice.")
        if not (all(0 <= beta < 1 for beta in betas) and epsilon > 0):
            raise RlplugError(
                f"Adam needs betas from 0 to below 1 and an epsilon above 0: {betas}, {epsilon}."
            )
        if max_grad_norm is not None and not max_grad_norm > 0:
            raise RlplugError(f"max_grad_norm = {max_grad_norm}, but it should be above 0, or None.")
        settings = AdamSettings(float(betas[0]), float(betas[1]), float(epsilon))
        self._max_norm = max_grad_norm
        self._parts = [_Part(part, settings) for part in parts]

    def step(self, learning_rate: float) -> None:
        """Move each part that has had a `backward` since the last step, and clear its gradient."""
        due, squares, max_norm = [], 0.0, self._max_norm
        for part in self._parts:
            if part.weights.has_gradient:
                due.append(part)
                squares += part.adam.squared_norm() if max_norm else 0.0
        if not due:
            raise RlplugError("The optimiser has no gradient to step by. Call backward first.")
        if not 0 <= learning_rate < math.inf:
            raise RlplugError(f"learning_rate = {learning_rate}, but it should be a number from 0 up.")
        norm = math.sqrt(squares) + 1e-6
        scale = max_norm / norm if max_norm and norm > max_norm else 1.0
        for part in due:
            part.steps += 1
            part.adam.step(float(learning_rate), scale, part.steps)
            part.weights.zero_grad()

    def state_dict(self) -> dict[str, Any]:
        states = [(part.steps, *part.adam.moments()) for part in self._parts]
        return {"resume": [dict(zip(("steps", "mean", "square"), state)) for state in states]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if "resume" in state:
            for part, saved in zip(self._parts, state["resume"], strict=True):
                part.steps = saved["steps"]
                part.adam.load(part.steps, saved["mean"], saved["square"])


class _Part:
    """This is one network or parameter, with its Adam moments and the number of steps that have moved it."""

    def __init__(self, part: Network | Parameter, settings: AdamSettings) -> None:
        self.weights = part._backend if isinstance(part, Network) else part
        self.adam: Adam = (
            part._backend.adam(settings) if isinstance(part, Network) else FlatAdam(part, settings)
        )
        self.steps = 0
