"""Converts a torch module that export does not rebuild itself: a user's own, or SB3's."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import chain
from typing import Any

import numpy as np
import torch

_converting = ContextVar("converting", default=False)


class _WhileConverting(type):
    """A warning category of this metaclass matches every warning of a converting thread, and none of the others."""

    def __subclasscheck__(cls, category: type) -> bool:
        return _converting.get()


class _ConversionWarning(Warning, metaclass=_WhileConverting):
    """torch warns that its exporter is old and that a trace may be wrong, which the export checks for itself."""


@contextmanager
def _quietly() -> Iterator[None]:
    """Ignore this thread's warnings. `warnings.catch_warnings` would swap the filters of all threads."""
    filters: Any = warnings.filters
    filters.insert(0, ignored := ("ignore", None, _ConversionWarning, None, 0))
    try:
        with _converting.set(True):
            yield
    finally:
        with suppress(ValueError):  # another thread may have reset the filters
            filters.remove(ignored)


class _Unfused(torch.overrides.TorchFunctionMode):
    """Under any such mode, attention leaves its fused path, which has no ONNX form. It holds for one thread."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return function(*args, **(kwargs or {}))


def converted(
    module: torch.nn.Module, examples: list[np.ndarray], opset: int, any_rows: bool = False
) -> tuple[bytes, list[np.ndarray], bool]:
    """Return `module` as ONNX in evaluation mode, its outputs for `examples`, and whether it is on the CPU.

    The inputs are `input0`, `input1` and so on, and the first axis of each is the batch. With `any_rows`, the
    second may have any length too.
    """
    device = next(
        (tensor.device for tensor in chain(module.parameters(), module.buffers())), torch.device("cpu")
    )
    tensors = tuple(torch.tensor(example, device=device) for example in examples)
    names, content = [f"input{place}" for place in range(len(tensors))], io.BytesIO()
    modes = [(part, part.training) for part in module.modules()]
    try:
        with torch.no_grad(), _Unfused(), _quietly():
            outputs = module.eval()(*tensors)
            # The exporter built on torch.export needs another package, and takes seconds for the least module.
            torch.onnx.export(
                module,
                tensors,
                content,  # type: ignore[arg-type]
                input_names=names,
                dynamic_axes={name: {0: "batch"} | ({1: "rows"} if any_rows else {}) for name in names},
                opset_version=opset,
                dynamo=False,
            )
    finally:
        for part, training in modes:
            part.training = training
    results = [outputs] if isinstance(outputs, torch.Tensor) else outputs
    return content.getvalue(), [result.cpu().numpy() for result in results], device.type == "cpu"
