"""Keeps the episodes that are played."""

from collections.abc import Iterator, Sequence

from rlplug.runs.datasets import Episode
from rlplug.scoring.episodes import Moment


def as_episode(moments: Sequence[Moment]) -> Episode:
    """The steps between `moments`, which may stop before their episode does."""
    last = moments[-1]
    return Episode(
        [moment.obs for moment in moments],
        None if last.mask is None else [moment.mask for moment in moments],
        [moment.played for moment in moments[1:]],
        [moment.reward for moment in moments[1:]],
        terminated=last.action is None and not last.timed_out,
        advice=[moment.action for moment in moments[:-1]],
    )


class Recording:
    """Its `watch` is a scorer's onlooker."""

    def __init__(self) -> None:
        self._moments: list[list[Moment]] = []

    def watch(self, moments: Iterator[Moment]) -> Iterator[Moment]:
        self._moments.append(kept := [])
        for moment in moments:
            kept.append(moment)
            yield moment

    def episodes(self) -> list[Episode]:
        return [*map(as_episode, self._moments)]
