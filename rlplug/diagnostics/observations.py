"""Notices an observation that never changes."""

from dataclasses import dataclass
from typing import Any

from rlplug.diagnostics.finding import FROZEN, Finding
from rlplug.envs.problem import Problem
from rlplug.envs.snapshot import digest_of
from rlplug.spaces.leaves import leaves, ranges

ENOUGH_STEPS = 200


@dataclass
class ObservationCounts:
    """What the steps so far have shown. It holds JSON values, as a checkpoint keeps it."""

    steps: int = 0
    first: int | None = None
    starts_differ: bool = False
    changes_within: bool = False


class ObservationCheck:
    """Checks that observations change. It is given steps while it `is_undecided`, usually only one or two."""

    def __init__(self, problem: Problem, stored: dict[str, Any] | None = None) -> None:
        counts = stored or {"changes_within": has_nothing_to_show(problem)}
        self.seen = ObservationCounts(**{name: counts[name] for name in counts.keys() - {"steps_within"}})

    @property
    def is_undecided(self) -> bool:
        """A context that holds for a whole episode is as sound as an observation that changes within one."""
        return not (self.seen.changes_within or self.seen.starts_differ)

    def add(self, first: Any, obs: Any, ended: bool) -> None:
        """Add a step that led to `obs`, in an episode that began with `first`."""
        seen, start = self.seen, digest_of(first)
        seen.steps += 1
        seen.first = start if seen.first is None else seen.first
        seen.starts_differ |= start != seen.first
        if not ended:  # an episode's last observation is often a mere filler
            seen.changes_within |= start is None or digest_of(obs) != start

    def finding(self) -> Finding | None:
        return FROZEN if self.is_undecided and self.seen.steps >= ENOUGH_STEPS else None


def finding_in_model(problem: Problem) -> Finding | None:
    """Check the model's observations, since a compiled loop shows none."""
    model = problem.require_model()
    digests = (digest_of(model.observation(n)) for n in range(model.n_states))
    first = next(digests)
    return FROZEN if not has_nothing_to_show(problem) and all(digest == first for digest in digests) else None


def has_nothing_to_show(problem: Problem) -> bool:
    """Say if the observation space has a single value, which declares that there is nothing to observe."""
    parts = [leaf.space for leaf in leaves(problem.observation_space)]
    return all(
        max(categories[1], default=1) == 1
        if (categories := ranges(part))
        else hasattr(part, "low") and bool((part.low == part.high).all())
        for part in parts
    )
