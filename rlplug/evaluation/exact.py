"""Turns an agent's policy into probabilities on a model's states."""

from typing import Any

import numpy as np

from rlplug.contracts.agent import Agent
from rlplug.mdp.model import Model
from rlplug.mdp.outcomes import END
from rlplug.spaces.masks import nearest_legal

_PROBES = 64


def situation(model: Model, state: int) -> tuple[Any, np.ndarray | None]:
    return model.observation(state), None if model.mask is None else model.mask[state]


def policy_weights(agent: Agent, model: Model) -> np.ndarray | None:
    """Each action's probability in each state that the policy can reach. The other rows are zero.

    None if the policy has memory or hidden randomness.
    """
    if agent.has_memory or agent.task.memory:
        return None
    reached = list(dict.fromkeys(model.start_state.tolist()))
    random = agent.action_probabilities(*situation(model, reached[0])) is not None
    if not (random or agent.policy(np.random.default_rng(0)) == agent.act):
        return None

    def greedy(state: int) -> int:
        obs, mask = situation(model, state)
        index = agent.task.actions.index(agent.act(obs, mask))
        return index if mask is None else nearest_legal(index, mask, agent.task.actions.sizes)

    weights = np.zeros((model.n_states, model.n_actions))
    seen = {END, *reached}
    for state in reached:  # the list grows while it is walked
        if random:
            weights[state] = agent.action_probabilities(*situation(model, state))
            first, last = 0, model.n_actions - 1
        else:
            first = last = greedy(state)
            weights[state, first] = 1
        pair = state * model.n_actions
        for after in model.next_state[model.offsets[pair + first] : model.offsets[pair + last + 1]].tolist():
            if after not in seen:
                seen.add(after)
                reached.append(after)
    # A hand-written `act` may well be random, or keep a clock. Then asking again gives other answers.
    again = (reached[::-1] * _PROBES)[: max(_PROBES, len(reached) if not agent.learns else 0)]
    return weights if random or all(weights[state, greedy(state)] for state in again) else None
