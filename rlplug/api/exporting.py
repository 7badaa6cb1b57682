"""Defines the Python form of the command `export`, which a plugin provides."""

import warnings
from os import PathLike
from typing import Any

from rlplug.contracts.agent import Agent
from rlplug.registry.catalog import lookup


def export(run: Any, path: str | PathLike[str]) -> Any:
    """Write the greedy policy of a run, a comparison's winner, the folder of either, or an agent as an ONNX file.

    The graph takes a batch of the environment's observations, and gives its actions. It is checked against
    the agent first, and if that fails, `path` stays as it was.
    """
    if not isinstance(run, Agent):
        run = getattr(run, "best", run)
    done = lookup("command", "export")(run, path)
    if notes := done.wrapper_notes():  # the command prints them
        warnings.warn(" ".join([f"For {done.path}:", *notes]), stacklevel=2)
    return done
