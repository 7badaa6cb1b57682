"""Starts a Q table from another, or from a teacher's values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlplug import Demonstration

_MOST_VISITS = 100  # that carry over, so that the learning rate leaves room for a changed problem
_SWEEPS = 1_000
_MARGIN = 0.1  # in typical rewards


def take_over(agent: Any, state: dict[str, Any]) -> None:
    agent.load_state_dict(state | {"steps": 0, "trace": 0, "sums": 0})
    np.minimum(agent.table.visits, _MOST_VISITS, out=agent.table.visits)


def imitate(agent: Any, demonstrations: Sequence[Demonstration]) -> None:
    """Each state's usual advice gets the teacher's value there, and every other action somewhat less."""
    agent.bins.fit_for_good(step.obs for step in demonstrations)
    agent.key, table = agent.bins.key, agent.table
    rows = np.array([table.row(agent.key(step.obs)) for step in demonstrations])
    states, here = np.unique(rows, return_inverse=True)
    advised = np.zeros((len(states), agent.task.n_actions))
    np.add.at(advised, (here, np.array([step.advice_index for step in demonstrations])), 1)
    advice = advised.argmax(axis=1)
    values = _values(demonstrations, here, advice, agent.config.gamma)

    rewards = np.array([step.reward for step in demonstrations])
    typical = np.sqrt(np.mean(rewards[rewards != 0] ** 2)) if rewards.any() else 1.0
    q = values[:, None] - _MARGIN * typical * (np.arange(agent.task.n_actions) != advice[:, None])
    table.q[states] = q[:, None]
    table.visits[states] = np.minimum(advised, _MOST_VISITS)


def _values(
    demonstrations: Sequence[Demonstration], here: np.ndarray, advice: np.ndarray, gamma: float
) -> np.ndarray:
    """Each state's value under `advice` (states,). `here` (steps,) has each step's state."""
    rewards, returns, actions, is_last = np.array(
        [
            (step.reward, step.later_return, step.action_index, step.terminated or step.truncated)
            for step in demonstrations
        ]
    ).T
    values = np.bincount(here, returns) / np.bincount(here)
    followed = actions == advice[here]
    counts = np.bincount(here, followed)
    for _ in range(_SWEEPS):
        targets = np.where(is_last, returns, rewards + gamma * np.roll(values[here], -1))
        before, values = (
            values,
            np.where(counts, np.bincount(here, targets * followed) / np.maximum(counts, 1), values),
        )
        if np.allclose(before, values):
            break
    return values
