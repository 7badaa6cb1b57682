"""An ONNX graph under construction."""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper

from rlplug import RlplugError

OPSET, IR_VERSION = 18, 8
MAX_BYTES = 2_000_000_000  # an ONNX file is one protocol buffer


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def int64s(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


class Graph:
    """A graph's nodes and constants, in which what is added twice is kept once."""

    def __init__(self, may_catch: Callable[[], bool]) -> None:
        self._may_catch = may_catch
        self.ranges: dict[str, np.ndarray] = {}
        """The known ranges of integer tensors, as (size, 2) starts and stops."""
        self.decide: Callable[[Any, range], int] | None = None
        """This picks one value of a range when Python asks for a symbolic value, as `if` and `int` do."""
        self.decided: dict[str, int] = {}
        """What was picked for each tensor, on the present path through the code."""
        self._inputs: dict[str, onnx.ValueInfoProto] = {}
        self._constants: dict[str, np.ndarray] = {}
        self._nodes: list[onnx.NodeProto] = []
        self._outputs: dict[Any, list[str]] = {}

    def add_input(self, name: str, dtype: Any, shape: tuple[int | str, ...]) -> None:
        """Declare an input, or give it another shape. `shape` is one row's, in which a name is any length."""
        self._inputs[name] = _declared(name, dtype, shape)

    def raise_if(self, condition: Callable[[], Any], error: Exception) -> None:
        """Raise what real values would raise, on a path of its own, if the code could catch it and go on."""
        if self.decide and self._may_catch() and condition():
            raise error

    def constant(self, value: Any) -> str:
        array = np.array(value, order="C")
        digest = hashlib.blake2b(repr((array.dtype, array.shape)).encode(), digest_size=10)
        digest.update(array.reshape(-1).view(np.uint8).data)
        name = f"constant/{digest.hexdigest()}"
        self._constants.setdefault(name, array)
        return name

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add an operator, and return its output's name. An input is a tensor's name or a constant."""
        return self.node_outputs(operator, 1, *inputs, **attributes)[0]

    def node_outputs(self, operator: str, count: int, *inputs: Any, **attributes: Any) -> list[str]:
        names = [given if isinstance(given, str) else self.constant(given) for given in inputs]
        key = operator, *names, repr(attributes)
        if key not in self._outputs:
            self._outputs[key] = [f"{operator}/{len(self._nodes)}/{place}" for place in range(count)]
            self._nodes.append(helper.make_node(operator, names, self._outputs[key], **attributes))
        return self._outputs[key]

    def for_each_row(self, value: np.ndarray) -> str:
        """Return a constant, repeated for each row of the batch."""
        rows = self.node("Shape", next(iter(self._inputs)), end=1)
        shape = self.node("Concat", rows, int64s(*value.shape), axis=0) if value.ndim else rows
        return self.node("Expand", value[None], shape)

    def include(self, model: onnx.ModelProto, inputs: Mapping[str, str]) -> list[str]:
        """Add another model's nodes, with its inputs fed by our tensors, and return its outputs' names."""
        prefix = f"included/{len(self._nodes)}/"
        other = compose.add_prefix_graph(model.graph, prefix)
        self._nodes += [helper.make_node("Identity", [ours], [prefix + its]) for its, ours in inputs.items()]
        self._constants |= {tensor.name: numpy_helper.to_array(tensor) for tensor in other.initializer}
        self._nodes += other.node
        return [output.name for output in other.output]

    def model(self, outputs: Mapping[str, Any]) -> onnx.ModelProto:
        """Return the model that gives each symbolic array under its name, without the nodes that none needs."""
        nodes = [helper.make_node("Identity", [array.tensor], [name]) for name, array in outputs.items()]
        needed = {array.tensor for array in outputs.values()}
        for node in reversed(self._nodes):
            if not needed.isdisjoint(node.output):
                nodes.append(node)
                needed.update(_reads(node))
        constants = {name: array for name, array in self._constants.items() if name in needed}
        if (size := sum(array.nbytes for array in constants.values())) > MAX_BYTES:
            raise RlplugError(f"The policy holds {size / 1e9:.1f} GB, and an ONNX file takes at most 2.")
        graph = helper.make_graph(
            nodes[::-1],
            "policy",
            [*self._inputs.values()],
            [_declared(name, array.dtype, array.shape) for name, array in outputs.items()],
            [numpy_helper.from_array(array, name) for name, array in constants.items()],
        )
        return helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="rlplug",
        )


def _reads(node: onnx.NodeProto) -> list[str]:
    """Return the tensors that a node reads, also from within its branches and loops."""
    inner = [name for attribute in node.attribute for part in attribute.g.node for name in _reads(part)]
    return [*node.input, *inner]


def _declared(name: str, dtype: Any, shape: tuple[int | str, ...]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(dtype), ["batch", *shape])
