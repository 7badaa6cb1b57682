"""Deep Q-learning."""

from rlplug import Offer, hookimpl


@hookimpl
def rlplug_agents() -> dict[str, Offer]:
    return {"dqn": Offer("rlplug_dqn.agent:Dqn", "Deep Q-learning, with replay and a target network.")}
