"""Imitation for a Q-network: it learns its teacher's values, while a second loss keeps the teacher's action on top."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlplug import Demonstration, nn

_TEMPERATURE = 0.1  # in typical rewards
_LEAST_UPDATES, _MOST_UPDATES = 1_000, 5_000


def imitate(agent: Any, demonstrations: Sequence[Demonstration]) -> None:
    """Fill the replay and the lessons, and update as in training."""
    agent.lessons.fill(demonstrations, lambda step: step.advice_index, agent.rng)
    replay = agent.replay
    if not agent.config.replay:  # its own holds only the latest few steps
        replay = nn.Replay(
            agent.task,
            2 * len(demonstrations),
            agent.rng,
            gamma=agent.config.gamma,
            normalizer=agent.network.normalizer,
        )
    for step in demonstrations:
        replay.add(step, None, agent.config.greedy_returns and step.action_index != step.advice_index)
        if agent.config.scale_rewards:
            agent.rewards.add(step.reward)
    agent.rewards.refresh()
    for _ in range(min(max(len(demonstrations) // 2, _LEAST_UPDATES), _MOST_UPDATES)):
        agent._update(replay.sample(agent.batch_size, agent.rewards.unit, 0.0, reuse=True))
        agent.target.follow(0.05)
    agent.target.follow(1.0)
    if agent.config.learning_starts is None:
        agent.warm_up = 0


def hold_to_lessons(agent: Any) -> None:
    """Add the gradient of the advice's cross-entropy under a softmax of the Q-values."""
    batch, weight = agent.lessons.draw(agent.batch_size, agent.steps)
    q = agent.head.q(agent.network.forward(batch.obs), batch.mask)
    odds = np.exp(np.maximum((q - q.max(axis=1, keepdims=True)) / _TEMPERATURE, -30))
    gradient = odds / odds.sum(axis=1, keepdims=True)
    gradient[np.arange(len(q)), batch.action] -= 1
    agent.network.backward(agent.head.backward(gradient * (weight / len(q)), len(q)))
