"""This module picks a device, seeds it, and runs a fixed computation on a GPU as one CUDA graph."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

_WARM_UP_CALLS = 3


def usable_device(name: str) -> str:
    """Return the device, or the CPU if it is not there, so that a run from a GPU opens anywhere."""
    device = torch.device("cuda" if name == "auto" else name)
    present = torch.cuda.device_count() if device.type == "cuda" else torch.backends.mps.is_available()
    return str(device) if (device.index or 0) < present else "cpu"


def has_bfloat16() -> bool:
    features = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Make torch draw from `seed` on the CPU and on a CUDA `device` within this context, and as before after it."""
    generators = [torch.default_generator]
    if device.type == "cuda":
        index = torch.cuda.current_device() if device.index is None else device.index
        generators.append(torch.cuda.default_generators[index])
    states = [generator.get_state() for generator in generators]
    for generator in generators:
        generator.manual_seed(seed)
    try:
        yield
    finally:
        for generator, state in zip(generators, states):
            generator.set_state(state)


class Graphed:
    """This calls `function` as a CUDA graph, on CPU tensors of fixed shapes that it moves to the GPU.

    Small networks spend their time launching kernels, and a captured graph launches them all at once.
    Each call overwrites the tensors that the call before gave.
    """

    def __init__(self, function: Callable[..., Any], device: torch.device) -> None:
        self._function, self._device = function, device
        self._inputs: list[torch.Tensor] = []
        self._graph: torch.cuda.CUDAGraph | None = None
        self._output: Any = None
        self._calls = 0

    def __call__(self, *tensors: torch.Tensor) -> Any:
        self._inputs = self._inputs or [torch.empty_like(tensor, device=self._device) for tensor in tensors]
        for fixed, tensor in zip(self._inputs, tensors):
            if tensor.numel():
                fixed.copy_(tensor)
        self._calls += 1
        if self._calls <= _WARM_UP_CALLS:
            return self._function(*self._inputs)
        with torch.cuda.device(self._device):
            if self._graph is None:
                self._graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(self._graph):
                    self._output = self._function(*self._inputs)
            self._graph.replay()
        return self._output


class Graphs:
    """This calls functions on a device. If it `captures`, each has a CUDA graph for each batch size."""

    _MOST = 32  # each graph keeps its own memory

    def __init__(self, device: torch.device, captures: bool) -> None:
        self._device, self.captures = device, captures
        self._graphs: dict[Any, Graphed] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_graphs": {}}  # a graph is bound to the original's tensors

    def call(self, key: Any, function: Callable[..., Any], *tensors: torch.Tensor) -> Any:
        """Call `function`. `key` must tell apart all functions, and all shapes but the first tensor's length."""
        key = key, len(tensors[0])
        if self.captures and key not in self._graphs and len(self._graphs) < self._MOST:
            self._graphs[key] = Graphed(function, self._device)
        if key in self._graphs:
            return self._graphs[key](*tensors)
        return function(*(tensor.to(self._device) for tensor in tensors))
