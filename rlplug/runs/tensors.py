"""Stores nested arrays and JSON values in safetensors files. Reading one runs no code.

Whatever stands under a key "resume" is needed only to train further. Its large arrays are cut into
pieces, each in a file named by its hash, so a piece that has not changed is not written again.
"""

import hashlib
import json
import math
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from rlplug.errors import RlplugError
from rlplug.runs.files import write_atomically

FORMAT = 3
RESUME = "resume"
SUFFIX = ".safetensors"
PIECE_BYTES = 8 * 2**20
_INLINE_BYTES = 256 * 2**10
_TREE, _ARRAY, _PIECES, _ITEMS, _TUPLE = "tree", "$array", "$pieces", "$items", "$tuple"
_DAMAGE = (SafetensorError, OSError, LookupError, TypeError, ValueError, AttributeError, RecursionError)


class Damaged(RlplugError):
    """A stored file is not as it was written."""


def check_format(number: Any, path: Path) -> None:
    if int(number) > FORMAT:
        raise RlplugError(
            f"{path} has format {number}, which a newer rlplug wrote. Upgrade rlplug to open it."
        )


def _piece_path(checkpoint: Path, digest: str) -> Path:
    if not re.fullmatch("[0-9a-f]{32}", digest):
        raise ValueError(f"{digest!r} is no piece's name")
    return checkpoint.parent / "pieces" / (digest + SUFFIX)


def _digest(content: np.ndarray) -> str:
    return hashlib.sha256(content.data).hexdigest()[:32]


class _Packer:
    """Turns a nested state into a JSON tree, named arrays and pieces."""

    def __init__(self, path: Path, resumable: bool) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.pieces: list[str] = []
        self._path, self._resumable = path, resumable

    def pack(self, value: Any, name: str, bulk: bool) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            # safetensors garbles strided arrays, and stores every number little-endian.
            array = np.require(value, value.dtype.newbyteorder("<"), requirements="C")
            if bulk and array.nbytes > _INLINE_BYTES:
                return {_PIECES: self._cut(array), "dtype": array.dtype.name, "shape": array.shape}
            name = f"{name} {len(self.arrays)}" if name in self.arrays else name
            self.arrays[name] = array
            return {_ARRAY: name}
        if isinstance(value, dict):
            kept = [(key, item) for key, item in value.items() if key != RESUME or self._resumable]
            items = [(key, self.pack(item, f"{name}/{key}", bulk or key == RESUME)) for key, item in kept]
            if all(isinstance(key, str) and not key.startswith("$") for key in value):
                return dict(items)
            return {_ITEMS: [[self.pack(key, name, False), item] for key, item in items]}
        # An iterator lets an agent hand over a large replay bit by bit. It comes back as a list.
        if isinstance(value, list | tuple | Iterator):
            packed = [self.pack(item, f"{name}/{index}", bulk) for index, item in enumerate(value)]
            return {_TUPLE: packed} if isinstance(value, tuple) else packed
        raise RlplugError(f"Cannot save {name}, a {type(value).__name__}: use NumPy arrays and JSON values.")

    def _cut(self, array: np.ndarray) -> list[str]:
        content, digests = array.reshape(-1).view(np.uint8), []
        for start in range(0, len(content), PIECE_BYTES):
            piece = content[start : start + PIECE_BYTES]
            digests.append(_digest(piece))
            if not (path := _piece_path(self._path, digests[-1])).exists():
                write_atomically(path, save({"bytes": piece}))
        self.pieces += digests
        return digests


def check_storable(state: dict[str, Any]) -> None:
    _Packer(Path(), resumable=False).pack(state, "state_dict()", False)


def write_state(path: Path, state: dict[str, Any], *, resumable: bool) -> None:
    packer = _Packer(path, resumable)
    tree = np.frombuffer(json.dumps(packer.pack(state, "", False)).encode(), np.uint8)
    arrays = {**packer.arrays, _TREE: tree}
    checksums = json.dumps({name: _checksum(array) for name, array in arrays.items()})
    metadata = {"format": str(FORMAT), "pieces": " ".join(packer.pieces), "checksums": checksums}
    write_atomically(path, save(arrays, metadata))


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(
        array.reshape(-1).view(np.uint8).data, zlib.crc32(f"{array.dtype} {array.shape}".encode())
    )


def pieces_of(path: Path) -> set[str]:
    """Give the pieces that a checkpoint needs. A damaged one needs none."""
    with suppress(*_DAMAGE), safe_open(path, "numpy") as file:
        return set(file.metadata()["pieces"].split())
    return set()


def read_state(path: Path, *, resumable: bool) -> dict[str, Any]:
    return read_with_format(path, resumable=resumable)[0]


def read_with_format(path: Path, *, resumable: bool) -> tuple[dict[str, Any], int]:
    def tensor(name: str) -> np.ndarray:
        array = file.get_tensor(name)
        if checksums is not None and _checksum(array) != checksums[name]:
            raise ValueError(f"the array {name} has changed")
        return array

    def unpack(node: Any) -> Any:
        if isinstance(node, list):
            return [*map(unpack, node)]
        if not isinstance(node, dict):
            return node
        if _ARRAY in node:
            if node[_ARRAY] in used:  # else a small file could claim any amount of memory
                raise ValueError(f"the array {node[_ARRAY]} is used twice")
            used.add(node[_ARRAY])
            return tensor(node[_ARRAY])
        if _PIECES in node:
            return _joined(path, node[_PIECES], np.dtype(node["dtype"]), node["shape"], allowance)
        if _TUPLE in node:
            return tuple(unpack(node[_TUPLE]))
        items = node[_ITEMS] if _ITEMS in node else node.items()
        return {unpack(key): unpack(item) for key, item in items if key != RESUME or resumable}

    import psutil

    used: set[str] = set()
    allowance = [psutil.virtual_memory().total if resumable else 0]
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata()
            check_format(number := int(metadata["format"]), path)
            checksums = None if number == 1 else json.loads(metadata["checksums"])
            return dict(unpack(json.loads(tensor(_TREE).tobytes()))), number
    except _DAMAGE as error:
        raise Damaged(f"{path} is damaged or cut short: {error}") from None


def _joined(
    path: Path, digests: list[str], dtype: np.dtype, shape: list[int], allowance: list[int]
) -> np.ndarray:
    size = math.prod(map(int, shape)) * dtype.itemsize
    allowance[0] -= size
    if dtype.kind not in "biuf" or -(-size // PIECE_BYTES) != len(digests):
        raise ValueError("an array's pieces do not add up")
    if allowance[0] < 0:
        raise RlplugError(f"{path} holds more replay than this machine has memory.")
    content = np.empty(size, np.uint8)
    for index, digest in enumerate(digests):
        with safe_open(_piece_path(path, digest), "numpy") as file:
            piece = file.get_tensor("bytes")
        if _digest(piece) != digest:
            raise ValueError(f"the piece {digest} has changed")
        content[index * PIECE_BYTES : (index + 1) * PIECE_BYTES] = piece
    return content.view(dtype).reshape(shape)
