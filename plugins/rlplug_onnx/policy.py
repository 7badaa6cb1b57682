"""Traces an agent's whole policy, from the environment's observation to its action."""

import copy
import traceback
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from gymnasium import Space, spaces

import rlplug
from rlplug.contracts.agent import Agent, QAgent
from rlplug.contracts.guarding import unguarded
from rlplug.errors import RlplugError, cause
from rlplug.spaces.leaves import Leaf, assemble, leaves, ranges
from rlplug.tracing import actions, masks
from rlplug.tracing.recollection import TracedRecollection
from rlplug.tracing.wrappers import Wrappers
from rlplug_onnx.overloads import overloaded
from rlplug_onnx.symbolic.arrays import Traced, Untraceable, as_traced
from rlplug_onnx.symbolic.branches import Branches
from rlplug_onnx.symbolic.graph import Graph, Port
from rlplug_onnx.tracer import Tracer

MASK, NEXT_MEMORY = "mask", "next_memory"
_ARRAYS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_HOW_TO_DESCRIBE = (
    "An agent can describe its policy in a method traced_act(obs, mask, graph): see docs/export.md."
)


def named_parts(root: str, space: Space[Any]) -> dict[str, Leaf]:
    """Each plain part of a space under its name in the graph, as in obs.arm.0."""
    named: dict[str, Leaf] = {}
    for leaf in leaves(space):
        name = ".".join([root, *map(str, leaf.path)])
        if not isinstance(leaf.space, _ARRAYS):
            raise RlplugError(
                f"{leaf.name(root)} is {type(leaf.space).__name__}, and a graph has only arrays."
            )
        if name in named:
            raise RlplugError(f"{named[name].name(root)} and {leaf.name(root)} would both be called {name}.")
        named[name] = leaf
    return named


def policy_model(agent: Agent, wrappers: Wrappers, *, blurs: bool = False) -> onnx.ModelProto:
    """The model of the agent's policy, not yet checked. For `blurs`, see `Tracer`."""
    if agent.has_memory and not _describes_itself(agent):
        raise RlplugError(
            f"{type(agent).__name__} cannot be exported: its policy has a memory. {_HOW_TO_DESCRIBE}"
        )
    tracer = Tracer(Graph(), agent.task.observations, blurs)
    names, obs = named_parts("action", agent.task.action_space), _inputs(tracer.graph, wrappers.input_space)
    try:
        with overloaded(tracer):
            parts = _step(agent, wrappers.apply_included(obs), tracer)
    except Exception as error:
        raise RlplugError(_refusal(agent, error)) from error
    outputs = dict(zip(names, parts))
    if remembered := [part.ravel() for part in tracer.next_memory().values()]:
        outputs[NEXT_MEMORY] = np.concatenate(remembered)
    arrays = {name: as_traced(tracer.graph, output) for name, output in outputs.items()}
    return tracer.graph.model(
        {name: (array.tensor, Port(array.dtype, array.shape)) for name, array in arrays.items()}
    )


def _inputs(graph: Graph, space: Space[Any]) -> Any:
    parts = []
    for name, leaf in named_parts("obs", space).items():
        parts.append(Traced.input(graph, name, actions.part_type(leaf.space), leaf.space.shape))
        # A Box's values may lie past its bounds, so those say nothing for certain.
        if not isinstance(leaf.space, spaces.Box) and (levels := ranges(leaf.space)):
            parts[-1].within(levels[0], np.add(*levels))
    return assemble(space, iter(parts))


def _step(agent: Agent, obs: Any, tracer: Tracer) -> list[Any]:
    """The parts of the action that is played. What the next step needs is left in `tracer`."""
    task, coder = agent.task, agent.task.actions
    if masks.takes_mask(task):
        flags = Traced.input(tracer.graph, MASK, np.bool_, (masks.mask_size(task),))
        tracer.mask = masks.as_agent_takes_it(task, flags)
    elif task.masked:
        flags = masks.joined_flags(obs[masks.observation_key(task)], task.action_space)
        tracer.mask = masks.as_agent_takes_it(task, flags)
    recollection = TracedRecollection(task.memory, tracer) if task.memory else None
    action = _choice(agent, recollection.see(obs) if recollection else obs, tracer)
    if task.masked and not agent.heeds_masks:
        action = actions.made_legal(coder, action, tracer.mask)
    if recollection:
        recollection.note(action)
    return [leaf.of(action) for leaf in coder.leaves]


def _choice(agent: Agent, obs: Any, tracer: Tracer) -> Any:
    """The agent's own action, over all ways through its code."""
    coder = agent.task.actions
    names: list[str] = []

    def one_way() -> list[Any]:
        # With copies, what the code writes into its arguments or its attributes is gone afterwards.
        tracer.remembered = {}
        action = _act(_stand_in(agent), copy.deepcopy(obs), copy.deepcopy(tracer.mask), tracer)
        if len(names) not in (0, len(memory := tracer.next_memory())):
            raise Untraceable("recalls something on only some ways through its code")
        names[:] = memory
        return [*actions.checked_parts(coder, action), *memory.values()]

    results = Branches(tracer.graph, one_way).merged()
    if results is None:
        raise Untraceable("fails an assertion on every way through its code")
    tracer.remembered = dict(zip(names, results[len(coder.leaves) :]))
    return assemble(coder.space, iter(results))


class _NoChance:
    """Takes the place of an agent's generator. One draw would otherwise stay in the graph for good."""

    def __getattr__(self, name: str) -> Any:
        raise Untraceable("draws random numbers")


def _stand_in(agent: Agent) -> Any:
    copied: Any = copy.copy(agent)
    copied.rng = _NoChance()
    return copied


def _act(agent: Any, obs: Any, mask: Any, tracer: Tracer) -> Any:
    if _describes_itself(agent):
        return agent.traced_act(obs, mask, tracer)
    if type(agent).act is not QAgent.act:
        return unguarded(agent.act)(obs, mask)
    q = np.asarray(agent.q_values(obs))
    return agent.task.actions.action((q if mask is None else np.where(mask, q, -np.inf)).argmax())


def _describes_itself(agent: Agent) -> bool:
    """Whether it has a `traced_act`, and no subclass has since given it another way to act."""
    for cls in type(agent).__mro__:
        if "traced_act" in vars(cls):
            return True
        if "act" in vars(cls) or (isinstance(agent, QAgent) and "q_values" in vars(cls)):
            return False
    return False


def _refusal(agent: Agent, error: Exception) -> str:
    """Says what stopped the trace, and the line of the agent's code at which it did."""
    start = f"{type(agent).__name__} cannot be exported"
    if isinstance(error, RlplugError):
        return f"{start}: {error}"
    libraries = [Path(module.__file__ or "").parent for module in (rlplug, np)]
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not any(map(Path(frame.filename).is_relative_to, libraries))
        and "numba" not in Path(frame.filename).parts
    ]
    where = (
        f"\n  {Path(frames[-1].filename).name}, line {frames[-1].lineno}: {frames[-1].line}\n"
        if frames
        else " "
    )
    # NumPy raises an error of its own from the one that it met in a conversion.
    if reason := next((found for found in (error, error.__cause__) if isinstance(found, Untraceable)), None):
        return f"{start}: it {reason}.{where}{_HOW_TO_DESCRIBE}"
    return (
        f"{start}: its policy fails on symbolic arrays, as numba kernels and torch do "
        f"({cause(error).splitlines()[0]:.200}).{where}{_HOW_TO_DESCRIBE}"
    )
