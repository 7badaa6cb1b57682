"""Traces an agent's whole policy, from the environment's observation to its action."""

import traceback
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from gymnasium import Space, spaces

import rlplug
from rlplug import Agent, RlplugError
from rlplug.tracing import assemble, has_traced_act, leaves, mask_sizes, traced_step
from rlplug_onnx.symbolic.arrays import Traced, Untraceable, as_traced
from rlplug_onnx.symbolic.graph import Graph
from rlplug_onnx.symbolic.rows import Rows
from rlplug_onnx.tracer import Tracer
from rlplug_onnx.wrappers import Wrappers

MASK, NEXT_MEMORY = "mask", "next_memory"
_ARRAYS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_HOW_TO_DESCRIBE = (
    "An agent can describe its policy in a method traced_act(obs, mask, graph): see docs/export.md."
)


def named_leaves(root: str, space: Space[Any]) -> dict[str, Any]:
    """Return each leaf of a space under its name in the graph, as in obs.arm.0."""
    named: dict[str, Any] = {}
    for leaf in leaves(space):
        name = ".".join([root, *map(str, leaf.path)])
        if not (isinstance(leaf.space, _ARRAYS) or (root == "obs" and is_rows(leaf.space))):
            raise RlplugError(
                f"{leaf.name(root)} is {type(leaf.space).__name__}, and a graph has only arrays."
            )
        if name in named:
            raise RlplugError(f"{named[name].name(root)} and {leaf.name(root)} would both be called {name}.")
        named[name] = leaf
    return named


def is_rows(space: Any) -> bool:
    """Say whether a graph takes this leaf with any number of rows."""
    return isinstance(space, spaces.Sequence) and isinstance(space.feature_space, spaces.Box)


def leaf_dtype(space: Any) -> np.dtype[Any]:
    """Return the dtype in which a graph takes or gives a leaf of a space."""
    space = space.feature_space if is_rows(space) else space
    return np.dtype(np.int64 if isinstance(space, spaces.Discrete) else space.dtype)


def policy_model(agent: Agent, wrappers: Wrappers, *, noisy: bool = False) -> onnx.ModelProto:
    """Return the model of the agent's policy, not yet checked. For `noisy`, see `Tracer`."""
    if agent.has_memory and not has_traced_act(agent):
        raise RlplugError(
            f"{type(agent).__name__} cannot be exported: its policy has a memory. {_HOW_TO_DESCRIBE}"
        )
    tracer, n_flags = Tracer(agent, noisy), sum(mask_sizes(agent.task))
    names, obs = named_leaves("action", agent.task.action_space), _inputs(tracer.graph, wrappers.input_space)
    flags: Traced | None = None
    if n_flags and agent.task.picked_rows:
        flags = Rows(tracer.graph, MASK, np.bool_, ())
    elif n_flags:
        flags = Traced.input(tracer.graph, MASK, np.bool_, (n_flags,))
    try:
        action = traced_step(agent, wrappers.apply_included(obs), flags, tracer)
    except Exception as error:
        raise RlplugError(_refusal(agent, error)) from error
    outputs = {name: leaf.of(action) for name, leaf in names.items()}
    if remembered := [part.ravel() for part in tracer.next_memory().values()]:
        outputs[NEXT_MEMORY] = np.concatenate(remembered)
    return tracer.graph.model({name: as_traced(tracer.graph, output) for name, output in outputs.items()})


def _inputs(graph: Graph, space: Space[Any]) -> Any:
    parts: list[Traced] = []
    for name, leaf in named_leaves("obs", space).items():
        own = leaf.space
        if is_rows(own):
            parts.append(Rows(graph, name, leaf_dtype(own), own.feature_space.shape))
            continue
        parts.append(Traced.input(graph, name, leaf_dtype(own), own.shape))
        # A Box's values may lie past its bounds, so those say nothing for certain.
        if isinstance(own, spaces.MultiBinary):
            parts[-1].with_range(0, 2)
        elif not isinstance(own, spaces.Box):
            starts = np.ravel(own.start).astype(np.int64)
            parts[-1].with_range(
                starts, starts + np.ravel(own.n if isinstance(own, spaces.Discrete) else own.nvec).tolist()
            )
    return assemble(space, iter(parts))


def _refusal(agent: Agent, error: Exception) -> str:
    """Say what stopped the trace, and at which line of the agent's code."""
    start = f"{type(agent).__name__} cannot be exported"
    if isinstance(error, RlplugError):
        return f"{start}: {error}"
    libraries = [Path(module.__file__ or "").parent for module in (rlplug, np)] + [Path(__file__).parent]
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
        f"({type(error).__name__}: {str(error).partition('\n')[0]:.200}).{where}{_HOW_TO_DESCRIBE}"
    )
