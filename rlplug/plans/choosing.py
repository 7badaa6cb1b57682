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
"""This gives the task as an agent of that class would have it."""


class _Candidate(NamedTuple):
    """An agent that defines `suitability`, with its answer for one task."""

    name: str
    cls: type[Agent]
    suitability: float
    why_unfit: str | None


def best_agent(task_for: TaskFor, env_name: str, *, takes_strategy: bool) -> str:
    """Return the name of the learning agent that has the highest `suitability` for the task."""
    return _learners(_candidates(task_for), env_name, takes_strategy)[0]


def agents_to_compare(task_for: TaskFor, env_name: str, *, take_strategies: bool) -> list[str]:
    """Return the best few agents that learn, and then the baselines."""
    candidates = _candidates(task_for)
    baselines = [agent.name for agent in candidates if agent.suitability > 0 and not agent.cls.learns]
    return [*_learners(candidates, env_name, take_strategies)[:MOST_COMPARED], *baselines]


def _learners(candidates: list[_Candidate], env_name: str, take_strategies: bool) -> list[str]:
    learners = [
        agent
        for agent in candidates
        if agent.cls.learns and (agent.cls.uses_exploration or not take_strategies)
    ]
    if names := [agent.name for agent in learners if agent.suitability > 0]:
        return names
    unfit: dict[str, list[str]] = {}
    for agent in learners:
        if agent.why_unfit:
            unfit.setdefault(agent.why_unfit, []).append(agent.name)
    which = "that takes an exploration strategy " if take_strategies else ""
    lines = [f"No agent {which}offers itself for {env_name}."]
    lines += [f"  {', '.join(agents)}: {reason}." for reason, agents in unfit.items()]
    lines.append("'rlplug list agents' shows all that you can name with --agent.")
    raise RlplugError("\n".join(lines))


def _candidates(task_for: TaskFor) -> list[_Candidate]:
    """Return the agents that define `suitability`, sorted with the most suitable first, and then by name."""
    # A setting that the problem cannot have is raised here, and not put down to each agent in turn.
    task_for(Agent)  # type: ignore[type-abstract]
    found = []
    for entry in catalog().entries("agent"):
        try:
            if candidate := _candidate(entry, task_for):
                found.append(candidate)
        except (Exception, SystemExit) as error:  # another plugin's trouble is not this user's
            warnings.warn(f"The agent {entry.name} was passed over: {cause(error)}", stacklevel=1)
    return sorted(found, key=lambda agent: (-agent.suitability, agent.name))


def _candidate(entry: Entry, task_for: TaskFor) -> _Candidate | None:
    if entry.missing or not entry.offer.automatic:
        return None
    # A variant that merely inherits `suitability` has not offered itself.
    if "suitability" not in getattr(entry.load(), "__dict__", ()):
        return None
    cls = resolve("agent", entry.qualified_name).cls
    task = task_for(cls)
    why_unfit = cls.unfit(task, cls.Config.parse({"gamma": task.gamma}, entry.name))
    suitability = 0.0 if why_unfit else float(cls.suitability(task))
    return _Candidate(catalog().unambiguous_name(entry), cls, suitability, why_unfit)


def fitting_agents(task_for: TaskFor) -> list[str]:
    """Return every agent that can run the task, whether it offers itself or not. This imports them all."""
    names = []
    for entry in catalog().entries("agent"):
        try:
            cls = resolve("agent", entry.qualified_name).cls
            if not cls.unfit(task_for(cls), cls.Config.parse({}, entry.name)):
                names.append(entry.name)
        except Exception:
            continue  # another plugin's trouble is not this user's
    return names
