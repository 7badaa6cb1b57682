"""Defines the base class of observers, which follow a run without taking part in it."""

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from rlplug.config.options import Options
from rlplug.contracts.agent import Agent


class Observer:
    """A callback that is told about a run's start, metrics and end, on a thread of its own.

    If one of its methods raises, the observer is dropped, the run goes on, and the summary says so.
    """

    class Config(Options):
        pass

    timeout: ClassVar[float] = 30.0
    """The seconds that the run waits for `end`, and for each call to an observer that uses the agent."""
    first_step: int = 0
    """The step at which training begins, from `start` on. It is above zero if the run is resumed."""
    _borrow_agent: Callable[[], Agent]

    def __init__(self, config: Any) -> None:
        self.config = config

    @cached_property
    def agent(self) -> Agent:
        """The agent that trains, from `start` on. Within the methods below, it is between two steps."""
        return self._borrow_agent()

    def start(self, run_config: dict[str, Any], path: Path | None) -> None:
        """Prepare for training. This is also called when a run is resumed."""

    def metrics(self, row: dict[str, Any]) -> None:
        """Take each row of the run's metrics, once it is complete."""

    def end(self, summary: dict[str, Any]) -> None:
        """Finish after training and its evaluation, or after a failure. The summary's status tells which."""

    @staticmethod
    def curves(row: Mapping[str, Any]) -> dict[str, float]:
        """Return the values of a row that are worth drawing against its step."""
        counters = ("step", "episodes", "seconds")
        return {name: value for name, value in row.items() if name not in counters and value is not None}

    @staticmethod
    def flat(nested: Mapping[Any, Any]) -> dict[str, Any]:
        """Return a config or a summary as numbers and text, under keys such as `agent.gamma`. None is left out."""
        found: dict[str, Any] = {}
        for key, value in nested.items():
            if isinstance(value, Mapping):
                found |= {f"{key}.{inner}": item for inner, item in Observer.flat(value).items()}
            elif value is not None:
                found[str(key)] = value if isinstance(value, int | float | str) else str(value)
        return found
