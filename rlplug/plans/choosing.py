"""Finds the agents that suit a task, for a user who names none."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

from rlplug.contracts.agent import Agent
from rlplug.contracts.task import Task
from rlplug.errors import RlplugError, cause
from rlplug.plans.resolving import resolve
from rlplug.registry.catalog import catalog
from rlplug.registry.entry import Entry

MOST_COMPARED = 3
TaskFor = Callable[[type[Agent]], Task]
"""Gives the task as an agent of that class would have it."""


class _Suited(NamedTuple):
    """An agent that can run a task, and that offers to."""

    name: str
    cls: type[Agent]
    suitability: float


def best_agent(task_for: TaskFor, env_name: str, *, takes_strategy: bool) -> str:
    return _learners(_suited(task_for), env_name, takes_strategy)[0]


def agents_to_compare(task_for: TaskFor, env_name: str, *, take_strategies: bool) -> list[str]:
    """The best few that learn, and then the baselines."""
    suited = _suited(task_for)
    baselines = [agent.name for agent in suited if not agent.cls.learns]
    return [*_learners(suited, env_name, take_strategies)[:MOST_COMPARED], *baselines]


def _learners(suited: list[_Suited], env_name: str, take_strategies: bool) -> list[str]:
    names = [
        agent.name
        for agent in suited
        if agent.cls.learns and (agent.cls.uses_exploration or not take_strategies)
    ]
    if not names:
        which = "that takes an exploration strategy " if take_strategies else ""
        raise RlplugError(
            f"No agent {which}offers itself for {env_name}. Name one with --agent, and it will say what it "
            "lacks. 'rlplug list agents' shows them all."
        )
    return names


def _suited(task_for: TaskFor) -> list[_Suited]:
    """Best first, and then by name."""
    # A setting that the problem cannot have is raised here, and not put down to each agent in turn.
    task_for(Agent)  # type: ignore[type-abstract]
    found = []
    for entry in catalog().entries("agent"):
        try:
            found += _asked(entry, task_for)
        except (Exception, SystemExit) as error:  # another plugin's trouble is not this user's
            warnings.warn(f"The agent {entry.name} was passed over: {cause(error)}", stacklevel=1)
    return sorted(found, key=lambda agent: (-agent.suitability, agent.name))


def _asked(entry: Entry, task_for: TaskFor) -> list[_Suited]:
    """A variant that merely inherits `suitability` has not offered itself."""
    if entry.missing or not entry.may_define("suitability"):
        return []
    cls = resolve("agent", entry.qualified_name).cls
    if "suitability" not in vars(cls):
        return []
    task = task_for(cls)
    if cls.unfit(task, cls.Config.parse({"gamma": task.gamma}, entry.name)):
        return []
    suitability = float(cls.suitability(task))
    return [_Suited(catalog().unambiguous_name(entry), cls, suitability)] if suitability > 0 else []


def fitting_agents(task_for: TaskFor) -> list[str]:
    """Every agent that can run the task, whether it offers itself or not. This imports them all."""
    names = []
    for entry in catalog().entries("agent"):
        try:
            cls = resolve("agent", entry.qualified_name).cls
            if not cls.unfit(task_for(cls), cls.Config.parse({}, entry.name)):
                names.append(entry.name)
        except Exception:
            continue  # another plugin's trouble is not this user's
    return names
