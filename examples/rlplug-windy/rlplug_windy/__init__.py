from rlplug import Offer, hookimpl


@hookimpl
def rlplug_envs() -> dict[str, Offer]:
    summary = "Reach the goal while a wind blows you off course."
    return {
        "windy/WindyGridworld-v0": Offer("rlplug_windy.env:WindyGridworld", summary, max_episode_steps=500)
    }
