"""The tabular agents' policies as look-ups, which an export can follow."""

from itertools import product
from typing import Any

import numpy as np
from gymnasium import spaces

from rlplug import RlplugError

MAX_RANDOM_ROWS = 200_000


def traced_q_learning(agent: Any, obs: Any, mask: Any, graph: Any) -> Any:
    """The best legal action of the observation's row, or of the initial values if it has none."""
    table, task, initial = agent.table, agent.task, agent.config.initial_q
    keys = list(table.rows)
    if initial == "random" or isinstance(initial, list):  # each state begins with values of its own
        if not isinstance(initial, list) and not 0 < (task.observations_count or 0) <= MAX_RANDOM_ROWS:
            raise RlplugError(
                "with initial_q: random, its graph would need a row for every possible observation, and there "
                f"are more than {MAX_RANDOM_ROWS:,}. Train it with a number for initial_q."
            )
        keys = _all_keys(task.observation_space, task.observations.leaves)
        unseen = np.zeros(task.n_actions)
    else:
        unseen = table.values(None)
    q = np.array([*map(table.values, keys), unseen])

    key = graph.key(obs, agent.config.bins, keys)
    if agent.bins.edges:
        values = [value for leaf in task.observations.leaves for value in leaf.of(obs).ravel()]
        for place, edges in agent.bins.edges.items():
            key[place] = np.searchsorted(edges, values[place], side="right")
    return task.actions.action(_best(q, q.argmax(axis=1), graph.row(keys, key), mask))


def traced_value_iteration(agent: Any, obs: Any, mask: Any, graph: Any) -> Any:
    """The optimal action. Where `act` refuses an observation that is no state, this gives the first legal one."""
    rows = list(agent._rows.values())
    q, policy = np.vstack([agent._q[rows], np.zeros(agent.task.n_actions)]), np.append(agent._policy[rows], 0)
    return agent.task.actions.action(_best(q, policy, graph.row(list(agent._rows), graph.key(obs)), mask))


def _best(q: np.ndarray, policy: np.ndarray, row: Any, mask: Any) -> Any:
    """The `policy`'s action in a row or, if that is illegal, the best legal one. Without masks, `q` is left out."""
    preferred = np.take(policy, row)
    if mask is None:
        return preferred
    # Ranks order the actions as Q does, and fit in float32.
    ranks = np.argsort(np.argsort(-q, kind="stable")).astype(np.float32)
    return np.where(mask[preferred], preferred, np.where(mask, np.take(ranks, row, axis=0), np.inf).argmin())


def _all_keys(space: Any, leaves: list[Any]) -> list[Any]:
    keys = product(*(levels for leaf in leaves for levels in _levels(leaf.space)))
    return [key[0] for key in keys] if isinstance(space, spaces.Discrete) else list(keys)


def _levels(space: Any) -> list[range]:
    """The values of each entry of a finite space."""
    if isinstance(space, spaces.Box):
        return [
            range(low, high + 1) for low, high in zip(space.low.ravel().tolist(), space.high.ravel().tolist())
        ]
    if isinstance(space, spaces.MultiBinary):
        return [range(2)] * int(np.prod(space.shape))
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
    return [range(start, start + size) for start, size in zip(np.ravel(space.start).tolist(), sizes)]
