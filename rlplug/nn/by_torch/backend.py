"""This module runs any torch module on any device."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlplug.contracts.task import Task
from rlplug.errors import RlplugError
from rlplug.nn.backend import AdamSettings
from rlplug.nn.by_torch.adam import TorchAdam
from rlplug.nn.by_torch.devices import Graphs, has_bfloat16, seeded
from rlplug.nn.by_torch.modules import BuiltInModule
from rlplug.nn.by_torch.sets import BuiltInSet, SetModule
from rlplug.nn.by_torch.tensors import as_arrays, fill, scaled_pixels
from rlplug.nn.inputs import NO_EXTRA, Encoder, Inputs
from rlplug.nn.options import NetworkOptions, network_kind
from rlplug.nn.sets import set_inputs
from rlplug.nn.weights import Weights
from rlplug.spaces.normalizer import Normalizer


class _Runner:
    """This is the forward pass, which a network and its target network share."""

    def __init__(
        self, task: Task, module: Any, normalizer: Any, device: torch.device, bfloat16: bool
    ) -> None:
        self.module, self.device = module.to(device).eval(), device
        self._task, self._normalizer, self._bfloat16 = task, normalizer, bfloat16
        self._built_in, is_plain = (
            isinstance(module, BuiltInModule | BuiltInSet),
            isinstance(module, BuiltInModule),
        )
        self._boards = module.boards if is_plain else []
        # A user's module may do anything, and sets and the table's gradient change shape. None can be captured.
        self.graphs = Graphs(device, device.type == "cuda" and is_plain and not task.observations.n_codes)

    def outputs(self, inputs: Inputs, extra: np.ndarray) -> np.ndarray:
        return self._outputs_of(self._tensors(inputs, extra))

    def for_one(self, encoder: Encoder) -> Callable[[Any], np.ndarray]:
        return lambda obs: self.outputs(encoder.encode([obs]), NO_EXTRA)

    def _outputs_of(self, tensors: list[Tensor]) -> np.ndarray:
        with torch.no_grad():
            return self.graphs.call("outputs", self._run, *tensors).cpu().numpy()

    def _tensors(self, inputs: Inputs, extra: np.ndarray) -> list[Tensor]:
        numbers, codes = inputs.numbers.astype(np.float32, copy=False), inputs.codes
        if codes.size and not 0 <= codes.min() <= codes.max() < self._task.observations.n_categories:
            raise RlplugError("These inputs hold a discrete observation that is outside the network's space.")
        if inputs.sets:
            (rows, places, counts), context = set_inputs(
                inputs, NO_EXTRA, self._task.observations, self._normalizer
            )
            rows = self._normalizer.rows.scaled(rows) if self._normalizer else rows
            return [torch.tensor(array) for array in (context, codes, extra, rows, places, counts)]
        cells = [board.cells(numbers, codes, inputs.images).astype(np.float32) for board in self._boards]
        # The copies keep the caller's later changes away from a backward pass.
        numbers = self._normalizer.scaled(numbers) if self._normalizer and numbers.size else numbers.copy()
        return [
            torch.from_numpy(array)
            for array in (numbers, codes.copy(), extra.copy(), *(cells or inputs.images))
        ]

    def _run(self, numbers: Tensor, codes: Tensor, extra: Tensor, *images: Tensor) -> Tensor:
        if isinstance(self.module, SetModule):
            return self.module(numbers, extra, *images)
        if self._boards:
            return self.module(numbers, codes, extra, images)
        # For one observation, casting the weights would take longer than it saves.
        halved = self._bfloat16 and len(numbers) > 1
        dtype = torch.bfloat16 if halved else torch.float32
        layouts = self._task.observations.images
        pixels = [scaled_pixels(image, layout, dtype) for image, (_, layout) in zip(images, layouts)]
        with torch.autocast("cpu", torch.bfloat16, enabled=halved):
            return self.module(numbers, codes, extra, pixels)

    def weights(self) -> Weights:
        return as_arrays(self.module.state_dict())

    def load(self, weights: Weights) -> None:
        fill(self.module.state_dict(), weights)


class TorchBackend(_Runner):
    """This is the back end for every network that the compiled one does not run."""

    def __init__(
        self,
        task: Task,
        module: torch.nn.Module,
        options: NetworkOptions,
        normalizer: Normalizer | None,
        device: str,
        threads: int | None,
    ) -> None:
        # Each update frees tensors of megabytes, which glibc would hand back to the system and then fault
        # in again, at a third of the update's time. Once it has freed a block of this size, it keeps them.
        np.empty(31 * 2**20, np.uint8)
        convolves = isinstance(module, BuiltInModule) and network_kind(task, options).endswith("cnn")
        bfloat16 = convolves and device == "cpu" and options.precision == "auto" and has_bfloat16()
        super().__init__(task, module, normalizer, torch.device(device), bfloat16)
        self.name, self._threads = f"torch on {device}", threads
        self.learned = {name: p for name, p in module.named_parameters() if p.requires_grad and p.numel()}
        # CUDA graphs need the gradients to stay in one place. Otherwise each step takes them away.
        self.gradients: dict[str, Tensor] = (
            {name: torch.zeros_like(p) for name, p in self.learned.items()} if self.graphs.captures else {}
        )
        self.has_gradient = False
        self._kept: list[Tensor] = []
        self.kept_rows = 0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": [], "kept_rows": 0}  # autograd's record cannot be copied

    def forward(self, inputs: Inputs, extra: np.ndarray, seed: int) -> np.ndarray:
        tensors = [tensor.to(self.device) for tensor in self._tensors(inputs, extra)]
        if self.graphs.captures:  # the backward graph repeats the forward pass, at next to no cost to a GPU
            outputs, self._kept = self._outputs_of(tensors), tensors
        else:
            with nullcontext() if self._built_in else self._training(seed):
                self._kept = self._recorded(*tensors)
            outputs = self._kept[0].detach().cpu().numpy().copy()
        self.kept_rows = len(outputs)
        return outputs

    @contextmanager
    def _training(self, seed: int) -> Iterator[None]:
        """Turn a user's dropout and batch norms on within this context."""
        self.module.train()
        try:
            with seeded(seed, self.device):
                yield
        finally:
            self.module.eval()

    def _recorded(self, numbers: Tensor, codes: Tensor, extra: Tensor, *images: Tensor) -> list[Tensor]:
        """Return the outputs with autograd's graph, and the extra inputs as they stand in it."""
        extra = extra.detach().requires_grad_(extra.numel() > 0)
        with torch.enable_grad():
            return [self._run(numbers, codes, extra, *images), extra]

    def backward(self, gradient: np.ndarray, to_weights: bool, to_extra: bool) -> np.ndarray | None:
        wanted = to_weights, to_extra, self.has_gradient
        function = partial(self._backward, *wanted)
        grad_extra = self.graphs.call(wanted, function, torch.tensor(gradient), *self._kept)
        self.has_gradient |= to_weights
        # Autograd gives a slice of the gradient with respect to all inputs, and kernels ignore strides.
        return np.ascontiguousarray(grad_extra.cpu().numpy()) if to_extra else None

    def _backward(self, to_weights: bool, to_extra: bool, adds: bool, delta: Tensor, *kept: Tensor) -> Any:
        outputs, extra = self._recorded(*kept) if self.graphs.captures else kept
        weights = self.learned if to_weights else {}
        sources = [*weights.values(), extra] if to_extra else [*weights.values()]
        with torch.autograd.set_multithreading_enabled(False):  # a GPU's own thread only adds a handover
            found = torch.autograd.grad(
                outputs, sources, delta, retain_graph=not self.graphs.captures, allow_unused=True
            )
        with torch.no_grad():
            for name, gradient in zip(weights, found):
                if gradient is not None:
                    self._accumulate(name, gradient, adds)
        if not to_extra:
            return None
        return torch.zeros_like(extra) if found[-1] is None else found[-1]

    def _accumulate(self, name: str, gradient: Tensor, adds: bool) -> None:
        known, weight = self.gradients.get(name), self.learned[name]
        if gradient.is_sparse:
            self.gradients[name] = (gradient if known is None else known + gradient).coalesce()
        elif known is None:  # fused Adam walks memory, so the layouts must agree
            same = gradient.stride() == weight.stride()
            self.gradients[name] = gradient if same else torch.empty_like(weight).copy_(gradient)
        elif adds:
            known.add_(gradient)
        else:
            known.copy_(gradient)

    def shrink_inputs(self, count: int, kept: float) -> None:
        if "weight0" in self.learned:  # a user's module has no such layer
            self.learned["weight0"].data[:count] *= kept

    def zero_grad(self) -> None:
        self.has_gradient, self._kept, self.kept_rows = False, [], 0
        if not self.graphs.captures:
            self.gradients = {}

    def adam(self, settings: AdamSettings) -> TorchAdam:
        return TorchAdam(self, settings)

    def target(self) -> "TargetModule":
        module = copy.deepcopy(self.module).requires_grad_(False)
        return TargetModule(self.module, self._task, module, self._normalizer, self.device, self._bfloat16)

    @contextmanager
    def running(self) -> Iterator[None]:
        cudnn = torch.backends.cudnn
        threads, deterministic = torch.get_num_threads(), cudnn.deterministic
        torch.set_num_threads(self._threads or (threads if self.device.type == "cpu" else 1))
        cudnn.deterministic = True
        try:
            yield
        finally:
            torch.set_num_threads(threads)
            cudnn.deterministic = deterministic


class TargetModule(_Runner):
    """This is a module's target network."""

    table = None  # every weight moves at once here

    def __init__(self, online: torch.nn.Module, *runner: Any) -> None:
        super().__init__(*runner)
        self._own, self._online = _float_tensors(self.module), _float_tensors(online)

    def follow(self, tau: float) -> None:
        with torch.no_grad():
            torch._foreach_lerp_(self._own, self._online, tau)


def _float_tensors(module: torch.nn.Module) -> list[Tensor]:
    return [tensor for tensor in (*module.parameters(), *module.buffers()) if tensor.is_floating_point()]
