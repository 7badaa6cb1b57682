"""Decides whether the stored runs of a comparison or a search still hold, by playing parts of them again.

The runs of one config form a series, whose folders are named `STEM_seedN`. A series is reused or outdated as a
whole, because a change that one seed shows may have shaped the training of the others too.
"""

import hashlib
import json
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, contextmanager, nullcontext
from dataclasses import dataclass, replace
from glob import escape
from pathlib import Path
from typing import Any

from rlplug.api.training import Out, out_path
from rlplug.config.criteria import RETURN
from rlplug.config.stored import keys_with_objects, same_data
from rlplug.errors import RlplugError
from rlplug.experiments.pools import Pool, PoolLost
from rlplug.experiments.saved_runs import StoredRun
from rlplug.experiments.worker import SECONDS_TO_STOP, RunReply, RunRequest
from rlplug.plans.run_plan import RunPlan
from rlplug.runs.files import quoted
from rlplug.runs.folder import RECORD
from rlplug.runs.locks import locked
from rlplug.training.metrics import Metrics, Row

NOT_REPLAYED = (
    "The environment does not repeat itself with a seed, so stored runs were reused on their config and source "
    "alone. If its data has changed, name another out."
)
# A replay takes this share of the steps that it checks, or else the least that is worth playing.
_SHARE, _LEAST_TEST_STEPS, _LEAST_TRAINING_STEPS = 0.1, 10_000, 1_000
_SCORES = ("mean_return", "std_return", "mean_length", "info")
_WITHOUT_EXTRAS: dict[str, Any] = {"test_envs": {}, "target_return": None, "observers": [], "diagnose": False}
_WITHOUT_SCORES: dict[str, Any] = {
    "eval_env": None,
    "eval_every": None,
    "eval_episodes": 0,
    "rank_by": RETURN,
}


@contextmanager
def claimed_folder(home: Path, out: Out, *names: str) -> Iterator[Path | None]:
    """Lock the folder of a comparison or a search, if there is one. An interruption says how to resume it.

    `out` is relative to `home`, the working folder at the call, which an environment may have left since.
    """
    with chdir(home) if home != Path.cwd() else nullcontext():
        folder = out_path(out, *names)
    if folder is None:
        yield None
        return
    if (folder / RECORD).exists():
        raise RlplugError(f"{folder} holds a run. Name another folder.")
    with locked(folder):
        try:
            yield folder
        except (KeyboardInterrupt, PoolLost) as error:
            error.add_note(f"What was learned is kept. To go on, repeat this with --out {quoted(folder)}")
            raise


