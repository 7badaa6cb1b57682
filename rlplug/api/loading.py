"""Opens a run's folder, without importing anything that the folder names."""

import shutil
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from rlplug.api.offers import Sources, use_plugins
from rlplug.config.reader import user_path
from rlplug.config.values import decode
from rlplug.plans.stored_run import StoredConfig, returned_checkpoint
from rlplug.runs.folder import RunFolder, naming_damage
from rlplug.training.curve import Curve
from rlplug.training.run import Origin, Run


def load(
    path: str | PathLike[str], *, checkpoint: str | None = None, plugins: Sources = (), **objects: Any
) -> Run:
    """Open a run folder. No replay is read, and the environment is built only when it is needed.

    `checkpoint` is "last", "previous", "best" or "finished-N". By default it is the last or, with an
    `eval_env`, the best. What was a Python object in training must be given again, as in `env=MyEnv` or
    `env={"prices": frame}`, and so must plugin files.
    """
    use_plugins(plugins)
    folder = RunFolder(user_path(path, "The run's folder"))
    record, found = folder.read_record(), folder.read_checkpoint(checkpoint or "last")
    stored = StoredConfig(folder.path, record, objects)
    with naming_damage(folder.path):
        returned = returned_checkpoint(folder, record)
        agent = stored.agent(found if checkpoint or returned == "last" else folder.read_checkpoint(returned))
        # The record's scores are those of the agent that the run returned.
        is_returned = not checkpoint or checkpoint == returned == "last"
        summary = folder.summary(record, found) if is_returned else found.summary
        origin = Origin(stored.setup, record.model, record.data, partial(_copy_folder, folder.path))
        return Run(agent, decode(record.config), summary, Curve.of(found).rows(), folder.path, origin)


def _copy_folder(source: Path, target: RunFolder) -> None:
    shutil.copytree(source, target.path, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
