"""Behaviour cloning for SB3 models, which starts a run from demonstrations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.utils import polyak_update
from torch.nn import functional

from rlplug import Demonstration
from rlplug_sb3.actions import ActionAdapter
from rlplug_sb3.observations import ObservationAdapter
from rlplug_sb3.policies import normalized, q_tensor

_BATCH_SIZE, _MAX_UPDATES, _LEARNING_RATE = 128, 2_000, 3e-3
_ENTROPY_WEIGHT = 0.25  # it leaves each other action a probability of about exp(-1 / this)
_LOG_STD = -2.0
_TEMPERATURE = 0.1  # in units of the rewards' root mean square
_ACTOR_WEIGHT = 10.0
_MIN_FADE_STEPS, _FINAL_WEIGHT = 5_000, 0.01


def cloning_data(
    model: Any,
    demonstrations: Sequence[Demonstration],
    observations: ObservationAdapter,
    actions: ActionAdapter,
    uses_masks: bool,
) -> dict[str, Any]:
    """Return arrays with a row for each step, in SB3's spaces. It also updates `VecNormalize`'s statistics."""
    obs = observations.batch([step.obs for step in demonstrations])
    rewards, returns = np.array([(step.reward, step.later_return) for step in demonstrations]).T
    if normalizer := model.get_vec_normalize_env():
        if normalizer.norm_obs and isinstance(obs, dict):
            for key, statistics in normalizer.obs_rms.items():
                statistics.update(obs[key])
        elif normalizer.norm_obs:
            normalizer.obs_rms.update(obs)
        if normalizer.norm_reward:
            normalizer.ret_rms.update(returns)
            rewards, returns = (
                numbers / np.sqrt(normalizer.ret_rms.var + 1e-8) for numbers in (rewards, returns)
            )
    ends = [step.terminated or step.truncated for step in demonstrations]
    data = {
        "obs": obs,
        "advice": np.array([actions.encode(step.advice) for step in demonstrations]),
        "action": np.array([actions.encode(step.action) for step in demonstrations]),
        "returns": returns.astype(np.float32),
        "starts": np.roll(ends, 1).astype(np.float32),
        "unit": np.full(
            len(ends), np.sqrt(np.mean(rewards[rewards != 0] ** 2)) if rewards.any() else 1, np.float32
        ),
    }
    if hasattr(model, "replay_buffer") and isinstance(model.action_space, spaces.Box):
        data |= {key: model.policy.scale_action(data[key]).astype(np.float32) for key in ("advice", "action")}
    if uses_masks:
        data["masks"] = np.array([actions.action_masks(step.mask) for step in demonstrations])
    return data


class BehaviourCloning:
    """A learner that fits a model's policy to the advice in `data`, and its values to the returns."""

    def __init__(self, model: Any, data: dict[str, Any], rng: np.random.Generator) -> None:
        self._model, self._policy, self._data, self._rng = model, model.policy, data, rng
        self._is_recurrent = hasattr(model.policy, "lstm_actor")

    def pretrain(self, *, has_images: bool) -> None:
        policy = self._policy
        optimiser = torch.optim.Adam(policy.parameters())
        updates = min(_MAX_UPDATES, len(self._data["returns"]) // 2 + 1)
        losses = self._off_policy_losses if hasattr(self._model, "replay_buffer") else self._on_policy_losses
        policy.set_training_mode(True)
        for update in range(updates):
            optimiser.param_groups[0]["lr"] = (
                _LEARNING_RATE * (1 - update / updates) / (10 if has_images else 1)
            )
            optimiser.zero_grad()
            torch.autograd.backward(losses(self._sample()))
            optimiser.step()
        optimiser.zero_grad()
        for name, target in policy.named_children():
            if name.endswith("_target"):
                polyak_update(
                    getattr(policy, name.removesuffix("_target")).parameters(), target.parameters(), 1
                )

    def add_gradients(self, budget: int) -> bool:
        """Add those of an off-policy model's cloning loss, whose weight fades. Returns False once it has faded."""
        step, until = self._model.num_timesteps, max(budget // 2, _MIN_FADE_STEPS)
        if step < until:
            with torch.enable_grad():
                (_FINAL_WEIGHT ** (step / until) * self._cloning_loss(self._sample())).backward()
        return step < until

    def _sample(self) -> dict[str, Any]:
        """Return a batch as tensors. A recurrent policy gets consecutive steps, from an episode's start."""
        data, size = self._data, len(self._data["returns"])
        rows = self._rng.integers(size, size=_BATCH_SIZE)
        if self._is_recurrent:
            rows = (self._rng.choice(np.flatnonzero(data["starts"])) + np.arange(_BATCH_SIZE)) % size
        obs = data["obs"]
        obs = {key: part[rows] for key, part in obs.items()} if isinstance(obs, dict) else obs[rows]
        device = self._model.device
        rest = {key: torch.as_tensor(part[rows], device=device) for key, part in data.items() if key != "obs"}
        return rest | {"obs": self._policy.obs_to_tensor(normalized(self._model, obs))[0]}

    def _on_policy_losses(self, batch: dict[str, Any]) -> list[Any]:
        policy, more = self._policy, [batch["masks"]] if "masks" in batch else []
        if self._is_recurrent:
            from sb3_contrib.common.recurrent.type_aliases import RNNStates

            blank = (torch.zeros(policy.lstm_hidden_state_shape, device=policy.device),) * 2
            more = [RNNStates(blank, blank), batch["starts"]]
        if hasattr(policy, "log_std") and not policy.use_sde:  # it would shrink to nothing, or stay too wide
            policy.log_std.data.clamp_(_LOG_STD, _LOG_STD)
        values, log_prob, entropy = policy.evaluate_actions(batch["obs"], batch["advice"].float(), *more)
        bonus = 0.0 if entropy is None else _ENTROPY_WEIGHT * entropy.mean()
        return [-log_prob.mean() - bonus, _value_loss(values.flatten(), batch)]

    def _off_policy_losses(self, batch: dict[str, Any]) -> list[Any]:
        obs, played = batch["obs"], batch["action"]
        if not hasattr(self._policy, "critic"):
            cloning = self._cloning_loss(batch)
            return [
                cloning,
                _value_loss(q_tensor(self._policy, obs)[torch.arange(_BATCH_SIZE), played], batch),
            ]
        values = self._policy.critic(obs, played)
        # TQC gives quantiles (rows, critics, quantiles), and the others a column for each critic.
        values = values.flatten(1) if isinstance(values, torch.Tensor) else torch.cat(values, dim=1)
        return [self._cloning_loss(batch), _value_loss(values.T, batch)]

    def _cloning_loss(self, batch: dict[str, Any]) -> Any:
        """Return an off-policy model's loss on the advice. Like SB3's own losses, it is in the unit of the rewards."""
        obs, advice, unit = batch["obs"], batch["advice"], batch["unit"][0]
        if (actor := getattr(self._policy, "actor", None)) is None:
            scale = _TEMPERATURE * unit
            return scale * functional.cross_entropy(q_tensor(self._policy, obs) / scale, advice)
        if not hasattr(actor, "get_action_dist_params"):
            return _ACTOR_WEIGHT * unit * functional.mse_loss(actor(obs), advice)
        means, log_stds, _ = actor.get_action_dist_params(obs)
        std_loss = 0.0 if actor.use_sde else 0.01 * ((log_stds - _LOG_STD) ** 2).mean()
        return _ACTOR_WEIGHT * unit * (functional.mse_loss(means.tanh(), advice) + std_loss)


def _value_loss(values: Any, batch: dict[str, Any]) -> Any:
    errors = (values - batch["returns"]) / batch["unit"]
    return functional.smooth_l1_loss(errors, torch.zeros_like(errors))
