"""Starts an SB3 model from another's weights, or by imitation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.utils import polyak_update
from torch.nn import functional

from rlplug import Demonstration, RlplugError, nn
from rlplug_sb3.hardware import fitting_threads

_BATCH, _MOST_UPDATES, _RATE = 128, 2_000, 3e-3
_DOUBT = 0.25  # the entropy's weight, which leaves each other level a chance of about exp(-1 / this)
_LOG_STD = -2.0
_TEMPERATURE = 0.1  # in typical rewards
_ACTOR_WEIGHT = 10.0
_GENTLE_EPSILON = 0.1
OPTIONS = {"learning_rate": 1e-4}


def take_over(agent: Any, state: dict[str, Any]) -> None:
    fresh = {"counters": dict.fromkeys(state["counters"], 0), "first_budget": agent.task.steps}
    agent.load_state_dict(state | fresh)


def imitate(agent: Any, demonstrations: Sequence[Demonstration]) -> None:
    """Fit the policy to the advice, and the values to the returns. An off-policy model keeps the lessons."""
    model = agent.model
    if not issubclass(type(model.policy), torch.nn.Module):
        raise RlplugError(f"init: {type(model).__name__} cannot imitate, as its policy is no torch module.")
    lessons = _lessons(agent, demonstrations)
    optimiser = torch.optim.Adam(model.policy.parameters())
    updates = min(_MOST_UPDATES, len(demonstrations) // 2 + 1)
    model.policy.set_training_mode(True)
    with fitting_threads(model):
        for update in range(updates):
            rate = _RATE * (1 - update / updates) / (10 if agent.task.observations.images else 1)
            optimiser.param_groups[0]["lr"] = rate
            optimiser.zero_grad()
            batch = _draw(agent, lessons)
            losses = _off_policy_losses if hasattr(model, "replay_buffer") else _on_policy_losses
            torch.autograd.backward(losses(agent, batch))
            optimiser.step()
    optimiser.zero_grad()
    for name, target in model.policy.named_children():
        if name.endswith("_target"):
            polyak_update(
                getattr(model.policy, name.removesuffix("_target")).parameters(), target.parameters(), 1
            )
    agent.lessons = lessons if hasattr(model, "replay_buffer") else None
    agent.load_state_dict(agent.state_dict() | {"lessons": {"resume": agent.lessons}})  # `learn` builds anew


def prepare(agent: Any) -> None:
    """Before a run with an `init` learns: it explores gently, and is held to its lessons while they last."""
    model = agent.model
    if agent._first_epsilon and agent.config.exploration_initial_eps is None:
        schedule = model.exploration_schedule
        model.exploration_schedule = lambda remaining: min(schedule(remaining), _GENTLE_EPSILON)
        model.exploration_rate = min(model.exploration_rate, _GENTLE_EPSILON)
    if hasattr(model, "_sample_action"):
        sample = model._sample_action
        model._sample_action = lambda learning_starts, *others: sample(0, *others)  # no warm-up at random

    def hold_to_lessons(*_: Any) -> None:
        step, until = model.num_timesteps, nn.Lessons.held_until(agent._first_budget)
        if step >= until:
            agent.lessons = None
        if agent.lessons:
            with torch.enable_grad():
                (nn.Lessons.weight(step, until) * _advice_loss(agent, _draw(agent, agent.lessons))).backward()

    if agent.lessons:
        getattr(model.policy, "actor", model.policy).optimizer.register_step_pre_hook(hold_to_lessons)


def _lessons(agent: Any, demonstrations: Sequence[Demonstration]) -> dict[str, Any]:
    """Arrays with a row for each step, in SB3's terms."""
    model, encode = agent.model, agent._actions.encode
    obs = agent._observations.batch([step.obs for step in demonstrations])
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
    lessons = {
        "obs": obs,
        "advice": np.array([encode(step.advice) for step in demonstrations]),
        "action": np.array([encode(step.action) for step in demonstrations]),
        "returns": returns.astype(np.float32),
        "starts": np.roll(ends, 1).astype(np.float32),
        "unit": np.full(
            len(ends), np.sqrt(np.mean(rewards[rewards != 0] ** 2)) if rewards.any() else 1, np.float32
        ),
    }
    if hasattr(model, "replay_buffer") and isinstance(model.action_space, spaces.Box):
        lessons |= {
            key: model.policy.scale_action(lessons[key]).astype(np.float32) for key in ("advice", "action")
        }
    if agent.uses_masks:
        lessons["masks"] = np.array([agent._actions.flags(step.mask) for step in demonstrations])
    return lessons