def identity(plan: RunPlan, *more: Any) -> str:
    """Hash a plan's config, versions, source and init. What cannot be hashed gets a new identity each time."""
    init = [plan.source.digest()] if plan.source else []
    if keys_with_objects(plan.config) or None in [*plan.provenance.sources.values(), *init]:
        return uuid.uuid4().hex[:10]
    described = json.dumps([plan.config | {"seed": None}, dict(plan.provenance), more, *init], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()[:10]


@dataclass(frozen=True, eq=False)
class Replay:
    """A replay is a request that plays part of a stored run again, and the test that its reply must pass."""

    request: RunRequest
    matches: Callable[[RunReply], bool]


class Series:
    """A series is the runs of one plan. `request` stands for each of them, but for its seed and folder."""

    def __init__(self, plan: RunPlan, request: RunRequest, stem: Path) -> None:
        self._plan, self._request, self._first_stem = plan, request, stem
        self._version = 0
        self.was_replayed = True
        """It is False if the environment never repeats itself, so that a replay could show nothing."""
        self.start_next_version()

    def start_next_version(self) -> None:
        """Leave outdated runs where they are, and turn to the folders of the next version."""
        self._version += 1
        first = self._first_stem
        self._stem = first if self._version == 1 else first.with_name(f"{first.name}_{self._version}")
        self._stored: dict[int, StoredRun] = {}
        for record in first.parent.glob(f"{escape(self._stem.name)}_seed*/{RECORD}"):
            if (seed := record.parent.name.rpartition("_seed")[2]).isdecimal():
                with locked(record.parent, SECONDS_TO_STOP):  # a worker of a killed call may still be saving
                    self._stored[int(seed)] = StoredRun.read(record.parent)

    def folder(self, seed: int) -> Path:
        return self._stem.with_name(f"{self._stem.name}_seed{seed}")

    def request(self, seed: int) -> RunRequest:
        return replace(self._request, seed=seed, folder=self.folder(seed))

    def finished(self, seed: int) -> StoredRun | None:
        """Return the stored run of `seed`, unless it has work left to do."""
        run = self._stored.get(seed)
        if run and not self._fits(seed):
            raise RlplugError(
                f"{run.path} was extended or edited, so it no longer fits the grid. Move it elsewhere."
            )
        return run if run and run.is_finished else None

    def _fits(self, seed: int) -> bool:
        return same_data(self._stored[seed].record.config, self._plan.config | {"seed": seed})

    def replays(self) -> list[Replay] | None:
        """Return the replays that check the stored runs, or None if their fingerprints show a change already."""
        runs = {seed: run for seed, run in sorted(self._stored.items()) if self._fits(seed)}
        changes = [self._plan.problems.changes_since(run.record.fingerprints) for run in runs.values()]
        if any(change.changed for change in changes):
            return None
        self.was_replayed = all(change.repeats for change in changes)
        if not (runs and self.was_replayed):
            return []
        return [*self._test_replays(runs), *self._training_replays(runs)]

    def _test_replays(self, runs: dict[int, StoredRun]) -> Iterator[Replay]:
        """Score stored agents again. The most unusual scores come first, as they have met what is rare."""
        summaries = {seed: run.record.summary for seed, run in runs.items() if run.is_finished}
        if not summaries:
            return
        steps = {seed: s["eval_episodes"] * s["mean_length"] for seed, s in summaries.items()}
        budget = max(_LEAST_TEST_STEPS, _SHARE * sum(steps[seed] + runs[seed].steps for seed in steps))
        ranked = sorted(summaries, key=lambda seed: summaries[seed]["mean_return"])
        spent = 0.0
        for seed in dict.fromkeys(seed for ends in zip(reversed(ranked), ranked) for seed in ends):
            if spent and spent + steps[seed] > budget:
                return
            spent += steps[seed]
            yield _test_replay(self.request(seed), summaries[seed])

    def _training_replays(self, runs: dict[int, StoredRun]) -> Iterator[Replay]:
        """Train the start of one run again, which shows a change in a learner or its strategy."""
        seed = max(runs, key=lambda seed: _steps_in_one_go(runs[seed]))
        steps = min(max(_LEAST_TRAINING_STEPS, int(_SHARE * self._plan.steps)), _steps_in_one_go(runs[seed]))
        if steps and (stored := runs[seed].curve) and self._plan.agent.agent.cls.learns:
            setup = self._plan.run_config.model_copy(update=_WITHOUT_EXTRAS)
            request = replace(
                self._request,
                # Under constraints, the evaluations steer the training.
                setup=setup if setup.constraints else setup.model_copy(update=_WITHOUT_SCORES),
                seed=seed,
                run_options=replace(self._request.run_options, stop_at=steps),
            )
            expected = _training_rewards(stored.rows(), stored, steps)
            yield Replay(request, lambda reply: _training_rewards(reply.metrics, stored, steps) == expected)


def find_outdated(all_series: Sequence[Series], pool: Pool) -> list[Series]:
    """Play each series' replays, and return those whose stored runs no longer hold."""
    planned = {series: series.replays() for series in all_series}
    outdated = {series for series, replays in planned.items() if replays is None}
    requests = {(series, replay): replay.request for series, own in planned.items() for replay in own or ()}
    for (series, replay), reply in pool(requests):
        if reply.error or not replay.matches(reply):
            outdated.add(series)
    return [series for series in all_series if series in outdated]


def settle(all_series: Sequence[Series], pool: Pool) -> None:
    """Bring each series to its first version whose stored runs still hold, or that has none."""
    while all_series := find_outdated(all_series, pool):
        for series in all_series:
            series.start_next_version()


def _test_replay(request: RunRequest, stored: dict[str, Any]) -> Replay:
    def scores(summary: dict[str, Any]) -> list[Any]:
        return [
            [own.get(key) for key in _SCORES] for own in (summary, *summary.get("test_envs", {}).values())
        ]

    def matches(reply: RunReply) -> bool:
        return same_data(scores(reply.summary), scores(stored))

    return Replay(replace(request, only_scores=True), matches)


def _steps_in_one_go(run: StoredRun) -> int:
    """Count the steps that training anew must repeat. It stops well short of whatever cut a run off."""
    breaks = [resume.step for resume in run.record.resumes if resume.step and not resume.exact]
    return min(run.steps if run.is_finished else run.steps // 2, *breaks, run.steps)


def _training_rewards(rows: list[Row], stored: Metrics, steps: int) -> list[tuple[int, int, float]]:
    """Pick the rows that are complete at `steps`, and of the stored curve's kind: with episodes or without."""
    return [
        (row["step"], row["episodes"], row["reward_per_step"])
        for row in rows
        if row["step"] <= stored.complete_until(steps)
        and row["reward_per_step"] is not None
        and bool(row["episodes"]) == stored.has_episodes
    ]
