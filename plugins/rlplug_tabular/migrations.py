"""Brings what `tabular-q` stored in runs of earlier formats up to date."""

from typing import Any

import numpy as np

from rlplug_tabular.bins import Bins


def options(stored: dict[str, Any], format: int) -> dict[str, Any]:
    if format <= 2:  # the earliest runs did not fit their bins
        stored = {"fit_bins": False} | stored
    return stored


def state(stored: dict[str, Any], format: int, unfitted_bins: Bins) -> dict[str, Any]:
    if format <= 2:  # the earliest runs had neither
        stored = {"bins": unfitted_bins.state_dict(), "sums": np.zeros(3)} | stored
    return stored
