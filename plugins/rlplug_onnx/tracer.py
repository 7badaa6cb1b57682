"""What an agent's `traced_act` is given, for all that NumPy cannot say."""

import math
from typing import Any

import numpy as np
import onnx

from rlplug.spaces.observations import DEFAULT_BINS, ObservationCoder
from rlplug.tracing import observations
from rlplug_onnx.symbolic.arrays import Traced, Untraceable, as_array, as_traced
from rlplug_onnx.symbolic.graph import OPSET, Graph, Port, int64s
from rlplug_onnx.symbolic.searching import row_of

MEMORY = "memory"
# By what share of its largest output a network may differ between two runtimes. A GPU convolves in TF32.
_ROUNDING, _GPU_ROUNDING = 1e-5, 2e-3


class Tracer:
    """Adds torch modules, tables and a memory to the graph of one policy.

    With `blurs`, the graph draws an error for each value that runtimes round differently. Such a graph is
    never written: it tells the check whether rounding explains a difference.
    """

    def __init__(self, graph: Graph, coder: ObservationCoder, blurs: bool) -> None:
        self.graph, self._coder, self._blurs = graph, coder, blurs
        self.mask: Any = None
        """The mask that the policy acts under."""
        self._slots: dict[str, tuple[int, tuple[int, ...]]] = {}
        """Where each part of the memory starts, and its shape."""
        self._memory_size = 0
        self.remembered: dict[str, Any] = {}
        self._module_outputs: dict[Any, tuple[Any, list[Traced]]] = {}

    def torch(self, module: Any, *arrays: Any) -> Any:
        """What a torch module gives for these arrays: one array, or a tuple. It sees them with a batch axis."""
        from rlplug.nn.by_torch.to_onnx import converted

        inputs = [as_traced(self.graph, array) for array in arrays]
        key = id(module), *(array.tensor for array in inputs)
        if key not in self._module_outputs:  # code that branches comes here once for each way through
            examples = [np.zeros((2, *array.shape), array.dtype) for array in inputs]
            try:
                content, results, on_cpu = converted(module, examples, OPSET)
            except Exception as error:
                raise Untraceable(f"calls a module that torch cannot convert ({error!s:.300})") from error
            model = onnx.load_from_string(content)
            fed = {
                given.name: inputs[int(given.name.removeprefix("input"))].tensor
                for given in model.graph.input
            }
            outputs = [
                self.rounded(Traced(self.graph, tensor, result.dtype, result.shape[1:]), on_cpu)
                for tensor, result in zip(self.graph.include(model, fed), results)
            ]
            self._module_outputs[key] = module, outputs  # while the module is held, no other gets its id
        outputs = [output.copy() for output in self._module_outputs[key][1]]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def key(self, obs: Any, bins: int = DEFAULT_BINS) -> Any:
        """`task.key(obs)` as a vector of int64."""
        return observations.key_entries(self._coder, obs, bins)

    def row(self, keys: Any, key: Any) -> Any:
        """The place of `key` in a list of keys, or the list's length if it is not there."""
        key = as_traced(self.graph, key).ravel().astype(np.int64)
        return row_of(np.array(keys, np.int64).reshape(len(keys), key.size), key)

    def recall(self, name: str, shape: tuple[int, ...]) -> Any:
        """A float32 array that was remembered at the step before. It is zeros at an episode's start."""
        if name not in self._slots:
            self._slots[name] = self._memory_size, tuple(shape)
            self._memory_size += math.prod(shape)
            self.graph.inputs[MEMORY] = Port(np.dtype(np.float32), (self._memory_size,))
        start, shape = self._slots[name]
        size = math.prod(shape)
        tensor = self.graph.node("Slice", MEMORY, int64s(start), int64s(start + size), int64s(1))
        return Traced(self.graph, tensor, np.float32, (size,)).reshape(shape)

    def remember(self, name: str, array: Any) -> None:
        """Keep an array for the next step's `recall`."""
        if name not in self._slots:
            raise Untraceable(f"remembers {name!r} before it has recalled it")
        self.remembered[name] = as_array(array).astype(np.float32).reshape(self._slots[name][1])

    def next_memory(self) -> dict[str, Any]:
        """Each part of the memory after this step, in order. What was not remembered anew stays as it was."""
        return {name: self.recall(name, shape) for name, (_, shape) in self._slots.items()} | self.remembered

    def rounded(self, outputs: Any, on_cpu: bool) -> Any:
        """Marks a network's outputs."""
        if outputs.dtype.kind != "f":
            return outputs
        return self.inexact(outputs, (_ROUNDING if on_cpu else _GPU_ROUNDING) * abs(outputs).max())

    def inexact(self, array: Traced, error: Any) -> Any:
        """Marks an array that another runtime may get wrong by up to `error`."""
        if not self._blurs:
            return array
        tensor = self.graph.node(
            "RandomUniformLike", array.astype(np.float32).tensor, low=-1.0, high=1.0, seed=0.0
        )
        return (array + error * Traced(self.graph, tensor, np.float32, array.shape)).astype(array.dtype)
