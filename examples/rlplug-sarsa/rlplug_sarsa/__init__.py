from rlplug import Offer, hookimpl


@hookimpl
def rlplug_agents() -> dict[str, Offer]:
    return {
        "sarsa": Offer("rlplug_sarsa.agents:Sarsa", "Learns the value of the policy that it explores with."),
        "expected-sarsa": Offer("rlplug_sarsa.agents:ExpectedSarsa", "SARSA, averaged over the next action."),
    }
