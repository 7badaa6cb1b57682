"""Finds evidence that the source of a warm start has its readings or actions in other units than the problem."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import ActionWrapper, ObservationWrapper
from gymnasium.spaces import Box

from rlplug.config.stored import same_data
from rlplug.contracts.task import Spaces
from rlplug.errors import RlplugError
from rlplug.registry.catalog import catalog
from rlplug.runs.datasets import Episode
from rlplug.spaces.leaves import Leaf, leaves

_ROUNDING = 0.01  # of the distance between an action's bounds


def other_units(source: str, difference: str) -> RlplugError:
    return RlplugError(
        f"{source} may be in other units: {difference}. Convert it, or if its numbers mean what the "
        "environment's do, set init.same_units to true."
    )


def bounds_difference(theirs: Spaces, ours: Spaces) -> str | None:
    """Describe the first Box whose declared bounds differ. The spaces match in all else."""
    for root, their_space, our_space in zip(("obs", "action"), theirs, ours):
        for there, here in zip(leaves(their_space), leaves(our_space)):
            if not (isinstance(there.space, Box) and isinstance(here.space, Box)):
                continue
            bounds = [np.array([box.low, box.high], np.float64) for box in (there.space, here.space)]
            if there.space.shape != here.space.shape:  # as where an image has its channels elsewhere
                bounds = [np.array([both.min(), both.max()]) for both in bounds]
            first, second = (both.reshape(2, -1) for both in bounds)
            for dim in np.flatnonzero(~np.isclose(first, second, atol=0).all(axis=0)):
                return (
                    f"its {_name(here, root, dim)} has the bounds {_span(first[:, dim])}, where the "
                    f"environment's has {_span(second[:, dim])}"
                )
    return None


def wrappers_difference(theirs: list[Any], ours: list[Any], our_classes: list[Any]) -> str | None:
    """Describe a wrapper of observations or actions that only one of two stored configs has."""
    for entry in theirs:
        if not any(same_data(entry, other) for other in ours):
            same_name = [cls for other, cls in zip(ours, our_classes) if other["name"] == entry["name"]]
            registered = [found.load() for found in catalog().matches("wrapper", entry["name"])]
            if all(map(_may_convert, same_name or registered)):  # one that is gone may have done anything
                return f"it was trained behind {_described(entry)}, and this run is not"
    for entry, cls in zip(ours, our_classes):
        if _may_convert(cls) and not any(same_data(entry, other) for other in theirs):
            return f"this run is behind {_described(entry)}, and it was not"
    return None


def values_difference(episodes: Sequence[Episode], spaces: Spaces) -> str | None:
    """Describe a dimension in which any action, or most readings, are beyond the environment's bounds.

    Readings are given more room, since many environments overstep their own bounds now and then.
    """
    readings = [obs for episode in episodes for obs in episode.observations]
    actions = [action for episode in episodes for action in episode.actions]
    for root, space, rows in zip(("obs", "action"), spaces, (readings, actions)):
        for part in leaves(space):
            if not (rows and isinstance(part.space, Box)):
                continue
            values = np.array([np.ravel(part.of(row)) for row in rows])
            low, high = bounds = np.array([part.space.low.ravel(), part.space.high.ravel()], np.float64)
            slack = np.nan_to_num(_ROUNDING * (high - low), posinf=0)
            beyond = ((values < low - slack) | (values > high + slack)).mean(axis=0)
            for dim in np.flatnonzero(beyond > (0.5 if root == "obs" else 0)):
                return (
                    f"its {_name(part, root, dim)} runs from {_span([values[:, dim].min(), values[:, dim].max()])}, "
                    f"where the environment's bounds are {_span(bounds[:, dim])}"
                )
    return None


def _may_convert(wrapper: Any) -> bool:
    return isinstance(wrapper, type) and issubclass(wrapper, ObservationWrapper | ActionWrapper)


def _described(entry: dict[str, Any]) -> str:
    options = ", ".join(f"{name}={value!r:.40}" for name, value in entry.items() if name != "name")
    return f"{entry['name'].strip('<>').partition('@')[0]}({options})"


def _name(part: Leaf, root: str, dim: Any) -> str:
    return f"{part.name(root)}{[*map(int, np.unravel_index(dim, part.space.shape))] or ''}"


def _span(ends: Any) -> str:
    return f"{ends[0]:g} to {ends[1]:g}"
