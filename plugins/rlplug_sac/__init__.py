"""Soft actor-critic."""

from rlplug import Offer, hookimpl


@hookimpl
def rlplug_agents() -> dict[str, Offer]:
    return {"sac": Offer("rlplug_sac.agent:Sac", "Soft actor-critic, for continuous actions.")}
