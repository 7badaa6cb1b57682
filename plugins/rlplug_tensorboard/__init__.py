"""Writes a run's metrics for TensorBoard."""

from rlplug import Offer, hookimpl


@hookimpl
def rlplug_observers() -> dict[str, Offer]:
    summary = "Writes the metrics for TensorBoard."
    return {
        "tensorboard": Offer(
            "rlplug_tensorboard.observer:TensorBoard", summary, {"tensorboard": "tensorboard"}
        )
    }
