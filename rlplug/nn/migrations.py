"""This module brings the options of networks in runs of earlier formats up to date."""

from typing import Any


def options(stored: dict[str, Any], format: int, task: Any = None) -> dict[str, Any]:
    if format <= 2:
        # The earliest runs had no board network. Once there was one, naming it took every grid.
        stored = {"boards": False} | stored
    return stored
