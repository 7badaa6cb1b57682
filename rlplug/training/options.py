"""Defines what a trainer is given besides the run's plan."""

from collections.abc import Callable
from dataclasses import dataclass

from rlplug.evaluation.episodes import TEST
from rlplug.runs.checkpoint import Checkpoint

Progress = Callable[[int, int, float | None], None]
"""A function that is given the steps done, the steps in all, and the recent mean return, a few times a second."""


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Settings of the call, which are no part of the run's config."""

    stop_at: int | None = None
    progress: Progress | None = None
    trains_given_env: bool = False
    """Whether an environment that came built is trained on itself, as opposed to a copy."""
    stream: str = TEST
    """The stream of episodes that the final score is played on."""
    stall_seconds: float | None = None
    """A run that takes no step for so long is stopped."""
    owns_process: bool = False
    """Whether the watchdog may end the process, if nothing else stops the run."""


@dataclass(frozen=True)
class ResumePoint:
    """The checkpoints from which a resumed run goes on."""

    last: Checkpoint
    best: Checkpoint | None
    strategy_name: str | None
    """A default strategy's name says more than the config does."""
