"""Imitation for SAC: the critics learn the teacher's values, while a second loss keeps the actor near the teacher."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlplug import Demonstration, nn

_LOG_STD = -2.0
_WEIGHT = 10.0
_NEAR_BOUND = 0.995  # tanh reaches the bounds themselves only at infinity
_LEAST_UPDATES, _MOST_UPDATES = 1_000, 4_000


def take_over(agent: Any, state: dict[str, Any]) -> None:
    is_learned = isinstance(agent.config.ent_coef, str)
    nn.DeepAgent.take_over(
        agent, state if is_learned else state | {"log_alpha": agent.log_alpha.state_dict()}
    )
    # Critics would learn a handful of steps by heart, and forget the rest.
    if agent.config.learning_starts is None:
        agent.warm_up = max(agent.warm_up, 2 * agent.batch_size)


def imitate(agent: Any, demonstrations: Sequence[Demonstration]) -> None:
    numbers = agent.task.actions.numbers
    agent.lessons.fill(demonstrations, lambda step: numbers(step.advice), agent.rng)
    for step in demonstrations:
        agent.remember(step)
    agent.rewards.refresh()
    rate, alpha = agent.learning_rate(0), agent.config.first_ent_coef
    updates = min(max(len(demonstrations) // 2, _LEAST_UPDATES), _MOST_UPDATES)
    for update in range(updates):
        agent.critic_gradients(agent.next_batch(), alpha)
        agent.optimisers[0].step(2 * rate)
        for target in agent.targets:
            target.follow(0.05)
        hold_to_lessons(agent)
        agent.optimisers[1].step(4 * rate * (1 - update / updates))
    agent.slow_actor.follow(1.0)
    agent.updates += updates
    if agent.config.learning_starts is None:
        agent.warm_up = 0


def hold_to_lessons(agent: Any) -> None:
    """Add a gradient that draws the actor's likeliest action to the advice, and its deviation to a small one."""
    batch, weight = agent.lessons.draw(agent.batch_size, agent.steps)
    means, log_stds = np.hsplit(agent.actor.forward(batch.obs), 2)
    # Without tanh's slope as a factor, an action that is stuck at the wrong bound still moves.
    by_means = np.tanh(means) - np.clip(batch.action, -_NEAR_BOUND, _NEAR_BOUND)
    by_log_stds = 0.01 * (log_stds - _LOG_STD)
    agent.actor.backward(np.hstack([by_means, by_log_stds]) * (_WEIGHT * weight / len(batch)))
