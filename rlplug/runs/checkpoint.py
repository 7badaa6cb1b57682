"""Stores nested arrays and JSON values in one safetensors file. Reading one runs no code."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from rlplug.errors import RlplugError

_TREE = "tree"
_ARRAY, _ITEMS, _TUPLE = "$array", "$items", "$tuple"


def write_state(path: Path, state: dict[str, Any]) -> None:
    arrays: dict[str, np.ndarray] = {}
    tree = json.dumps(_pack(state, "", arrays))
    save_file({**arrays, _TREE: np.frombuffer(tree.encode(), np.uint8)}, path)


def read_state(path: Path) -> dict[str, Any]:
    try:
        arrays = load_file(path)
        return json.loads(arrays[_TREE].tobytes(), object_hook=lambda node: _unpack(node, arrays))
    except FileNotFoundError:
        raise RlplugError(f"{path} is missing.") from None
    except (SafetensorError, OSError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise RlplugError(f"{path} is damaged or cut short: {error}") from None


def _pack(value: Any, path: str, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        name = f"{path} {len(arrays)}" if path in arrays else path
        arrays[name] = np.require(value, requirements="C")  # safetensors garbles strided arrays
        return {_ARRAY: name}
    if isinstance(value, dict):
        items = [(key, _pack(item, f"{path}/{key}", arrays)) for key, item in value.items()]
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return dict(items)
        return {_ITEMS: [[_pack(key, path, arrays), item] for key, item in items]}
    if isinstance(value, list | tuple):
        packed = [_pack(item, f"{path}/{index}", arrays) for index, item in enumerate(value)]
        return packed if isinstance(value, list) else {_TUPLE: packed}
    raise RlplugError(
        f"Cannot save {path}, a {type(value).__name__}: a state_dict holds NumPy arrays and JSON values."
    )


def _unpack(node: dict[str, Any], arrays: dict[str, np.ndarray]) -> Any:
    if _ARRAY in node:
        return arrays[node[_ARRAY]]
    if _TUPLE in node:
        return tuple(node[_TUPLE])
    return dict(node[_ITEMS]) if _ITEMS in node else node
