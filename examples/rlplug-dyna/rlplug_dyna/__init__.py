from rlplug import Offer, hookimpl


@hookimpl
def rlplug_agents() -> dict[str, Offer]:
    return {"dyna-q": Offer("rlplug_dyna.agent:DynaQ", "Q-learning that also replays what it remembers.")}
