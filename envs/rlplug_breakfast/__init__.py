"""This plugin has the breakfast robot, which must have everything hot just as its owner reaches the table."""

from rlplug import Offer, hookimpl

_FAMILY = {
    "BreakfastCoffee": "One dish, and a Q table that fits on a slide.",
    "Breakfast": "Time coffee, toast and eggs for an owner who takes ten minutes to get up.",
    "BreakfastClock": "The owner must eat before leaving, but would like to sleep in.",
    "BreakfastChaos": "Flies, bad eggs, burnt toast, and an owner who dozes off again.",
}


@hookimpl
def rlplug_envs() -> dict[str, Offer]:
    return {
        f"rlplug/{name}-v0": Offer(f"rlplug_breakfast.envs:{name}", summary, max_episode_steps=60)
        for name, summary in _FAMILY.items()
    }
