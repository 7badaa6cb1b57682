"""This module has arrays that grow row by row, and are saved and loaded, without ever being held twice."""

from collections.abc import Iterator
from typing import Any

import numpy as np

_BLOCK_BYTES = 64 * 2**20  # large enough for the allocator to hand each freed block back to the system


class Columns:
    """Columns are named arrays with a row for each slot. Each is an attribute, given as (row's shape, dtype)."""

    def __init__(self, **columns: tuple[tuple[int, ...], Any]) -> None:
        self._names = list(columns)
        for name, (shape, dtype) in columns.items():
            setattr(self, name, np.zeros((0, *shape), dtype))

    def __getitem__(self, name: str) -> np.ndarray:
        return vars(self)[name]

    def grow(self, rows: int) -> None:
        for name in self._names:
            self._grow(name, rows)

    def _grow(self, name: str, rows: int) -> None:
        if rows <= len(self[name]):
            return
        # NumPy resizes an array in place only if a single name refers to it.
        column = self[name]
        try:
            setattr(self, name, None)
            column.resize((rows, *column.shape[1:]))  # the system moves the pages, and copies nothing
        except ValueError:  # something still looks at the array
            larger = np.zeros((rows, *column.shape[1:]), column.dtype)
            larger[: len(column)] = column
            column = larger
        finally:
            setattr(self, name, column)

    def state_dict(self, filled: int) -> dict[str, Any]:
        """Return views of the first `filled` rows. A large column comes as blocks, which loading uses up."""
        views = {name: self[name][:filled] for name in self._names}
        return {name: view if view.nbytes <= _BLOCK_BYTES else _blocks(view) for name, view in views.items()}

    def load_state_dict(self, state: dict[str, Any], filled: int) -> None:
        for name in self._names:
            end = 0
            for block in [{"rows": state[name]}] if isinstance(state[name], np.ndarray) else state[name]:
                rows = block.pop("rows")  # popped, to free it as we go
                start, end = end, end + len(rows)
                if end > filled or rows.shape[1:] != self[name].shape[1:]:
                    raise ValueError(f"the stored column {name} has another shape than it should")
                self._grow(name, end)
                self[name][start:end] = rows
            if end != filled:
                raise ValueError(f"the stored column {name} has {end} rows, and should have {filled}")


def _blocks(column: np.ndarray) -> Iterator[dict[str, np.ndarray]]:
    step = max(1, _BLOCK_BYTES // column[0].nbytes)
    for start in range(0, len(column), step):
        yield {"rows": column[start : start + step]}
