"""One step of an agent's whole policy, from the environment's observation to the action that is played."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rlplug.contracts.agent import Agent, QAgent
from rlplug.contracts.guarding import needs_swap, unguarded
from rlplug.contracts.task import Task
from rlplug.nn.network import Network, Target
from rlplug.spaces.actions import ActionCoder
from rlplug.spaces.leaves import assemble
from rlplug.spaces.observations import ObservationCoder
from rlplug.tracing import masks, observations
from rlplug.tracing.actions import TracedActions
from rlplug.tracing.graph import Graph
from rlplug.tracing.history import TracedHistory
from rlplug.tracing.networks import TracedNetwork

_ACTION_METHODS = "action", "index", "categories", "values", "numbers", "split", "compose", "from_values"


def traced_step(agent: Agent, obs: Any, flags: Any, graph: Graph) -> Any:
    """Return the action that is played for a symbolic observation, and a mask of `mask_sizes` or None."""
    task = agent.task
    actions, mask = TracedActions(task.actions, graph), masks.agents_mask(task, obs, flags)
    choose = _traced_act if has_traced_act(agent) else _best_q if type(agent).act is QAgent.act else _act

    def chosen_parts(agent: Any, obs: Any, mask: Any) -> list[Any]:
        return actions.checked_parts(choose(agent, obs, mask, graph))

    history = TracedHistory(task.memory, graph) if task.memory else None
    seen = history.see(obs) if history else obs
    parts = graph.run(chosen_parts, (agent, seen, mask), partial(_traced_form, graph, mask))
    action = assemble(task.action_space, iter(parts))
    if needs_swap(agent):
        action = actions.made_legal(action, mask)
    if history:
        history.note(action)
    return action


def input_space(task: Task) -> Any:
    """Return the environment's observation space, in which a set's parts are `Sequence`s."""
    space = task.env_spaces.observation_space
    return task.env_set.of_any_length(space) if task.env_set else space


def has_traced_act(agent: Agent) -> bool:
    """Return whether the agent has a `traced_act`, and no subclass has since given it another way to act."""
    for cls in type(agent).__mro__:
        if "traced_act" in vars(cls):
            return True
        if "act" in vars(cls) or (isinstance(agent, QAgent) and "q_values" in vars(cls)):
            return False
    return False


def _traced_act(agent: Any, obs: Any, mask: Any, graph: Graph) -> Any:
    return agent.traced_act(obs, mask, graph)


def _act(agent: Any, obs: Any, mask: Any, graph: Graph) -> Any:
    return unguarded(agent.act)(obs, mask)


def _best_q(agent: Any, obs: Any, mask: Any, graph: Graph) -> Any:
    """Act as `QAgent.act` does, but without its `int()`, which would record each action as a branch."""
    q = graph.numpy.array(agent.q_values(obs))
    return agent.task.actions.action((q if mask is None else np.where(mask, q, -np.inf)).argmax())


def _traced_form(graph: Graph, step_mask: Any, value: Any) -> Any:
    """Return what an agent's code gets in place of one of the core's objects. Other values stay."""
    if isinstance(value, Network | Target):
        return TracedNetwork(value, graph)
    if isinstance(value, ObservationCoder):
        features, numbers = partial(observations.features, value), partial(observations.numbers, value)
        return _overloaded(value, graph, features=features, numbers=numbers)
    if isinstance(value, ActionCoder):
        actions = TracedActions(value, graph)
        return _overloaded(value, graph, **{name: getattr(actions, name) for name in _ACTION_METHODS})
    if isinstance(value, Task):
        task = _overloaded(
            value,
            graph,
            checked=lambda obs: obs,
            mask_for=lambda obs, mask: step_mask if mask is None else mask,
            checked_action=TracedActions(value.actions, graph).checked,
        )
        task.observations = _traced_form(graph, step_mask, value.observations)
        task.actions = _traced_form(graph, step_mask, value.actions)
        return task
    return value


def _overloaded(original: Any, graph: Graph, **traced: Callable[..., Any]) -> Any:
    """Return a shallow copy whose methods of these names go to the given functions for symbolic arguments."""

    def call(name: str, /, *arguments: Any, **options: Any) -> Any:
        method = traced[name] if graph.is_symbolic([arguments, options]) else getattr(original, name)
        return method(*arguments, **options)

    copied = copy.copy(original)
    vars(copied).update({name: partial(call, name) for name in traced})
    return copied
