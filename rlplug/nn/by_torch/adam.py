"""This module runs Adam on a torch module. It uses the functional form, as torch's optimisers import for a second."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.optim._functional import sparse_adam
from torch.optim.adam import adam

from rlplug.nn.backend import AdamSettings
from rlplug.nn.by_torch.devices import Graphs
from rlplug.nn.by_torch.tensors import as_arrays, fill
from rlplug.nn.weights import Weights

if TYPE_CHECKING:
    from rlplug.nn.by_torch.backend import TorchBackend


class TorchAdam:
    """This holds Adam's moments for one module, and applies its gradient. A sparse one moves only its own rows."""

    def __init__(self, backend: "TorchBackend", settings: AdamSettings) -> None:
        self._backend = backend
        beta1, beta2, epsilon = settings
        self._settings: dict[str, Any] = {"beta1": beta1, "beta2": beta2, "eps": epsilon, "maximize": False}
        # An MLP with no numeric input has an empty first weight, which the compiled back end saves too.
        weights = {name: p for name, p in backend.module.named_parameters() if p.requires_grad}
        self._mean = {name: torch.zeros_like(p) for name, p in weights.items()}
        self._square = {name: torch.zeros_like(p) for name, p in weights.items()}
        self._counts = {name: torch.zeros((), device=backend.device) for name in weights}
        self._graphs = Graphs(backend.device, backend.graphs.captures)

    def _gradient_values(self) -> list[Tensor]:
        return [g.values() if g.is_sparse else g for g in self._backend.gradients.values()]

    def squared_norm(self) -> float:
        return float(torch.nn.utils.get_total_norm(self._gradient_values(), foreach=True)) ** 2

    def step(self, learning_rate: float, scale: float, step: int) -> None:
        with torch.no_grad():
            if self._graphs.captures:
                numbers = torch.tensor([learning_rate, scale], dtype=torch.float32)
                self._graphs.call("step", lambda on_gpu: self._step(on_gpu[0], on_gpu[1], step), numbers)
            else:
                self._step(learning_rate, scale if scale < 1 else None, step)

    def _step(self, learning_rate: Any, scale: Any, step: int) -> None:
        if scale is not None:
            torch._foreach_mul_(self._gradient_values(), scale)
        gradients, learned = self._backend.gradients, self._backend.learned
        dense = [name for name, gradient in gradients.items() if not gradient.is_sparse]
        weights, grads, mean, square, counts = (
            [part[name] for name in dense]
            for part in (learned, gradients, self._mean, self._square, self._counts)
        )
        adam(
            weights, grads, mean, square, [], counts, fused=True, capturable=self._graphs.captures,
            amsgrad=False, lr=learning_rate, weight_decay=0, **self._settings,
        )  # fmt: skip
        for name in gradients.keys() - dense:
            sparse_adam(
                [learned[name]], [gradients[name]], [self._mean[name]], [self._square[name]], [step],
                lr=learning_rate, **self._settings,
            )  # fmt: skip

    def moments(self) -> tuple[Weights, Weights]:
        return as_arrays(self._mean), as_arrays(self._square)

    def load(self, steps: int, mean: Weights, square: Weights) -> None:
        for count in self._counts.values():
            count.fill_(steps)
        fill(self._mean, mean)
        fill(self._square, square)
