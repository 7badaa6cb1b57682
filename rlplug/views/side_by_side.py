"""Puts the policies, Q-values or visits of several runs side by side, next to the optimum."""

from collections.abc import Iterable, Mapping

from rlplug.errors import RlplugError, suggest
from rlplug.training.run import Run
from rlplug.views.naming import action_names, either
from rlplug.views.text import Table
from rlplug.views.values import AgentOnModel, QValues, met_states

SHOWN = ("policy", "q", "visits")
MAX_STATES = 10_000


def side_by_side(runs: Iterable[tuple[str, Run]], show: str) -> Table:
    """Return a table with a column for each of the labelled runs, which share one problem."""
    if show not in SHOWN:
        raise RlplugError(f"Cannot show {show!r}. {suggest(str(show), SHOWN)}")
    agents: dict[str, AgentOnModel] = {}
    for label, run in runs:
        if not agents:  # before any other run is opened
            problem = run.problem()
            model = problem.require_model()
            if len(states := met_states(model)) > MAX_STATES:
                raise RlplugError(
                    f"{problem.name} has {len(states):,} states. Up to {MAX_STATES:,} can be put side by side."
                )
        if run.agent.task.memory:
            raise RlplugError(f"{label} has memory, so what it does depends on more than the state.")
        agents[label] = AgentOnModel(run.agent, model, states)
    optimum = QValues(model.solve(problem.gamma).q[states])
    names = [model.state_name(model.states[state]) for state in states]
    actions = action_names(run.agent.task, model)
    if show == "policy":
        return _policies(agents, optimum, names, actions)
    return _by_action(agents, optimum, names, actions, show)


def _policies(
    agents: Mapping[str, AgentOnModel], optimum: QValues, names: list[str], actions: list[str]
) -> Table:
    rows = []
    for state, name in enumerate(names):
        best = optimum.best(state)
        chosen = [agent.greedy[state] for agent in agents.values()]
        marked = [either(actions, own) + ("" if set(own) <= set(best) else " (!)") for own in chosen]
        rows.append([name, either(actions, best), *marked])
    return Table(["state", "optimal", *agents], rows)


def _by_action(
    agents: Mapping[str, AgentOnModel], optimum: QValues, names: list[str], actions: list[str], show: str
) -> Table:
    columns: dict[str, list[list[float | None]] | list[list[int]]] = {}
    for label, agent in agents.items():
        if show == "q" and agent.q:
            columns[label] = [*map(agent.q.row, range(len(names)))]
        elif show == "visits" and agent.visits:
            columns[label] = agent.visits
    if not columns:
        raise RlplugError(
            f"None of these agents keeps {'Q-values' if show == 'q' else show}. tabular-q does."
        )
    rows = [
        [
            name,
            actions[action],
            "*" if action in optimum.best(state) else "",
            exact,
            *(column[state][action] for column in columns.values()),
        ]
        for state, name in enumerate(names)
        for action, exact in enumerate(optimum.row(state))
        if exact is not None
    ]
    return Table(["state", "action", "optimal", "Q*", *columns], rows)
