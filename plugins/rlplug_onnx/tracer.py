"""The `graph` that the core and an agent's `traced_act` are given, for all that NumPy cannot say."""

import copy
import math
from collections.abc import Callable
from functools import partial
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import onnx

from rlplug import Agent
from rlplug.tracing import leaves, traced_key
from rlplug_onnx.copying import Copier
from rlplug_onnx.handlers import ExceptionWatch, may_catch
from rlplug_onnx.symbolic.arrays import Traced, Untraceable, as_array, as_traced, first_traced
from rlplug_onnx.symbolic.branches import Branches
from rlplug_onnx.symbolic.graph import OPSET, Graph, int64s
from rlplug_onnx.symbolic.indexing import take
from rlplug_onnx.symbolic.products import convolve
from rlplug_onnx.symbolic.searching import row_of

MEMORY = "memory"
# By what share of its largest output a network may differ between two runtimes. A GPU convolves in TF32.
_ROUNDING, _GPU_ROUNDING = 1e-5, 2e-3


def _array(given: Any, dtype: Any = None, *, ndmin: int = 0, **layout: Any) -> Any:
    array = as_array(given)
    return array.astype(dtype or array.dtype).reshape((1,) * (ndmin - array.ndim) + array.shape)


def _dispatching(original: Callable[..., Any], symbolic: Callable[..., Any]) -> Callable[..., Any]:
    def dispatch(*arguments: Any, **options: Any) -> Any:
        is_plain = first_traced((*arguments, *options.values())) is None
        return (original if is_plain else symbolic)(*arguments, **options)

    return dispatch


_CONSTRUCTORS = {
    id(function): _dispatching(function, _array)
    for function in (np.array, np.asarray, np.asanyarray, np.ascontiguousarray)
} | {id(np.take): _dispatching(np.take, take)}
"""These replace the functions that NumPy does not dispatch to a symbolic array. Not every object can be hashed."""


def _copier(argument: Any) -> Callable[[], Any]:
    """Return a function that copies the argument: a nested observation deeply, and an agent shallowly."""
    if isinstance(argument, Traced):
        return argument.copy
    return partial(copy.copy if first_traced(argument) is None else copy.deepcopy, argument)


class _RefusingGenerator:
    """A replacement for an agent's generator, since one sample would otherwise stay in the graph for good."""

    def __getattr__(self, name: str) -> Any:
        raise Untraceable("draws random numbers")


