"""Keeps the episodes that are played."""

from collections.abc import Iterator, Sequence

from rlplug.evaluation.episodes import Timestep
from rlplug.runs.datasets import Episode


def as_episode(timesteps: Sequence[Timestep]) -> Episode:
    """The steps between `timesteps`, which may stop before their episode does."""
    last = timesteps[-1]
    return Episode(
        [timestep.obs for timestep in timesteps],
        None if last.mask is None else [timestep.mask for timestep in timesteps],
        [timestep.played for timestep in timesteps[1:]],
        [timestep.reward for timestep in timesteps[1:]],
        terminated=last.action is None and not last.timed_out,
        advice=[timestep.action for timestep in timesteps[:-1]],
    )


class Recording:
    """Its `watch` is a scorer's callback."""

    def __init__(self) -> None:
        self._timesteps: list[list[Timestep]] = []

    def watch(self, timesteps: Iterator[Timestep]) -> Iterator[Timestep]:
        self._timesteps.append(kept := [])
        for timestep in timesteps:
            kept.append(timestep)
            yield timestep

    def episodes(self) -> list[Episode]:
        return [*map(as_episode, self._timesteps)]
