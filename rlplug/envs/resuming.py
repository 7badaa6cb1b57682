"""Brings a new environment to where a saved one was between two episodes."""

import time
from collections.abc import Sequence
from itertools import islice
from typing import Any

from rlplug.config.values import decode
from rlplug.contracts.task import Task
from rlplug.envs.encoding import holds_objects
from rlplug.envs.managed import ManagedEnv
from rlplug.envs.probe import random_rollout
from rlplug.envs.snapshot import Snapshot, digest_of, name_of, parts_of
from rlplug.envs.state import restore_state
from rlplug.runs.checkpoint import EnvState

_STEPS, _SECONDS = 1_000, 2.0


def restore(
    env: ManagedEnv, state: EnvState, task: Task, first_seed: int, left_out: Sequence[str]
) -> list[str]:
    """Restore `state` in an environment after its first reset, and return the names of what could not be.

    A flag such as `ready` may stand for something that could not be saved, such as a solver. So an environment that
    has such things first plays an episode, in which it makes them for itself. A layer that still lacks one gets none of
    its attributes back.
    """
    start = env.start
    assert start
    unkept = {name_of(entry["path"]): entry for entry in state.unkept}
    spared, inner = [*unkept, *left_out], type(env.unwrapped).__name__
    afresh: set[str] = set()
    if unkept or any(node.is_handle and node.path[0] == inner for node in start.nodes.values()):
        missing = _warm_up(env, task, first_seed, [entry for entry in unkept.values() if entry["needed"]])
        for name in _renewed(env, first_seed, {name: entry["path"] for name, entry in unkept.items()}):
            del unkept[name]
        afresh = {entry["path"][0] for entry in missing if name_of(entry["path"]) in unkept}
    try:
        failed = restore_state(start, _without(state, afresh), spared)
        # What is stored by its content is another object than it was, which the environment may not expect.
        if not state.failed and any(holds_objects(change["value"]) for change in state.changes):
            next(random_rollout(env, task, first_seed))
            failed = restore_state(start, _without(state, afresh), spared)
    except Exception:
        afresh = {*start.layers}
        failed = restore_state(start, _without(state, afresh), spared)
    env.find_generators()
    return [*unkept, *failed, *(f"any other attribute of {layer}" for layer in afresh)]


def _without(state: EnvState, layers: set[str]) -> EnvState:
    """Return `state` without the attributes of these layers, except for Gymnasium's generator."""
    paths = (decode(change["path"]) for change in state.changes)
    kept = [
        change
        for change, path in zip(state.changes, paths)
        if path[0] not in layers or path[1] == "_np_random"
    ]
    return state._replace(changes=kept)


def _warm_up(env: ManagedEnv, task: Task, seed: int, needed: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Play until an episode has ended and all that is `needed` was set. Gives what is missing, or is other data."""
    deadline, unset = time.perf_counter() + _SECONDS, needed
    for *_, (_, _, terminated, truncated) in islice(random_rollout(env, task, seed + 1), _STEPS):
        unset = [entry for entry in unset if _value_at(env.start, entry["path"]) is None]
        if ((terminated or truncated) and not unset) or time.perf_counter() > deadline:
            break
    data = (entry for entry in needed if entry.get("digest") is not None)
    return unset + [
        entry for entry in data if digest_of(_value_at(env.start, entry["path"])) != entry["digest"]
    ]


def _renewed(env: ManagedEnv, seed: int, paths: dict[str, Any]) -> list[str]:
    """Return the names of the attributes that each reset rebuilds alike, which therefore need no saving."""
    seen: list[dict[str, tuple[Any, int | None]]] = []
    for _ in range(3):
        if seen:
            env.reset(seed=seed)
        values = {name: _value_at(env.start, path) for name, path in paths.items() if len(path) > 1}
        seen.append({name: (value, digest_of(value)) for name, value in values.items()})
    played, first, second = seen
    return [
        name
        for name, (value, digest) in played.items()
        if (value is not first[name][0] or digest != first[name][1]) and first[name][1] == second[name][1]
    ]


def _value_at(start: Snapshot | None, path: Any) -> Any:
    """Return what `path` leads to now, or None."""
    assert start
    value: Any = start.layers.get(path[0])
    for key in path[1:]:
        value = (parts_of(value) or {}).get(key)
    return value
