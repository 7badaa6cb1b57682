"""An SB3 model's `predict`, for an export. torch converts the network, and the choice is made in NumPy."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.preprocessing import maybe_transpose

from rlplug import RlplugError
from rlplug_sb3.policies import q_tensor


class _Scores(torch.nn.Module):
    """A module that gives a policy's Q-values, logits or mean actions, and after them the next state of its LSTM.

    It takes the observation's parts, and then that state as (batch, layers, units), hidden and cell.
    """

    def __init__(self, policy: Any) -> None:
        super().__init__()
        self.policy: Any = policy

    def forward(self, *tensors: torch.Tensor) -> Any:
        policy, space = self.policy, self.policy.observation_space
        obs: Any = dict(zip(space.spaces, tensors)) if isinstance(space, spaces.Dict) else tensors[0]
        if hasattr(policy, "q_net") or hasattr(policy, "quantile_net"):
            return q_tensor(policy, obs)
        if not hasattr(policy, "mlp_extractor"):
            return policy._predict(obs, deterministic=True)
        features, state = BaseModel.extract_features(policy, obs, policy.pi_features_extractor), []
        if hasattr(policy, "lstm_actor"):
            before = tuple(part.transpose(0, 1).contiguous() for part in tensors[-2:])
            sequence, after = policy.lstm_actor(features[None], before)
            features, state = sequence[0], [part.transpose(0, 1) for part in after]
        scores = policy.action_net(policy.mlp_extractor.forward_actor(features))
        scores = scores.tanh() if policy.squash_output else scores
        return (scores, *state) if state else scores


def _normalized(normalizer: Any, obs: Any) -> Any:
    """Apply a `VecNormalize`, or None, to an observation, in float32 unless that has float64."""
    if normalizer is None or not normalizer.norm_obs:
        return obs

    def normalized(part: Any, statistics: Any) -> Any:
        # The mean is taken off in two parts, as float32 may lack the digits in which observations differ.
        dtype = np.result_type(part.dtype, np.float32)
        coarse = statistics.mean.astype(dtype)
        offsets = (part - coarse - (statistics.mean - coarse).astype(dtype)).astype(np.float32)
        deviation = np.sqrt(statistics.var + normalizer.epsilon).astype(np.float32)
        return np.clip(offsets / deviation, -normalizer.clip_obs, normalizer.clip_obs)

    if isinstance(obs, dict):
        return obs | {key: normalized(obs[key], normalizer.obs_rms[key]) for key in normalizer.norm_obs_keys}
    return normalized(obs, normalizer.obs_rms)


def traced_predict(model: Any, obs: Any, mask: Any, graph: Any) -> Any:
    """Return the greedy action in the model's own space, for a symbolic observation and a mask or None."""
    policy, space = model.policy, model.policy.observation_space
    if not isinstance(policy, torch.nn.Module):
        raise RlplugError(f"its policy, {type(policy).__name__}, is not a torch module.")
    obs = _normalized(model.get_vec_normalize_env(), obs)
    if isinstance(space, spaces.Dict):
        inputs = [maybe_transpose(obs[key], part) for key, part in space.items()]
    else:
        inputs = [maybe_transpose(obs, space)]
    if (lstm := getattr(policy, "lstm_actor", None)) is None:
        return _chosen(policy, graph.torch(_Scores(policy), *inputs), mask)
    names = "lstm hidden", "lstm cell"
    before = [graph.recall(name, (lstm.num_layers, lstm.hidden_size)) for name in names]
    scores, *after = graph.torch(_Scores(policy), *inputs, *before)
    for name, part in zip(names, after):
        graph.remember(name, part)
    return _chosen(policy, scores, mask)


def _chosen(policy: Any, scores: Any, mask: Any) -> Any:
    space = policy.action_space
    if isinstance(space, spaces.Box):
        means = scores.reshape(space.shape)
        return policy.unscale_action(means) if policy.squash_output else np.clip(means, space.low, space.high)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf)
    if isinstance(space, spaces.Discrete):
        return scores.argmax()
    if isinstance(space, spaces.MultiBinary):  # a maskable policy has two logits for each bit
        return scores > 0 if len(scores) == space.n else scores.reshape(-1, 2).argmax(axis=1)
    edges = [0, *accumulate(space.nvec.tolist())]
    return np.stack([scores[start:end].argmax() for start, end in pairwise(edges)])
