"""Turns an SB3 model and its replay buffer into arrays and JSON values, because SB3's own files hold pickles."""

import math
from typing import Any

import numpy as np
import torch
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.save_util import recursive_getattr

_COUNTERS = ("num_timesteps", "_n_updates", "_n_calls", "_episode_num")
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


def _mapped(value: Any, kind: Any, convert: Any) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(item, kind, convert) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_mapped(item, kind, convert) for item in value)
    return convert(value) if isinstance(value, kind) else value


def _jax_states(model: Any) -> dict[str, tuple[Any, str]]:
    """Find the flax train states in which SBX keeps its weights and optimisers."""
    owners = {"model": model, "policy": model.policy}
    return {
        f"{prefix}.{name}": (owner, name)
        for prefix, owner in owners.items()
        for name, value in vars(owner).items()
        if hasattr(value, "apply_gradients")
    }


def _statistics(model: Any) -> dict[str, Any]:
    normalizer = model.get_vec_normalize_env()
    if normalizer is None:
        return {}
    observed = getattr(normalizer, "obs_rms", {})
    parts = (
        {f"obs.{k}": part for k, part in observed.items()}
        if isinstance(observed, dict)
        else {"obs": observed}
    )
    return {"return": normalizer.ret_rms, **parts}


def model_state(model: Any) -> dict[str, Any]:
    if jax_states := _jax_states(model):
        import jax
        from flax.serialization import to_state_dict

        weights = {
            key: jax.tree.map(np.asarray, to_state_dict(getattr(*at))) for key, at in jax_states.items()
        }
    else:
        variables = {name: recursive_getattr(model, name) for name in model._get_torch_save_params()[1]}
        tensors = {"modules": model.get_parameters(), "variables": variables}
        weights = _mapped(tensors, torch.Tensor, lambda tensor: tensor.detach().cpu().numpy().copy())
    return {
        "weights": weights,
        "counters": {name: getattr(model, name) for name in _COUNTERS if hasattr(model, name)},
        "statistics": {name: dict(vars(part)) for name, part in _statistics(model).items()},
    }


def restore_model(model: Any, state: dict[str, Any]) -> None:
    if jax_states := _jax_states(model):
        from flax.serialization import from_state_dict

        for key, (owner, name) in jax_states.items():
            setattr(owner, name, from_state_dict(getattr(owner, name), state["weights"][key]))
    else:
        tensors = _mapped(state["weights"], np.ndarray, torch.tensor)
        model.set_parameters(tensors["modules"])
        for name in model._get_torch_save_params()[1]:
            recursive_getattr(model, name).data.copy_(tensors["variables"][name])
    for name in state["counters"].keys() & _COUNTERS:
        setattr(model, name, state["counters"][name])
    for name, part in _statistics(model).items():
        part.mean, part.var, part.count = (state["statistics"][name][key] for key in ("mean", "var", "count"))


def _replay_arrays(buffer: Any) -> list[tuple[str, str | None, np.ndarray]]:
    """List each array with its attribute and, for a Dict observation, its key. All are (steps, n_envs, ...)."""
    found = [(name, getattr(buffer, name)) for name in _ARRAYS if hasattr(buffer, name)]
    return [
        (name, key, array)
        for name, held in found
        for key, array in (held.items() if isinstance(held, dict) else [(None, held)])
    ]


def bytes_per_step(buffer: Any) -> int:
    arrays = sum(math.prod(array.shape[2:]) * array.itemsize for _, _, array in _replay_arrays(buffer))
    return arrays + (_INFO_BYTES if isinstance(buffer, HerReplayBuffer) else 0)


def replay_state(buffer: Any) -> dict[str, Any]:
    """Return each array as a list of views, so that saving copies nothing and loading frees it by blocks."""
    filled = buffer.size()
    arrays: dict[str, Any] = {}
    for name, key, array in _replay_arrays(buffer):
        rows = -(-_BLOCK_BYTES // max(array[0].nbytes, 1))
        blocks = [array[first : min(first + rows, filled)] for first in range(0, filled, rows)]
        arrays[name] = blocks if key is None else {**arrays.get(name, {}), key: blocks}
    state = {"position": buffer.pos, "filled": filled, "arrays": arrays}
    if isinstance(buffer, HerReplayBuffer):
        state["episode_starts"] = buffer._current_ep_start.copy()
        state["infos"] = _info_columns(buffer.infos[:filled].ravel()) if buffer.copy_info_dict else {}
    return state


def shallow_copy(state: Any) -> Any:
    """Return the same arrays in containers of their own, since `restore_replay` empties those that it is given."""
    return _mapped(state, np.ndarray, lambda array: array)


def restore_replay(buffer: Any, state: dict[str, Any]) -> None:
    """Move the arrays out of `state`, so that the replay is never held twice."""
    filled = state["filled"]
    for name, key, array in _replay_arrays(buffer):
        owner, place = (state["arrays"], name) if key is None else (state["arrays"][name], key)
        blocks, end = owner.pop(place), filled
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
    for env_index in np.flatnonzero(buffer._current_ep_start != buffer.pos):
        buffer._compute_episode_length(int(env_index))
    infos = buffer.infos.ravel()
    for key, column in state["infos"].items():
        for step, value in zip(column["steps"], column["values"]):
            infos[step][key] = value


def _info_columns(infos: np.ndarray) -> dict[str, Any]:
    """Collect the keys of `info`, which `compute_reward` may read, that hold numbers or arrays of one shape."""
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
