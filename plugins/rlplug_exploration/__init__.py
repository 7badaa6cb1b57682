"""The built-in exploration strategies."""

from rlplug import Offer, hookimpl

_STRATEGIES = {
    "greedy": ("Greedy", "The best action so far. Ties are broken at random."),
    "epsilon-greedy": ("EpsilonGreedy", "A random legal action with probability epsilon, else greedy."),
    "ez-greedy": ("EzGreedy", "Like epsilon-greedy, but holds each random action for a while."),
    "softmax": ("Softmax", "Each action in proportion to exp(Q / temperature)."),
    "optimistic": ("Optimistic", "Greedy, from Q-values that start high."),
    "ucb": ("Ucb", "Greedy, with a bonus for actions that were seldom tried."),
}


@hookimpl
def rlplug_explorations() -> dict[str, Offer]:
    return {name: Offer(f"{__name__}.strategies:{cls}", text) for name, (cls, text) in _STRATEGIES.items()}
