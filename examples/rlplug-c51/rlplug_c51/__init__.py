from rlplug import Offer, hookimpl


@hookimpl
def rlplug_agents() -> dict[str, Offer]:
    return {"c51": Offer("rlplug_c51.agent:C51", "DQN that learns each action's distribution of returns.")}
