"""Reinforcement learning with agents, exploration strategies and environments swapped by name."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlplug.late_imports import after_import

if TYPE_CHECKING:
    from rlplug.api.building import evaluate as evaluate
    from rlplug.api.building import make_agent as make_agent
    from rlplug.api.building import make_env as make_env
    from rlplug.api.building import solve as solve
    from rlplug.api.descriptions import describe as describe
    from rlplug.api.loading import load as load
    from rlplug.api.offers import available as available
    from rlplug.api.offers import register as register
    from rlplug.api.training import resume as resume
    from rlplug.api.training import train as train
    from rlplug.authoring.conformance import check as check
    from rlplug.authoring.scaffold import new as new
    from rlplug.config.options import Count as Count
    from rlplug.config.options import Options as Options
    from rlplug.config.schedule import Schedule as Schedule
    from rlplug.config.schedule import UnitSchedule as UnitSchedule
    from rlplug.contracts.agent import Agent as Agent
    from rlplug.contracts.agent import QAgent as QAgent
    from rlplug.contracts.agent import StepAgent as StepAgent
    from rlplug.contracts.exploration import Choice as Choice
    from rlplug.contracts.exploration import Exploration as Exploration
    from rlplug.contracts.model_env import ModelEnv as ModelEnv
    from rlplug.contracts.normalizer import Normalizer as Normalizer
    from rlplug.contracts.observer import Observer as Observer
    from rlplug.contracts.tabular import Update as Update
    from rlplug.contracts.task import Task as Task
    from rlplug.contracts.training import Copies as Copies
    from rlplug.contracts.training import Training as Training
    from rlplug.contracts.transition import Transition as Transition
    from rlplug.errors import RlplugError as RlplugError
    from rlplug.experiments.comparing import compare as compare
    from rlplug.experiments.search import tune as tune
    from rlplug.mdp.model import Model as Model
    from rlplug.registry.hooks import Offer as Offer
    from rlplug.registry.hooks import hookimpl as hookimpl
    from rlplug.training.run import Interrupted as Interrupted
    from rlplug.training.run import Run as Run
    from rlplug.views.playback import play as play
    from rlplug.views.plots import plot as plot
    from rlplug.views.tables import table as table

# Each name is imported on first use, so that a plugin or a command pays only for what it needs.
_MODULES = {
    "api.descriptions": "describe",
    "api.offers": "available register",
    "api.building": "evaluate make_agent make_env solve",
    "training.run": "Interrupted Run",
    "api.loading": "load",
    "api.training": "resume train",
    "authoring.conformance": "check",
    "authoring.scaffold": "new",
    "config.options": "Count Options",
    "config.schedule": "Schedule UnitSchedule",
    "contracts.agent": "Agent QAgent StepAgent",
    "contracts.exploration": "Choice Exploration",
    "contracts.model_env": "ModelEnv",
    "contracts.normalizer": "Normalizer",
    "contracts.observer": "Observer",
    "contracts.tabular": "Update",
    "contracts.task": "Task",
    "contracts.training": "Copies Training",
    "contracts.transition": "Transition",
    "errors": "RlplugError",
    "experiments.comparing": "compare",
    "experiments.search": "tune",
    "mdp.model": "Model",
    "registry.hooks": "Offer hookimpl",
    "views.playback": "play",
    "views.plots": "plot",
    "views.tables": "table",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = list(_HOMES)


def _watch_kernels() -> None:
    import_module("rlplug.kernel_cache").watch_dependencies()


after_import("numba", _watch_kernels)  # before any plugin's kernel can be taken from the cache


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rlplug' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"rlplug.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted(_HOMES)
