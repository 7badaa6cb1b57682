"""Records a run in Weights & Biases."""

from rlplug import Offer, hookimpl


@hookimpl
def rlplug_observers() -> dict[str, Offer]:
    summary = "Records the config, curves and summary in Weights & Biases."
    return {"wandb": Offer("rlplug_wandb.observer:Wandb", summary, {"wandb": "wandb"})}
