"""Brings what `tabular-q` stored in earlier formats up to date."""

from typing import Any

import numpy as np

from rlplug_tabular.bins import Bins

OPTIONS_WHEN_NOT_STORED = {"fit_bins": False}
"""A run that is older than one of these options goes on with this value."""


def migrate_state(state: dict[str, Any], stored_format: int, bins: Bins) -> dict[str, Any]:
    """Return `state` as the current format has it. `bins` are those of an agent that has not learned yet."""
    if stored_format <= 2:  # fitted bins and the sums for the metrics were added in the course of format 2
        state = {"bins": bins.state_dict(), "sums": np.zeros(3)} | state
    return state
