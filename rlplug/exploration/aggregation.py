"""Groups continuous observations into cells that follow the data, whatever its scale or size."""

from typing import Any

import numpy as np
from numpy import ndarray

from rlplug.kernels import FixedTypes, lean
from rlplug.spaces.observations import ObservationCoder

MAX_CELLS = 2048
MAX_AXES = 32
_FIRST_RADIUS, _LEAST_ROOM, _VISITS_EACH = 0.01, 256, 100


class StateAggregation:
    """A state aggregation, in which an observation belongs to the nearest cell within a radius, or founds one.

    A distance is the root mean square over the axes, each in units of the range that was seen on it. The axes
    are the observation's features or, if those are too many, random projections of them.
    """

    def __init__(self, coder: ObservationCoder, steps_an_action: int) -> None:
        self._coder, self._projection = coder, None
        axes = min(coder.n_features, MAX_AXES)
        if coder.n_features > MAX_AXES:
            self._projection = np.random.default_rng(0).standard_normal((axes, coder.n_features), np.float32)
        self._points = np.zeros((axes, MAX_CELLS), np.float32)
        self._range = np.array([np.full(axes, np.inf), np.full(axes, -np.inf)], np.float32)
        self._squares = np.zeros(MAX_CELLS, np.float32)
        self._count, self._radius = 0, _FIRST_RADIUS
        self._affordable = max(steps_an_action // _VISITS_EACH, _LEAST_ROOM)
        self._exact_lead = 0
        """How many more visits were exactly at a cell than were not."""

    @property
    def is_full(self) -> bool:
        """Where observations seldom recur exactly, there are no more cells than the budget can explore."""
        return self._count == MAX_CELLS or (self._count >= self._affordable and self._exact_lead < 0)

    def find(self, obs: Any) -> int | None:
        """Return the number of the cell that `obs` belongs to, if there is one."""
        number, distance = self._nearest(self._point(obs), self._count, widen=False)
        return number if distance <= self._radius else None

    def visit(self, obs: Any) -> int:
        """Do as `find` does, but found a cell if need be. There must be room for one."""
        point = self._point(obs)
        number, distance = self._nearest(point, self._count, widen=True)
        self._exact_lead += 1 if distance == 0 else -1
        if distance > self._radius:
            number, self._count = self._count, self._count + 1
            self._points[:, number] = point
        return number

    def thin_out(self) -> ndarray:
        """Merge the more crowded half of the cells into the rest. Return each old cell's new number."""
        points = self._points[:, : self._count].T.copy()
        gaps = np.array(
            [self._nearest(point, earlier, widen=False)[1] for earlier, point in enumerate(points)]
        )
        kept = np.sort(np.argsort(-gaps, kind="stable")[: len(points) // 2])
        self._count, self._radius = len(kept), max(self._radius, 0.999 * float(gaps[kept].min()))
        self._points[:, : len(kept)] = points[kept].T
        moved = np.array([self._nearest(point, len(kept), widen=False)[0] for point in points])
        moved[kept] = range(len(kept))  # even if a huge range has rounded two of them into one
        return moved

    def _point(self, obs: Any) -> ndarray:
        features = np.ascontiguousarray(self._coder.features(obs), np.float32)
        return features if self._projection is None else self._projection @ features

    def _nearest(self, point: ndarray, among: int, *, widen: bool) -> tuple[int, float]:
        return _find_nearest.call(self._points, among, point, self._range, widen, self._squares)

    def state_dict(self) -> dict[str, Any]:
        points = self._points[:, : self._count].copy()
        return {
            "points": points,
            "range": self._range.copy(),
            "radius": self._radius,
            "exact_lead": self._exact_lead,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._count, self._range[:], self._radius = state["points"].shape[1], state["range"], state["radius"]
        self._points[:, : self._count], self._exact_lead = state["points"], state["exact_lead"]


@FixedTypes
@lean
def _find_nearest(
    points: ndarray, among: int, point: ndarray, seen: ndarray, widen: bool, squares: ndarray
) -> tuple[int, float]:
    """Return which of the first `among` of `points` (axes, cells) is nearest to `point` (axes,), and how far it is.

    `seen` (2, axes) has each axis's lowest and highest value, which `widen` makes take in `point`.
    `squares` (cells,) is scratch.
    """
    for cell in range(among):
        squares[cell] = 0
    for axis in range(len(point)):
        value = point[axis]
        low, high = min(seen[0, axis], value), max(seen[1, axis], value)
        if widen:
            seen[0, axis], seen[1, axis] = low, high
        per_range = np.float32(1 / (high - low) if high - low > 1e-30 else 0)
        for cell in range(among):
            gap = (points[axis, cell] - value) * per_range
            squares[cell] += gap * gap
    nearest, least = 0, np.float32(np.inf)
    for cell in range(among):
        if squares[cell] < least:
            nearest, least = cell, squares[cell]
    return nearest, np.sqrt(least / len(point))
