"""Writes a trained policy as a file that runs without rlplug."""

import warnings
from importlib.util import find_spec
from os import PathLike
from typing import TYPE_CHECKING

from rlplug.api.loading import load
from rlplug.config.reader import user_path
from rlplug.contracts.agent import Agent
from rlplug.errors import RlplugError
from rlplug.training.run import Run

if TYPE_CHECKING:
    from rlplug.exporting.exporter import Export


class WrapperWarning(UserWarning):
    """An exported policy acts rightly only if its caller applies, or leaves out, some wrappers."""


def export(run: Run | Agent | str | PathLike[str], path: str | PathLike[str]) -> "Export":
    """Write the greedy policy of a run, a run's folder or an agent as an ONNX file.

    The graph takes a batch of the environment's observations, and gives its actions. It is checked against
    the agent first, and if that fails, `path` stays as it was.
    """
    file = user_path(path, "The file to write")
    if file.suffix.lower() != ".onnx":
        raise RlplugError(f"The file's name should end in .onnx, and is {str(path)!r}.")
    if not isinstance(run, Run | Agent | str | PathLike):
        raise RlplugError(f"export takes a run, its folder or an agent, and was given {run!r:.100}.")
    if missing := [name for name in ("onnx", "onnxruntime") if not find_spec(name)]:
        raise RlplugError(f"export needs {' and '.join(missing)}: pip install {' '.join(missing)}")
    from rlplug.exporting.exporter import export_policy

    done = export_policy(run if isinstance(run, Run | Agent) else load(run), file)
    if notes := done.wrapper_notes():
        warnings.warn(" ".join([f"For {file}:", *notes]), WrapperWarning, stacklevel=2)
    return done
