"""Opens a run's folder, without importing anything that the folder names."""

from functools import partial
from os import PathLike
from typing import Any

from rlplug.api.plugins import Sources, use_plugins
from rlplug.config.reader import user_path
from rlplug.config.stored import same_data
from rlplug.config.values import decode
from rlplug.contracts.agent import Agent
from rlplug.errors import RlplugError
from rlplug.plans.stored_run import StoredConfig, returned_checkpoint
from rlplug.runs.checkpoint import Checkpoint, TrainerState, without_resume
from rlplug.runs.folder import RunFolder, reporting_damage
from rlplug.runs.record import Record, Status
from rlplug.training.metrics import Metrics
from rlplug.training.run import Origin, Run
from rlplug.training.saving import RunWriter


def load(
    path: str | PathLike[str], *, checkpoint: str | None = None, plugins: Sources = (), **objects: Any
) -> Run:
    """Open a run folder. No replay is read, and the environment is built only when it is needed.

    `checkpoint` is "last", "previous", "best" or "finished-N". By default it is the last, but with
    `eval_env`, `constraints` or `rank_by` it is the best.
    What was a Python object in training must be given again, as in `env=MyEnv` or
    `env={"prices": frame}`, and so must plugin files.
    """
    use_plugins(plugins)
    folder = RunFolder(user_path(path, "The run's folder"))
    record, found = folder.read_record(), folder.read_checkpoint(checkpoint or "last")
    stored = StoredConfig(folder.path, record, objects)
    with reporting_damage(folder.path):
        returned = returned_checkpoint(folder, record)
        loaded = found if checkpoint or returned == "last" else folder.read_checkpoint(returned)
        agent = stored.agent(loaded)
        # The record's scores are those of the agent that the run returned.
        is_returned = not checkpoint or checkpoint == returned == "last"
        summary = folder.summary(record, found) if is_returned else found.summary
        write = partial(_save_loaded, agent, loaded.trainer, loaded.summary, folder, record, stored)
        origin = Origin(stored.run_config, record.model, record, write)
        return Run(agent, decode(record.config), summary, Metrics.of(found).rows(), folder.path, origin)


def copy_run(path: str | PathLike[str], to: str | PathLike[str], *, replay: bool) -> None:
    """Copy a run's folder as `Run.save` would, but without building its agent."""
    source = RunFolder(user_path(path, "The run's folder"))
    record, target = source.read_record(), RunFolder(user_path(to, "The copy's folder"), replay=replay)
    with target.claimed():
        target.require_free()
        target.copy_from(source, record)


def _save_loaded(
    agent: Agent,
    state: TrainerState,
    summary: dict[str, Any],
    source: RunFolder,
    record: Record,
    stored: StoredConfig,
    target: RunFolder,
) -> None:
    """Copy the whole run if `load` would return `agent` from its folder, and otherwise write only `agent`."""
    if _is_what_load_returns(source, record, stored, agent):
        target.copy_from(source, record)
    else:
        checkpoint = Checkpoint.of(agent, state, summary | {"status": Status.SAVED.value})
        RunWriter(target, record).write_last(checkpoint.policy_only())


def _is_what_load_returns(folder: RunFolder, record: Record, stored: StoredConfig, agent: Agent) -> bool:
    """Say whether `load` would return this agent now. The agent or the folder may have changed."""
    try:
        if not same_data(folder.read_record().model_dump(), record.model_dump()):
            return False
        returned = stored.agent(folder.read_checkpoint(returned_checkpoint(folder, record)))
    except RlplugError:  # the folder is gone or damaged
        return False
    return same_data(
        *([without_resume(one.state_dict()), one.task.wrapper_statistics] for one in (agent, returned))
    )
