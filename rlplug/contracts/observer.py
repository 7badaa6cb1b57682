"""The base of whatever watches a run."""

from pathlib import Path
from typing import Any

from rlplug.config.options import Options
from rlplug.contracts.agent import Agent


class Observer:
    """If one of its methods raises, the observer is dropped, the run goes on, and the summary says so."""

    class Config(Options):
        pass

    agent: Agent
    """The agent that trains, from `start` on. It is between two steps whenever a method is called."""

    def __init__(self, config: Any) -> None:
        self.config = config

    def start(self, run_config: dict[str, Any], path: Path | None) -> None:
        """Called before training, also when a run is resumed."""

    def metrics(self, row: dict[str, Any]) -> None:
        """Called with each row of the run's metrics, once it is complete."""

    def end(self, summary: dict[str, Any]) -> None:
        """Called after training and its evaluation, or after a failure. The summary's status tells which."""
