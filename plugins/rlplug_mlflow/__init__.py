"""Records a run in MLflow."""

from rlplug import Offer, hookimpl


@hookimpl
def rlplug_observers() -> dict[str, Offer]:
    summary = "Records the config, curves and summary in MLflow."
    return {"mlflow": Offer("rlplug_mlflow.observer:Mlflow", summary, {"mlflow": "mlflow-skinny"})}
