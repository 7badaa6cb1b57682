"""An SB3 replay buffer's size, and its content as arrays and JSON values."""

import math
from typing import Any

import numpy as np
from stable_baselines3 import HerReplayBuffer

_ARRAYS = (
    "observations",
    "next_observations",
    "actions",
    "rewards",
    "dones",
    "timeouts",
    "ep_start",
    "ep_length",
)
_BLOCK_BYTES = 2**25  # from this size on, the system gets the memory back as soon as a block is freed
_INFO_BYTES = 72  # HER keeps a dict for each step


def _parts(buffer: Any) -> list[tuple[str, str | None, np.ndarray]]:
    """Each array, with its attribute and, for a Dict observation, its key. All are (steps, copies, ...)."""
    found = [(name, getattr(buffer, name)) for name in _ARRAYS if hasattr(buffer, name)]
    return [
        (name, key, array)
        for name, held in found
        for key, array in (held.items() if isinstance(held, dict) else [(None, held)])
    ]


def bytes_per_step(buffer: Any) -> int:
    arrays = sum(math.prod(array.shape[2:]) * array.itemsize for _, _, array in _parts(buffer))
    return arrays + (_INFO_BYTES if isinstance(buffer, HerReplayBuffer) else 0)


def replay_state(buffer: Any) -> dict[str, Any]:
    """Each array is a list of views, so that saving copies nothing and loading can free it block by block."""
    filled = buffer.size()
    arrays: dict[str, Any] = {}
    for name, key, array in _parts(buffer):
        rows = -(-_BLOCK_BYTES // max(array[0].nbytes, 1))
        blocks = [array[first : min(first + rows, filled)] for first in range(0, filled, rows)]
        arrays[name] = blocks if key is None else {**arrays.get(name, {}), key: blocks}
    state = {"position": buffer.pos, "filled": filled, "arrays": arrays}
    if isinstance(buffer, HerReplayBuffer):
        state["episode_starts"] = buffer._current_ep_start.copy()
        state["infos"] = _info_columns(buffer.infos[:filled].ravel()) if buffer.copy_info_dict else {}
    return state


def shallow_copy(state: Any) -> Any:
    """The same arrays in containers of their own, since `restore_replay` empties those that it is given."""
    if isinstance(state, dict):
        return {key: shallow_copy(item) for key, item in state.items()}
    return list(state) if isinstance(state, list) else state


def restore_replay(buffer: Any, state: dict[str, Any]) -> None:
    """Moves the arrays out of `state`, so that the replay is never held twice."""
    filled = state["filled"]
    for name, key, array in _parts(buffer):
        owner, place = (state["arrays"], name) if key is None else (state["arrays"][name], key)
        saved = owner.pop(place)
        blocks, end = saved if isinstance(saved, list) else [saved], filled
        while blocks:
            block = blocks.pop()
            array[end - len(block) : end], end = block, end - len(block)
    buffer.full = filled == buffer.buffer_size
    buffer.pos = state["position"] if buffer.full else filled
    if filled:  # the episodes that were cut off count as truncated, so that no n-step return runs past them
        last = buffer.pos - 1
        buffer.timeouts[last] = np.where(buffer.dones[last], buffer.timeouts[last], 1)
        buffer.dones[last] = 1
    if isinstance(buffer, HerReplayBuffer):
        _restore_episodes(buffer, state)


def _restore_episodes(buffer: HerReplayBuffer, state: dict[str, Any]) -> None:
    buffer._current_ep_start[:] = state["episode_starts"]
    for copy in np.flatnonzero(buffer._current_ep_start != buffer.pos):
        buffer._compute_episode_length(int(copy))
    infos = buffer.infos.ravel()
    for key, column in state["infos"].items():
        for step, value in zip(column["steps"], column["values"]):
            infos[step][key] = value


def _info_columns(infos: np.ndarray) -> dict[str, Any]:
    """What `compute_reward` may read of each step's info: the keys that hold numbers or arrays of one shape."""
    columns = {}
    for key in dict.fromkeys(key for info in infos for key in info if isinstance(key, str)):
        steps = [step for step, info in enumerate(infos) if key in info]
        try:
            values = np.array([infos[step][key] for step in steps])
        except ValueError:
            continue
        if values.dtype.kind in "biuf":
            columns[key] = {"steps": np.array(steps), "values": values}
    return columns
