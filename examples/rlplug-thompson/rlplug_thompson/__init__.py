from rlplug import Offer, hookimpl


@hookimpl
def rlplug_explorations() -> dict[str, Offer]:
    return {
        "thompson": Offer("rlplug_thompson.strategy:Thompson", "Greedy on a draw from each action's doubt.")
    }
