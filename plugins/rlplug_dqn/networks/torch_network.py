"""Any module on any device, run by torch."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor
from torch.optim._functional import sparse_adam
from torch.optim.adam import adam

from rlplug import Normalizer, Task
from rlplug_dqn.config import DqnConfig
from rlplug_dqn.networks import network_kind
from rlplug_dqn.networks.devices import Graphed, has_bfloat16
from rlplug_dqn.networks.modules import CONVOLUTIONS, QModule, UserModule
from rlplug_dqn.observations import Inputs

_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "maximize": False}


class TorchNetwork:
    def __init__(
        self,
        task: Task,
        config: DqnConfig,
        sizes: list[int],
        normalizer: Normalizer,
        device: str,
        threads: int | None,
        rng: np.random.Generator,
    ) -> None:
        # Each update frees tensors of megabytes, which glibc would hand back to the system and then fault
        # in again, at a third of the update's time. Once it has freed a block of this size, it keeps them.
        np.empty(31 * 2**20, np.uint8)
        kind = network_kind(task, config)
        built_in = kind in CONVOLUTIONS
        self.backend, self._device = f"torch on {device}", torch.device(device)
        module = (
            QModule(task, kind, sizes, config.layer_norm, rng)
            if built_in
            else UserModule(task, config.network, sizes[-1])
        )
        self.online: Any = module.to(self._device).eval()
        if built_in:
            self.online.towers.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self._layouts = [layout for _, layout in task.observations.images]
        self._normalizer = normalizer if config.normalize else None
        self._max_norm, self._threads = config.max_grad_norm, threads
        self._bfloat16 = (
            kind.endswith("-cnn")
            and built_in
            and device == "cpu"
            and config.precision == "auto"
            and has_bfloat16()
        )
        # A user's module may do anything, and the table's gradient changes shape. Neither can be captured.
        self._graphed = self._device.type == "cuda" and built_in and not task.observations.n_codes
        self._calls: dict[tuple[str, int], Callable[..., Any]] = {}

        # Adam is called as a function: building one of torch's optimisers imports for over a second.
        self._weights = {
            name: p for name, p in self.online.named_parameters() if p.requires_grad and p.numel()
        }
        self._mean = {name: torch.zeros_like(p) for name, p in self._weights.items()}
        self._square = {name: torch.zeros_like(p) for name, p in self._weights.items()}
        self._counts = {name: torch.zeros((), device=self._device) for name in self._weights}
        self._steps = 0
        self._learning: list[Tensor] = []
        self._outputs = torch.zeros(0)
        pairs = list(zip(self.target.state_dict().values(), self.online.state_dict().values()))
        self._blended = [list(side) for side in zip(*(pair for pair in pairs if pair[0].is_floating_point()))]

    def values(self, inputs: Inputs, target: bool) -> np.ndarray:
        return self._values(self._tensors(inputs), target)

    def values_to_learn(self, inputs: Inputs) -> np.ndarray:
        tensors = self._tensors(inputs)
        if self._graphed:  # the step's graph repeats the forward pass, which costs a GPU next to nothing
            self._learning = [tensor.to(self._device) for tensor in tensors]
            return self._values(self._learning, False)
        with torch.enable_grad():
            self._outputs = self._forward(self.online.train(), *(t.to(self._device) for t in tensors))
        self.online.eval()
        return self._outputs.detach().cpu().numpy()

    def step(self, gradient: np.ndarray, learning_rate: float) -> None:
        self._steps += 1
        delta = torch.from_numpy(gradient)
        if self._graphed:
            self._call("step", self._forward_and_descend, delta, torch.tensor(learning_rate), *self._learning)
        else:
            self._descend(self._outputs, delta.to(self._device), learning_rate)

    def move_target(self, tau: float) -> None:
        torch._foreach_lerp_(*self._blended, tau)  # type: ignore[call-overload]

    def _tensors(self, inputs: Inputs) -> list[Tensor]:
        numbers = (
            self._normalizer(inputs.numbers) if self._normalizer and inputs.numbers.size else inputs.numbers
        )
        return [torch.from_numpy(array) for array in (numbers, inputs.codes, *inputs.images)]

    def _values(self, tensors: list[Tensor], target: bool) -> np.ndarray:
        forward = partial(self._forward, self.target if target else self.online)
        with torch.no_grad():
            return self._call("target" if target else "online", forward, *tensors).cpu().numpy()

    def _call(self, name: str, function: Callable[..., Any], *tensors: Tensor) -> Any:
        if not self._graphed:
            return function(*(tensor.to(self._device) for tensor in tensors))
        key = name, len(tensors[0])
        if key not in self._calls:
            self._calls[key] = Graphed(function, self._device)
        return self._calls[key](*tensors)

    def _forward(self, module: Any, numbers: Tensor, codes: Tensor, *images: Tensor) -> Tensor:
        # For one observation, casting the weights would take longer than it saves.
        halved = self._bfloat16 and len(numbers) > 1
        dtype = torch.bfloat16 if halved else torch.float32
        pixels = [_pixels(image, layout, dtype) for image, layout in zip(images, self._layouts)]
        with torch.autocast("cpu", torch.bfloat16, enabled=halved):
            return module(numbers, codes, pixels)

    def _forward_and_descend(self, delta: Tensor, learning_rate: Tensor, *tensors: Tensor) -> None:
        with torch.enable_grad():
            self._descend(self._forward(self.online, *tensors), delta, learning_rate)

    def _descend(self, outputs: Tensor, delta: Tensor, learning_rate: Any) -> None:
        with torch.autograd.set_multithreading_enabled(False):  # a GPU's own thread only adds a handover
            found = torch.autograd.grad(outputs, list(self._weights.values()), delta, allow_unused=True)
        with torch.no_grad():
            dense, sparse = {}, {}
            for (name, weight), gradient in zip(self._weights.items(), found):
                if gradient is not None and gradient.is_sparse:
                    sparse[name] = gradient.coalesce()
                elif gradient is not None:  # fused Adam walks memory, so the layouts must agree
                    same = gradient.stride() == weight.stride()
                    dense[name] = gradient if same else torch.empty_like(weight).copy_(gradient)
            if self._max_norm:
                entries = [*dense.values(), *(gradient.values() for gradient in sparse.values())]
                norm = torch.nn.utils.get_total_norm(entries, foreach=True)
                if self._graphed or norm > self._max_norm:
                    torch._foreach_mul_(entries, (self._max_norm / (norm + 1e-6)).clamp(max=1.0))
            weights, mean, square, counts = (
                [part[name] for name in dense]
                for part in (self._weights, self._mean, self._square, self._counts)
            )
            adam(
                weights, list(dense.values()), mean, square, [], counts,
                fused=True, capturable=self._graphed, amsgrad=False, lr=learning_rate, weight_decay=0, **_ADAM,
            )  # fmt: skip
            for name, gradient in sparse.items():
                moments = [self._mean[name]], [self._square[name]]
                sparse_adam(
                    [self._weights[name]], [gradient], *moments, [self._steps], lr=learning_rate, **_ADAM
                )

    @contextmanager
    def threads(self) -> Iterator[None]:
        before = torch.get_num_threads()
        torch.set_num_threads(self._threads or (before if self._device.type == "cpu" else 1))
        try:
            yield
        finally:
            torch.set_num_threads(before)

    def _parts(self) -> dict[str, dict[str, Tensor]]:
        online = self.online.state_dict()
        # An MLP with no numeric input has an empty first weight, which the compiled backend saves too.
        empty = {name: tensor for name, tensor in online.items() if not tensor.numel()}
        moments = {"mean": self._mean | empty, "square": self._square | empty}
        return {"online": online, "target": self.target.state_dict(), **moments}

    def state_dict(self) -> dict[str, Any]:
        parts = self._parts().items()
        saved = {part: {name: t.cpu().numpy().copy() for name, t in named.items()} for part, named in parts}
        moments = {part: saved.pop(part) for part in ("mean", "square")}
        return {**saved, "resume": {"steps": self._steps, **moments, "lagging": None}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        saved = {**state, **state.get("resume", {})}
        self._steps = saved.get("steps", 0)
        for count in self._counts.values():
            count.fill_(self._steps)
        for part, named in self._parts().items():
            for name, tensor in named.items() if part in saved else ():
                tensor.copy_(torch.tensor(saved[part][name].reshape(tensor.shape)))


def _pixels(images: Tensor, layout: Any, dtype: torch.dtype) -> Tensor:
    """The scaled batch as (batch, channels, height, width), with the channels innermost in memory."""
    if layout.axes == "HW":
        images = images[:, None]
    elif layout.axes.endswith("HWC"):
        images = images.movedim(-1, -3)
    images = images.flatten(1, -3)
    if images.is_cpu and not images.is_contiguous(memory_format=torch.channels_last):
        images = torch.from_numpy(_interleaved(images.contiguous().numpy())).permute(0, 3, 1, 2)
    return images.to(dtype, memory_format=torch.channels_last, copy=True).mul_(layout.scale)


@njit(cache=True)
def _interleaved(images: np.ndarray) -> np.ndarray:
    """Moves the channels last, several times faster than torch does for so few of them."""
    rows, channels, height, width = images.shape
    planes, moved = (
        images.reshape(rows, channels, -1),
        np.empty((rows, height * width, channels), images.dtype),
    )
    for row in range(rows):
        for channel in range(channels):
            for pixel in range(height * width):
                moved[row, pixel, channel] = planes[row, channel, pixel]
    return moved.reshape(rows, height, width, channels)
