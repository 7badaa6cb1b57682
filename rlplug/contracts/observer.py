"""The base of whatever watches a run."""

from collections.abc import Mapping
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

    @staticmethod
    def curves(row: Mapping[str, Any]) -> dict[str, float]:
        """The values of a row that are worth drawing against its step."""
        counters = ("step", "episodes", "seconds")
        return {name: value for name, value in row.items() if name not in counters and value is not None}

    @staticmethod
    def flat(nested: Mapping[Any, Any]) -> dict[str, Any]:
        """A config or a summary as numbers and text, under keys such as `agent.gamma`. None is left out."""
        found: dict[str, Any] = {}
        for key, value in nested.items():
            if isinstance(value, Mapping):
                found |= {f"{key}.{inner}": item for inner, item in Observer.flat(value).items()}
            elif value is not None:
                found[str(key)] = value if isinstance(value, int | float | str) else str(value)
        return found
