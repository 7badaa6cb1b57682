"""Brings what `ppo` stored in runs of earlier formats up to date."""

from typing import Any


def options(stored: dict[str, Any], format: int) -> dict[str, Any]:
    if format <= 2:  # the discount rose from this to `gamma` once an episode had terminated
        stored = {name: value for name, value in stored.items() if name != "first_gamma"}
    return stored
