"""An SB3 model's state as arrays and JSON values. SB3's own files hold pickles, so they are not used."""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common.save_util import recursive_getattr

_COUNTERS = ("num_timesteps", "_n_updates", "_n_calls", "_episode_num")


def _mapped(value: Any, kind: Any, convert: Any) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(item, kind, convert) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_mapped(item, kind, convert) for item in value)
    return convert(value) if isinstance(value, kind) else value


def _jax_states(model: Any) -> dict[str, tuple[Any, str]]:
    """SBX keeps its weights and optimisers in flax's train states."""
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
