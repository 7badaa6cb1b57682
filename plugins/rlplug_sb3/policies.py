"""Queries an SB3 policy, and leaves the model and the global generators as they were."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

Policy = Callable[[Any, Any], Any]
Predict = Callable[[Any, Any, Any, bool], tuple[Any, Any]]
"""Takes an observation, its mask, a recurrent state and `deterministic`, and gives the action and the next state."""

# The functions through which torch's distributions sample.
_SAMPLERS = frozenset(
    {torch.bernoulli, torch.multinomial, torch.normal, torch.rand, torch.randn, torch.Tensor.normal_}
)


def actor_of(model: Any) -> Any:
    return getattr(model.policy, "actor", model.policy)


def has_distribution(model: Any) -> bool:
    return hasattr(actor_of(model), "action_dist")


def normalized(model: Any, obs: Any) -> Any:
    """Return observations as the model's `VecNormalize` gives them, if it has one."""
    normalizer = model.get_vec_normalize_env()
    return normalizer.normalize_obs(obs) if normalizer else obs


def q_tensor(policy: Any, obs: Any) -> torch.Tensor:
    """Return the Q-values of DQN or QR-DQN for a batch."""
    return policy.quantile_net(obs).mean(dim=1) if hasattr(policy, "quantile_net") else policy.q_net(obs)


class _WithGenerator(TorchFunctionMode):
    """A mode that makes torch sample from a generator of its own, in this thread alone."""

    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()
        self._generator = generator

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _SAMPLERS:
            return func(*args, **(kwargs or {}) | {"generator": self._generator})
        return func(*args, **kwargs or {})


@contextmanager
def _sampling_from(rng: np.random.Generator, model: Any) -> Iterator[None]:
    """Within this context, what `model.predict` samples depends on `rng` alone."""
    actor = actor_of(model)
    generator = torch.Generator(model.device).manual_seed(int(rng.integers(2**63)))
    kept = dict(vars(actor.action_dist))
    try:
        with _WithGenerator(generator):
            # gSDE's noise is drawn ahead, and training holds it over many steps.
            if getattr(actor, "use_sde", False):
                with torch.no_grad():
                    actor.reset_noise()
            yield
    finally:
        vars(actor.action_dist).update(kept)


def episode_policy(predict: Predict, model: Any, rng: np.random.Generator | None) -> Policy:
    """Return a policy that carries the recurrent state from step to step. It is deterministic without `rng`."""
    state = None

    def choose(obs: Any, mask: Any = None) -> Any:
        nonlocal state
        with _sampling_from(rng, model) if rng else nullcontext():
            action, state = predict(obs, mask, state, rng is None)
        return action

    return choose
