"""Builds the tables of a run's Q-values and of its first updates."""

from typing import TYPE_CHECKING, Any

import numpy as np

from rlplug.api.plugins import Sources
from rlplug.contracts.abilities import Tabular
from rlplug.errors import RlplugError
from rlplug.views.naming import action_names, as_run
from rlplug.views.text import Table, shown

if TYPE_CHECKING:
    from rlplug.mdp.solver import Solution


def table(run: Any, *, trace: bool = False, plugins: Sources = ()) -> Table:
    """Return a run's Q-values, in one row for each state and legal action, with the most visited states first.

    Visit counts stand beside them for a tabular agent, and Q* where there is a model. `trace` gives the
    first updates with their arithmetic instead.
    """
    opened = as_run(run, plugins)
    agent: Any = opened.agent
    model, tabular = None if agent.task.memory else opened.problem().model, isinstance(agent, Tabular)
    if trace and not tabular:
        raise RlplugError(f"{opened.summary['agent']} keeps no trace of its updates. tabular-q does.")
    if not (tabular or (model and hasattr(agent, "q_values"))):
        raise RlplugError("A table needs a tabular agent, or an agent with Q-values on an exact model.")
    actions = action_names(agent.task, model)
    key_of = agent.key if tabular else agent.task.key
    states = model.keyed(key_of) if model else {}

    def name(key: Any) -> str:
        return (
            model.state_name(model.states[states[key]])
            if model and key in states
            else agent.task.observations.key_name(key)
        )

    if trace:
        return _trace(agent, name, actions)
    if tabular:
        known = sorted(agent.rows().items(), key=lambda item: -item[1][1].sum())
    else:
        assert model
        known = [(key, (agent.q_values(model.observation(state)), None)) for key, state in states.items()]
    optimum = model.solve(agent.config.gamma).q if model and agent.config.gamma < 1 else None
    rows = []
    for key, (q, visits) in known:
        state = states.get(key)
        mask = agent.task.known_masks.get(key)
        legal = list(range(len(q))) if mask is None else np.flatnonzero(mask).tolist()
        label, best = name(key), max(legal, key=q.__getitem__)
        for action in legal:
            count = None if visits is None else int(visits[action])
            exact = None if optimum is None or state is None else float(optimum[state, action])
            rows.append(
                [label, actions[action], float(q[action]), count, exact, "*" if action == best else ""]
            )
    return Table(["state", "action", "Q", "visits", "Q*", "greedy"], rows).without_empty_columns()


def _trace(agent: Any, name: Any, actions: list[str]) -> Table:
    rows = []
    for step, update in enumerate(agent.first_updates(), 1):
        rate, old, reward, next_q, new = map(
            shown, (update.rate, update.old, update.reward, update.next_value, update.new)
        )
        arithmetic = f"(1 - {rate}) * {old} + {rate} * ({reward} + {agent.config.gamma:g} * {next_q}) = {new}"
        rows.append([step, name(update.key), actions[update.action_index], arithmetic])
    return Table(
        ["step", "state", "action", "(1 - rate) * Q + rate * (reward + gamma * next Q) = new Q"], rows
    )


def solution_table(solution: "Solution", limit: int | None = None) -> Table:
    model = solution.model
    actions = list(model.action_names or map(str, range(model.n_actions)))
    rows = [
        [model.state_name(state), actions[best], *(None if value == -np.inf else value for value in q)]
        for state, best, q in zip(model.states[:limit], solution.policy[:limit], solution.q[:limit].tolist())
    ]
    return Table(["state", "best", *(f"Q* {action}" for action in actions)], rows)
