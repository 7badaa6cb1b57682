"""Picks a device, and runs a fixed computation on a GPU as one CUDA graph."""

from collections.abc import Callable
from typing import Any

import torch

_WARM_UP_CALLS = 3


def usable_device(name: str) -> str:
    """The CPU stands in for a device that is not there, so that a run from a GPU opens anywhere."""
    device = torch.device("cuda" if name == "auto" else name)
    present = torch.cuda.device_count() if device.type == "cuda" else torch.backends.mps.is_available()
    return str(device) if (device.index or 0) < present else "cpu"


def has_bfloat16() -> bool:
    features = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


class Graphed:
    """Calls `function` on CPU tensors of fixed shapes, moved to a GPU.

    Small networks spend their time launching kernels, and a captured graph launches them all at once.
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
