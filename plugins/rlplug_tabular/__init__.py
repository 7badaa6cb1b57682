"""Agents that keep a table, and the random baseline."""

from rlplug import Offer, hookimpl


@hookimpl
def rlplug_agents() -> dict[str, Offer]:
    return {
        "tabular-q": Offer("rlplug_tabular.q_learning:TabularQ", "Q-learning with a table."),
        "value-iteration": Offer(
            "rlplug_tabular.value_iteration:ValueIteration", "The optimal policy, solved from an exact model."
        ),
        "random": Offer("rlplug_tabular.random_agent:RandomAgent", "A random legal action: the baseline."),
    }
