"""Brings a new environment to where a saved one was between two episodes."""

import time
from collections.abc import Sequence
from itertools import islice
from typing import Any

from rlplug.config.values import decode
from rlplug.contracts.task import Task
from rlplug.envs.managed import ManagedEnv
from rlplug.envs.probe import random_rollout
from rlplug.envs.snapshot import Snapshot, digest_of, name_of, parts_of
from rlplug.envs.state import restore_state
from rlplug.runs.checkpoint import EnvState

_STEPS, _SECONDS = 1_000, 2.0


def restore(
    env: ManagedEnv, state: EnvState, task: Task, first_seed: int, left_out: Sequence[str]
) -> list[str]:
    """`env` has had its first reset. Gives the names of what it could not get back.

    A flag such as `ready` may stand for something that could not be saved, such as a solver. So an environment that
    has such things first plays an episode, in which it makes them for itself.
    """
    start = env.start
    assert start
    unkept = {name_of(path := decode(entry["path"])): (path, entry["needed"]) for entry in state.unkept}
    spared = [*unkept, *left_out]
    inner = type(env.unwrapped).__name__
    if unkept or any(node.is_handle and node.path[0] == inner for node in start.nodes.values()):
        needed = [path for path, is_needed in unkept.values() if is_needed]
        for layer in _warm_up(env, task, first_seed, needed):
            unkept[f"any other attribute of {layer}"] = [layer], False
            kept = [
                c for c in state.changes if (path := decode(c["path"]))[0] != layer or path[1] == "_np_random"
            ]
            state = state._replace(changes=kept)
        for name in _renewed(env, first_seed, {name: path for name, (path, _) in unkept.items()}):
            del unkept[name]
    try:
        failed = restore_state(start, state, spared)
    except Exception:  # an object of the user's may refuse to be copied, in any way
        failed = ["the environment's state"]
    env.find_generators()
    env.stop_guarding()
    return [*unkept, *failed]


def _warm_up(env: ManagedEnv, task: Task, seed: int, needed: list[Any]) -> set[str]:
    """Play until an episode has ended and all that is `needed` was there. Gives the layers that still lack some."""
    deadline = time.perf_counter() + _SECONDS
    for *_, (_, _, terminated, truncated) in islice(random_rollout(env, task, seed + 1), _STEPS):
        needed = [path for path in needed if _value_at(env.start, path) is None]
        if ((terminated or truncated) and not needed) or time.perf_counter() > deadline:
            break
    return {path[0] for path in needed}


def _renewed(env: ManagedEnv, seed: int, paths: dict[str, Any]) -> list[str]:
    """The names of what a reset makes anew and alike, so that it carries nothing from one episode to the next."""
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
    """What `path` leads to now, or None."""
    assert start
    value: Any = start.layers.get(path[0])
    for key in path[1:]:
        value = (parts_of(value) or {}).get(key)
    return value
