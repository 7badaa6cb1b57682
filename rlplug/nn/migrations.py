"""This module brings the options of networks in runs of earlier formats up to date."""

from typing import Any

from rlplug.errors import normal_name


def options(stored: dict[str, Any], format: int) -> dict[str, Any]:
    if format <= 2:
        # The earliest runs had no board network. Once there was one, naming it took every grid.
        stored = {"boards": False, "all_grids": normal_name(stored.get("network", "")) == "board"} | stored
    return stored
