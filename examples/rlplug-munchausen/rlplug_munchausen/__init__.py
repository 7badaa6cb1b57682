from rlplug import Offer, hookimpl


@hookimpl
def rlplug_agents() -> dict[str, Offer]:
    return {"munchausen": Offer("rlplug_munchausen.agent:Munchausen", "DQN that rewards its own log-policy.")}
