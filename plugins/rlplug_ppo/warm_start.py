"""Imitation for PPO: the actor learns its teacher's choices, short of certainty, and the critic their returns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlplug import Demonstration, nn

OPTIONS = {"log_std_init": -1.5, "target_kl": 0.02}
_DOUBT = 0.25  # the entropy's weight, which leaves each other level a chance of about exp(-1 / this)
_UPDATES, _RATE = 4_000, 3e-3
_LEAST_LOG_STD = -2.0


def take_over(agent: Any, state: dict[str, Any]) -> None:
    nn.DeepAgent.take_over(agent, state)
    # A finished run may hardly explore.
    np.maximum(agent.log_std.flat, _LEAST_LOG_STD, out=agent.log_std.flat)


def imitate(agent: Any, demonstrations: Sequence[Demonstration]) -> None:
    distribution, actor, critic = agent.distribution, agent.actor, agent.critic
    steps = nn.Rollout(
        agent.task, len(demonstrations), gamma=0, action_shape=(distribution.draw_size,), mask_size=0
    )
    for step in demonstrations:
        steps.add(step, distribution.draw_of(step.advice, step.mask))
    if actor.normalizer:
        steps.feed(actor.normalizer)
    returns = np.array([[step.later_return] for step in demonstrations])
    agent.foresight.has_terminated = True  # those returns are by the final discount, so training must be too
    if agent.config.scale_rewards:
        agent.returns.update(returns)
    shift, scale = agent.returns.affine[:, 0].tolist()
    advice, targets = steps.actions(), (returns - shift) * scale

    optimiser = nn.Optimiser([actor, critic])  # without `log_std`, which would shrink to nothing
    updates = min(_UPDATES, len(demonstrations))
    batches = steps.minibatches(agent.config.batch_size, agent.rng, epochs=updates)
    for update, (rows, obs) in zip(range(updates), batches):
        distribution.evaluate(actor.forward(obs), advice, rows)
        actor.backward(distribution.backward(np.full(len(rows), -1 / len(rows)), -_DOUBT, advice, rows))
        critic.backward((critic.forward(obs) - targets[rows]) / len(rows))
        optimiser.step(_RATE * (1 - update / updates) / (10 if agent.task.observations.images else 1))
    agent.log_std.stepped()  # which drops the gradient that it has gathered
