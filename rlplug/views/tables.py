"""Builds the tables of a run's Q-values and of its first updates."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rlplug.api.plugins import Sources
from rlplug.contracts.abilities import Tabular
from rlplug.errors import RlplugError
from rlplug.evaluation.policy_evaluation import obs_and_mask
from rlplug.views.naming import action_names, as_run, either
from rlplug.views.text import Table, shown
from rlplug.views.values import QValues, legal_only, met_states

if TYPE_CHECKING:
    from rlplug.mdp.solver import Solution


def table(run: Any, *, wide: bool = False, trace: bool = False, plugins: Sources = ()) -> Table:
    """Return a run's Q-values, in one row for each state and legal action, with the most visited states first.

    Visit counts stand beside them for a tabular agent, and Q* where there is a model. `wide` gives a row for
    each state and a column for each action. `trace` gives the first updates with their arithmetic instead.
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
    rows = agent.rows() if tabular else {}
    keys = sorted(rows, key=lambda key: -rows[key][1].sum()) if tabular else [*states]
    if wide and model and hasattr(agent, "q_values"):
        keys = [*dict.fromkeys(key_of(model.observation(state)) for state in met_states(model))]

    def q_of(key: Any) -> np.ndarray:
        if key in rows:
            return legal_only(rows[key][0], agent.task.known_masks.get(key))
        assert model
        obs, mask = obs_and_mask(model, states[key])
        return legal_only(agent.q_values(obs), mask)

    learned = QValues(np.array([*map(q_of, keys)]).reshape(len(keys), len(actions)))
    optimum = QValues(model.solve(agent.config.gamma).q) if model and agent.config.gamma < 1 else None
    found = [
        _State(
            name(key),
            learned.row(number),
            learned.best(number),
            [*map(int, rows[key][1])] if key in rows else [0] * len(actions) if tabular else None,
            optimum.row(states[key]) if optimum and key in states else None,
            optimum.best(states[key]) if optimum and key in states else [],
        )
        for number, key in enumerate(keys)
    ]
    return (_wide if wide else _long)(found, actions).without_empty_columns()


class _State(NamedTuple):
    """What a table shows of one state. An illegal action's Q-value is None."""

    name: str
    q: list[float | None]
    greedy: list[int]
    visits: list[int] | None
    optimal_q: list[float | None] | None
    optimal: list[int]


def _long(states: list[_State], actions: list[str]) -> Table:
    rows = [
        [
            state.name,
            actions[action],
            q,
            state.visits and state.visits[action],
            state.optimal_q and state.optimal_q[action],
            "*" if action in state.greedy else "",
        ]
        for state in states
        for action, q in enumerate(state.q)
        if q is not None
    ]
    return Table(["state", "action", "Q", "visits", "Q*", "greedy"], rows)


def _wide(states: list[_State], actions: list[str]) -> Table:
    rows = [
        [
            state.name,
            *state.q,
            either(actions, state.greedy),
            either(actions, state.optimal),
            state.visits and sum(state.visits),
        ]
        for state in states
    ]
    return Table(["state", *(f"Q {action}" for action in actions), "greedy", "optimal", "visits"], rows)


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
    optimum = QValues(solution.q)
    # Undiscounted, an action that only waits ties with the best. The solver's policy is one that ends episodes.
    ties_are_optimal = solution.gamma < 1 or solution.horizon is not None
    rows = [
        [
            model.state_name(state),
            either(actions, optimum.best(number) if ties_are_optimal else [solution.policy[number]]),
            *optimum.row(number),
        ]
        for number, state in enumerate(model.states[:limit])
    ]
    return Table(["state", "best", *(f"Q* {action}" for action in actions)], rows)