def _draw(agent: Any, lessons: dict[str, Any]) -> dict[str, Any]:
    """A batch as tensors. A recurrent policy gets consecutive steps, from an episode's start."""
    model, size = agent.model, len(lessons["returns"])
    rows = agent.rng.integers(size, size=_BATCH)
    if agent.has_memory:
        rows = (agent.rng.choice(np.flatnonzero(lessons["starts"])) + np.arange(_BATCH)) % size
    obs = lessons["obs"]
    obs = {key: part[rows] for key, part in obs.items()} if isinstance(obs, dict) else obs[rows]
    if normalizer := model.get_vec_normalize_env():
        obs = normalizer.normalize_obs(obs)
    rest = {
        key: torch.as_tensor(part[rows], device=model.device) for key, part in lessons.items() if key != "obs"
    }
    return rest | {"obs": model.policy.obs_to_tensor(obs)[0]}


def _on_policy_losses(agent: Any, batch: dict[str, Any]) -> list[Any]:
    policy, more = agent.model.policy, [batch["masks"]] if agent.uses_masks else []
    if agent.has_memory:
        from sb3_contrib.common.recurrent.type_aliases import RNNStates

        blank = (torch.zeros(policy.lstm_hidden_state_shape, device=policy.device),) * 2
        more = [RNNStates(blank, blank), batch["starts"]]
    if hasattr(policy, "log_std") and not policy.use_sde:  # it would shrink to nothing, or stay too wide
        policy.log_std.data.clamp_(_LOG_STD, _LOG_STD)
    values, log_p, entropy = policy.evaluate_actions(batch["obs"], batch["advice"].float(), *more)
    doubt = 0.0 if entropy is None else _DOUBT * entropy.mean()
    return [-log_p.mean() - doubt, _value_loss(values.flatten(), batch)]


def _off_policy_losses(agent: Any, batch: dict[str, Any]) -> list[Any]:
    policy, obs, played = agent.model.policy, batch["obs"], batch["action"]
    if hasattr(policy, "critic"):
        values = policy.critic(obs, played)
        # TQC gives quantiles (rows, critics, quantiles), and the others a column for each critic.
        values = values.flatten(1) if isinstance(values, torch.Tensor) else torch.cat(values, dim=1)
        return [_advice_loss(agent, batch), _value_loss(values.T, batch)]
    return [
        _advice_loss(agent, batch),
        _value_loss(agent._q_tensor(obs)[torch.arange(_BATCH), played], batch),
    ]


def _value_loss(values: Any, batch: dict[str, Any]) -> Any:
    errors = (values - batch["returns"]) / batch["unit"]
    return functional.smooth_l1_loss(errors, torch.zeros_like(errors))


def _advice_loss(agent: Any, batch: dict[str, Any]) -> Any:
    """For an off-policy model. Like SB3's own losses, it is in the unit of the rewards."""
    policy, unit = agent.model.policy, batch["unit"][0]
    if not hasattr(policy, "actor"):
        scale = _TEMPERATURE * unit
        return scale * functional.cross_entropy(agent._q_tensor(batch["obs"]) / scale, batch["advice"])
    if not hasattr(policy.actor, "get_action_dist_params"):
        return _ACTOR_WEIGHT * unit * functional.mse_loss(policy.actor(batch["obs"]), batch["advice"])
    means, log_stds, _ = policy.actor.get_action_dist_params(batch["obs"])
    spread = 0.0 if policy.actor.use_sde else 0.01 * ((log_stds - _LOG_STD) ** 2).mean()
    return _ACTOR_WEIGHT * unit * (functional.mse_loss(means.tanh(), batch["advice"]) + spread)