class Tracer:
    """The `rlplug.tracing.Graph` for ONNX, which adds torch modules, tables and a memory to a policy's graph.

    With `noisy`, the graph adds noise to each value that runtimes round differently. Such a graph is
    never written: it tells the check whether rounding explains a difference.
    """

    numpy: Any = SimpleNamespace(array=_CONSTRUCTORS[id(np.array)], take=_CONSTRUCTORS[id(np.take)])
    convolve = staticmethod(convolve)

    def __init__(self, agent: Agent, noisy: bool) -> None:
        self.graph, self._agent, self._blurs = Graph(may_catch), agent, noisy
        self._slots: dict[str, tuple[int, tuple[int, ...]]] = {}
        """Where each part of the memory starts, and its shape."""
        self._memory_size = 0
        self._remembered: dict[str, Any] = {}
        self._recorded: dict[Any, tuple[Any, Any]] = {}

    def is_symbolic(self, value: Any) -> bool:
        return first_traced(value) is not None

    def run(
        self, function: Callable[..., list[Any]], arguments: tuple[Any, ...], replace: Callable[[Any], Any]
    ) -> list[Any]:
        """Return the function's arrays, over all paths through the code that it calls."""
        names: list[str] = []

        def replacement(value: Any) -> Any:
            if value is self._agent.rng:
                return _RefusingGenerator()
            if isinstance(value, FunctionType):
                watch.cover(value.__code__)
            return _CONSTRUCTORS.get(id(value)) or replace(value)

        def one_path() -> list[Any]:
            self._remembered = {}
            # What the code writes into its arguments or its attributes is gone on the next path.
            results = function(*[fresh() for fresh in copiers])
            watch.raise_caught()
            if len(names) not in (0, len(memory := self.next_memory())):
                raise Untraceable("recalls something on only some paths through its code")
            names[:] = memory
            return [*memory.values(), *results]

        with ExceptionWatch() as watch:
            copiers = [*map(_copier, Copier(replacement)(arguments))]
            results = Branches(self.graph, one_path).merged()
        if results is None:
            raise Untraceable("fails on every path through its code")
        self._remembered = dict(zip(names, results))
        return results[len(names) :]

    def once(self, function: Callable[..., Any], owner: Any, *arrays: Any) -> Any:
        """Record a call only once, since code that branches comes to a network on each of its paths."""
        inputs = [as_traced(self.graph, array) if np.size(as_array(array)) else array for array in arrays]
        key = id(owner), *(array.tensor for array in inputs if isinstance(array, Traced))
        if key not in self._recorded:  # while the owner is held, no other gets its id
            self._recorded[key] = owner, function(owner, *inputs)
        return copy.deepcopy(self._recorded[key][1])

    def torch(self, module: Any, *arrays: Any, any_rows: bool = False) -> Any:
        """Return a torch module's output, which is an array or a tuple. It sees a batch axis."""
        return self.once(partial(self._converted, any_rows=any_rows), module, *arrays)

    def _converted(self, module: Any, *inputs: Traced, any_rows: bool) -> Any:
        from rlplug_onnx.torch_modules import converted

        examples = [np.zeros((2, *array.shape), array.dtype) for array in inputs]
        try:
            content, results, on_cpu = converted(module, examples, OPSET, any_rows)
        except Exception as error:
            raise Untraceable(f"calls a module that torch cannot convert ({error!s:.300})") from error
        model = onnx.load_from_string(content)
        fed = {
            given.name: inputs[int(given.name.removeprefix("input"))].tensor for given in model.graph.input
        }
        outputs = [
            self.network_output(Traced(self.graph, tensor, result.dtype, result.shape[1:]), on_cpu)
            for tensor, result in zip(self.graph.include(model, fed), results)
        ]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def key(self, obs: Any, bins: int = 10, keys: Any = None) -> Any:
        """Return `task.key(obs)` as an int64 vector. With `keys`, it is exact only in the bins they have."""
        if keys is not None:
            width = sum(np.size(leaf.of(obs)) for leaf in leaves(self._agent.task.observation_space))
            keys = np.array(keys, np.int64).reshape(len(keys), width)
        return traced_key(self._agent.task, obs, bins, keys)

    def row(self, keys: Any, key: Any) -> Any:
        """Return the place of `key` in a list of keys, or the list's length if it is not there."""
        key = as_traced(self.graph, key).ravel().astype(np.int64)
        return row_of(np.array(keys, np.int64).reshape(len(keys), key.size), key)

    def recall(self, name: str, shape: tuple[int, ...]) -> Any:
        """Return a float32 array that was remembered at the step before. It is zeros at an episode's start."""
        if name not in self._slots:
            self._slots[name] = self._memory_size, tuple(shape)
            self._memory_size += math.prod(shape)
            self.graph.add_input(MEMORY, np.float32, (self._memory_size,))
        start, shape = self._slots[name]
        size = math.prod(shape)
        tensor = self.graph.node("Slice", MEMORY, int64s(start), int64s(start + size), int64s(1))
        return Traced(self.graph, tensor, np.float32, (size,)).reshape(shape)

    def remember(self, name: str, array: Any) -> None:
        """Keep an array for the next step's `recall`."""
        if name not in self._slots:
            raise Untraceable(f"remembers {name!r} before it has recalled it")
        self._remembered[name] = as_array(array).astype(np.float32).reshape(self._slots[name][1])

    def next_memory(self) -> dict[str, Any]:
        """Return each part of the memory after this step, in order. What was not remembered stays as it was."""
        return {name: self.recall(name, shape) for name, (_, shape) in self._slots.items()} | self._remembered

    def network_output(self, array: Any, on_cpu: bool) -> Any:
        """Mark a network's outputs."""
        if array.dtype.kind != "f":
            return array
        return self.inexact(array, (_ROUNDING if on_cpu else _GPU_ROUNDING) * abs(array).max())

    def inexact(self, array: Traced, error: Any) -> Any:
        """Mark an array that another runtime may get wrong by up to `error`."""
        if not self._blurs:
            return array
        tensor = self.graph.node(
            "RandomUniformLike", array.astype(np.float32).tensor, low=-1.0, high=1.0, seed=0.0
        )
        return (array + error * Traced(self.graph, tensor, np.float32, array.shape)).astype(array.dtype)
