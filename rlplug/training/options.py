"""Defines what a trainer is given besides the run's plan."""

from collections.abc import Callable
from dataclasses import dataclass

from rlplug.evaluation.episodes import TEST
from rlplug.runs.checkpoint import Checkpoint

Progress = Callable[[int, int, float | None], None]
"""A function that is given the steps done, the steps in all, and the recent mean return, a few times a second."""


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The settings of one call, which are not part of the run's config."""

    stop_at: int | None = None
    progress: Progress | None = None
    trains_given_env: bool = False
    """This is True if an environment that was given as an instance is trained on, and not a copy of it."""
    stream: str = TEST
    """This names the stream of seeds for the test episodes."""
    stall_seconds: float | None = None
    """A run that takes no step for so long is stopped."""
    owns_process: bool = False
    """This is True if the watchdog may end the process when nothing else stops the run."""


@dataclass(frozen=True)
class ResumePoint:
    """The checkpoints from which a resumed run goes on."""

    last: Checkpoint
    best: Checkpoint | None
    strategy_name: str | None
    """This is the strategy's name in the summary, which for a default one also lists its options."""
