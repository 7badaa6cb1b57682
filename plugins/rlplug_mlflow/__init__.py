"""Records a run in MLflow."""

from rlplug import Offer, hookimpl


@hookimpl
def rlplug_observers() -> dict[str, Offer]:
    summary = "Records the config, curves and summary in MLflow."
    # The default store is SQLite, whose two packages mlflow-skinny leaves out.
    requires = {"mlflow": "mlflow-skinny", "sqlalchemy": "sqlalchemy", "alembic": "alembic"}
    return {"mlflow": Offer("rlplug_mlflow.observer:Mlflow", summary, requires)}
