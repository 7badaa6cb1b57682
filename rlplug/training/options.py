"""What one call that trains a run is given, besides the run's plan."""

from collections.abc import Callable
from dataclasses import dataclass

from rlplug.evaluation.episodes import TEST
from rlplug.runs.checkpoint import Checkpoint

Progress = Callable[[int, int, float | None], None]
"""Told the steps done, the steps in all, and the recent mean return, a few times a second."""


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Settings of the call, which are no part of the run's config."""

    stop_at: int | None = None
    progress: Progress | None = None
    trains_given_env: bool = False
    """Whether an environment that came built is trained on itself, as opposed to a copy."""
    stream: str = TEST
    """The episodes of the final score."""
    stall_seconds: float | None = None
    owns_process: bool = False


@dataclass(frozen=True)
class Start:
    """Where a resumed run goes on from."""

    last: Checkpoint
    best: Checkpoint | None
    strategy_name: str | None
    """A default strategy's name says more than the config does."""
