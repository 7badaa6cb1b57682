"""What `item()` and `tolist()` give: Python's own numbers, whose arithmetic is not NumPy's."""

import operator
from typing import Any

import numpy as np

from rlplug_onnx.symbolic.arrays import OPERATIONS, Traced, Untraceable, as_array, first_traced

_ARITHMETIC = "add", "sub", "mul", "truediv", "floordiv", "mod", "pow"
_BITWISE = "and", "or", "xor"
_COMPARISONS = "lt", "le", "gt", "ge", "eq", "ne"


class PythonNumber(Traced):
    """A float, an int or a bool. Among its like it has 64 bits, and beside an array it takes the array's type."""

    __hash__ = Traced.__hash__

    def dummy(self) -> Any:
        return self.dtype.type(1).item()


def _item(array: Traced) -> PythonNumber:
    widened = array.reshape(()).astype({"f": np.float64, "b": np.bool_}.get(array.dtype.kind, np.int64))
    return PythonNumber(widened.graph, widened.tensor, widened.dtype, ())


def _is_python(value: Any) -> bool:
    return type(value) in (PythonNumber, float, int, bool)


def _method(name: str, reflected: bool = False) -> Any:
    function = getattr(operator, f"__{name}__")

    def method(self: PythonNumber, *others: Any) -> Any:
        if not all(map(_is_python, others)):
            return getattr(Traced, f"__{'r' * reflected}{name}__")(self, *others)
        values = [value.copy() if isinstance(value, Traced) else value for value in (self, *others)]
        if name not in _BITWISE + _COMPARISONS:  # Python counts with bools, where NumPy does logic
            values = [value + 0 if as_array(value).dtype == np.bool_ else value for value in values]
        values = values[::-1] if reflected else values
        if name in ("truediv", "floordiv", "mod"):
            self.graph.raise_if(lambda: values[1] == 0, ZeroDivisionError("division by zero"))
        if name == "pow" and first_traced(values[1]) is not None and np.result_type(*values).kind != "f":
            raise Untraceable("raises a Python int to a power that may be negative")
        result = function(*values)
        return _item(result) if isinstance(result, Traced) else result

    return method


for _name in (*_ARITHMETIC, *_BITWISE, *_COMPARISONS, "neg", "pos", "abs", "invert"):
    setattr(PythonNumber, f"__{_name}__", _method(_name))
for _name in (*_ARITHMETIC, *_BITWISE):
    setattr(PythonNumber, f"__r{_name}__", _method(_name, reflected=True))
    setattr(PythonNumber, f"__i{_name}__", _method(_name))
OPERATIONS["item"] = _item
