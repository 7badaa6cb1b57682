"""Opens the run that a view is given, and names its actions."""

from typing import Any

from rlplug.api.loading import load
from rlplug.contracts.task import Task
from rlplug.mdp.model import Model
from rlplug.training.run import Run


def as_run(given: Any, plugins: Any = ()) -> Run:
    return given if isinstance(given, Run) else load(given, plugins=plugins)


def action_names(task: Task, model: Model | None) -> list[str]:
    if model and model.action_names:
        return list(model.action_names)
    return [str(task.actions.action(index)) for index in range(task.n_actions)]


def either(names: list[str], tied: list[int]) -> str:
    """Name the actions that tie."""
    return "any" if len(tied) == len(names) > 1 else " or ".join(names[action] for action in tied)
