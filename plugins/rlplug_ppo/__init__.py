"""Proximal policy optimisation."""

from rlplug import Offer, hookimpl


@hookimpl
def rlplug_agents() -> dict[str, Offer]:
    return {"ppo": Offer("rlplug_ppo.agent:Ppo", "Proximal policy optimisation, for any kind of action.")}
