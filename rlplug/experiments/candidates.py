"""Trains and scores the candidates of a search."""

import shutil
import uuid
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlplug.experiments.pools import Pool
from rlplug.experiments.reuse import identity, place_for
from rlplug.experiments.saved_runs import finished_run
from rlplug.experiments.search_space import Search, Space
from rlplug.experiments.statistics import Scores
from rlplug.experiments.worker import RunReply, RunRequest
from rlplug.plans.run_plan import RunPlan
from rlplug.runs.folder import RECORD, RunFolder
from rlplug.scoring.episodes import CHOOSING, REPORTING
from rlplug.training.circumstances import Circumstances

Options = dict[str, Any]


class Candidates:
    """A trial is scored on the episodes that choose, on `eval_env`. A confirmation is scored like any run.

    With a folder, each run is saved in it until the search has its score, so that it can go on.
    """

    def __init__(
        self, space: Space, search: Search, pool: Pool, folder: Path | None, imports: list[str]
    ) -> None:
        self._space, self._pool, self._imports = space, pool, imports
        self._runs = folder and folder / "unfinished"
        self._stall_seconds, self._call = search.stall_seconds, uuid.uuid4().hex
        self._done: list[Path] = []
        self.data: dict[str, str | None] = {}
        """The files that the runs have read."""

    def _plan(self, options: Options, stream: str) -> RunPlan:
        plan = self._space.plan(options)
        if stream == REPORTING:
            return plan
        problems = replace(plan.problems, scoring=plan.problems.choosing)
        return replace(
            plan, problems=problems, setup=plan.setup.model_copy(update={"test_env": plan.setup.eval_env})
        )

    def run(self, runs: list[tuple[Options, int]], stream: str) -> list[tuple[RunReply, bool]]:
        """Each run's reply, and whether it has failed with a checkpoint to go on from."""
        given = Circumstances(stream=stream, stall_seconds=self._stall_seconds)
        keys = [repr(run) for run in runs]
        requests, replies = {}, {}
        for key, (options, seed) in dict(zip(keys, runs)).items():  # a search may suggest one candidate twice
            plan = self._plan(options, stream)
            requests[key] = RunRequest(plan.setup, seed, f"{self._call} {stream}", given)
            if self._runs:
                name = f"{identity(plan, stream)}_seed{seed}"
                path, earlier = place_for(self._runs / name, plan.config | {"seed": seed})
                requests[key] = replace(requests[key], folder=path, record=plan.new_record(self._imports))
                if earlier and finished_run(path, earlier):
                    replies[key] = RunReply(earlier.summary)
        pending = [key for key in requests if key not in replies]
        replies |= {
            pending[number]: reply for number, reply in self._pool([requests[key] for key in pending])
        }
        kept = {key for key, request in requests.items() if replies[key].error and _can_go_on(request.folder)}
        self._done += [
            request.folder for key, request in requests.items() if request.folder and key not in kept
        ]
        for folder in (request.folder for request in requests.values()):
            if folder and (folder / RECORD).exists():
                self.data |= RunFolder(folder).read_record().data
        return [(replies[key], key in kept) for key in keys]

    def forget_scored(self) -> None:
        """Delete the runs whose scores the search has stored."""
        while self._done:
            shutil.rmtree(self._done.pop(), ignore_errors=True)
        if self._runs and self._runs.exists() and not any(self._runs.iterdir()):
            self._runs.rmdir()

    def trial_scores(self, runs: list[tuple[Options, int]]) -> list[tuple[float | None, str | None, bool]]:
        """Each run's score or else its error, and whether it could go on."""
        return [
            (reply.summary[self._key([reply.summary])] if reply.summary else None, reply.error, kept)
            for reply, kept in self.run(runs, CHOOSING)
        ]

    def scores_of(self, replies: list[RunReply], others: list[RunReply]) -> Scores:
        """In the same unit as those of `others`."""
        summaries = [reply.summary for reply in replies if reply.summary]
        failures = len(replies) - len(summaries)
        if self._key([*summaries, *(reply.summary for reply in others if reply.summary)]) == "value":
            return Scores({summary["seed"]: summary["value"] for summary in summaries}, failures=failures)
        return Scores.of(summaries, "mean_return", failures)

    def _key(self, summaries: list[dict[str, Any]]) -> str:
        exact = self._space.start.problems.training.gamma < 1 and all(
            summary["value"] is not None for summary in summaries
        )
        return "value" if exact else "mean_return"


def _can_go_on(path: Path | None) -> bool:
    folder = RunFolder(path) if path else None
    return bool(folder and folder.steps_saved() and folder.read_record().summary.get("status") != "diverged")
