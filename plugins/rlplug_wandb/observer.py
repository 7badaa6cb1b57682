"""The wandb observer. It starts a run of its own, so one that the user's code has started is left alone."""

from pathlib import Path
from typing import Any, Literal

import wandb
from pydantic import Field

from rlplug import Observer

_RUN_ID = "wandb-run-id.txt"


class Wandb(Observer):
    """Records the config, the curves and the summary. wandb's own environment variables hold as well."""

    class Config(Observer.Config):
        project: str | None = Field(None, description="By default WANDB_PROJECT, or else wandb's choice.")
        entity: str | None = Field(None, description="The user or team.")
        run_name: str | None = Field(None, description="By default the name of the run's folder.")
        group: str | None = Field(None, description="Runs that belong together, such as a comparison's.")
        tags: list[str] = Field([], description="The run's tags.")
        mode: Literal["online", "offline", "disabled"] | None = Field(
            None, description="By default WANDB_MODE, or else online."
        )
        system_metrics: bool = Field(False, description="Let wandb describe and watch the machine too.")

    def start(self, run_config: dict[str, Any], path: Path | None) -> None:
        if path and not self.first_step:  # a run that failed before its first checkpoint may have left one
            (path / _RUN_ID).unlink(missing_ok=True)
        config, unwatched = self.config, not self.config.system_metrics
        earlier = (path / _RUN_ID).read_text().strip() if path and (path / _RUN_ID).exists() else None
        self._run = wandb.init(
            project=config.project,
            entity=config.entity,
            name=config.run_name or (path.name if path else None),
            group=config.group,
            tags=config.tags or None,
            mode=config.mode,
            dir=path,
            id=earlier,
            resume="allow" if earlier else None,
            reinit="create_new",
            settings=wandb.Settings(
                console="off",
                x_disable_stats=unwatched,
                x_disable_meta=unwatched,
                x_disable_machine_info=unwatched,
            ),
        )
        self._run.config.update(self.flat(run_config), allow_val_change=True)  # a resume may raise the steps
        if path:
            (path / _RUN_ID).write_text(self._run.id)

    def metrics(self, row: dict[str, Any]) -> None:
        self._run.log(self.curves(row), step=row["step"])

    def end(self, summary: dict[str, Any]) -> None:
        self._run.summary.update({f"summary/{name}": value for name, value in self.flat(summary).items()})
        self._run.finish(exit_code=int(summary["status"] in ("failed", "diverged")))
