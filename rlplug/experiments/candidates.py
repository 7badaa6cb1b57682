"""Trains and scores the candidates of a search."""

import shutil
import uuid
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlplug.config.criteria import RETURN
from rlplug.evaluation.episodes import VALIDATION
from rlplug.experiments.judging import Judgement
from rlplug.experiments.pools import Pool
from rlplug.experiments.reuse import Series, find_outdated, identity, settle
from rlplug.experiments.search_space import Search, Space, problem_options
from rlplug.experiments.statistics import Scores
from rlplug.experiments.worker import RunReply, RunRequest
from rlplug.plans.run_plan import RunPlan
from rlplug.runs.folder import RunFolder
from rlplug.runs.record import Status
from rlplug.training.options import RunOptions

Options = dict[str, Any]
_UNFINISHED, _REFERENCE = "unfinished", "reference"
_BELOW_ANY_SCORE = -1e100


class Candidates:
    """A trial is scored on validation episodes, on `eval_env`. A confirmation is scored like any run.

    With a folder, each run is saved in it until the study has its score, so that it can resume. The run with the
    best score is kept as the study's reference, and a later call replays it to see if the study still holds.
    """

    def __init__(
        self, space: Space, search: Search, pool: Pool, folder: Path | None, imports: list[str]
    ) -> None:
        self._space, self._pool, self._folder, self._imports = space, pool, folder, imports
        self._stall_seconds, self._call = search.stall_seconds, uuid.uuid4().hex
        self._done: list[Path] = []
        self._study: Any = None
        self.was_replayed = True
        """It is False if stored scores were reused without a replay, because the environment never repeats itself."""

    def resumes(self, study: Any) -> bool:
        """Take up `study`, unless a replay of its reference run shows that its scores are outdated."""
        self._study, reference = study, study.user_attrs.get("reference")
        if not (self._folder and reference):
            # Failures cannot be replayed, so a study that holds nothing else starts anew.
            return not study.trials or any(trial.user_attrs.get("can_go_on", True) for trial in study.trials)
        series = self._series(reference["options"], VALIDATION, self._folder / _REFERENCE)
        if not series.finished(reference["seed"]) or find_outdated([series], self._pool):
            return False
        self.was_replayed = series.was_replayed
        return True

    def _planned(self, options: Options, stream: str) -> tuple[RunPlan, RunRequest]:
        plan, scored_on = self._space.plan(options, stream)
        given = RunOptions(stream=stream, stall_seconds=self._stall_seconds)
        key = f"{self._call} {stream} {problem_options(options)}"
        return plan, RunRequest(plan.run_config, 0, key, given, scored_on=scored_on)

    def _series(self, options: Options, stream: str, parent: Path) -> Series:
        plan, request = self._planned(options, stream)
        request = replace(request, record=plan.new_record(self._imports))
        return Series(plan, request, parent / identity(plan, stream, self._study.study_name))

    def run(self, runs: list[tuple[Options, int]], stream: str) -> list[tuple[RunReply, Path | None]]:
        """Return each run's reply and its folder. A search may suggest one candidate twice, which runs once."""
        keys = [(repr(options), seed) for options, seed in runs]
        distinct = {repr(options): options for options, _ in runs}
        replies = {}
        if self._folder:
            series = {
                name: self._series(options, stream, self._folder / _UNFINISHED)
                for name, options in distinct.items()
            }
            settle([*series.values()], self._pool)
            requests = {(name, seed): series[name].request(seed) for name, seed in keys}
            for name, seed in requests:
                if stored := series[name].finished(seed):
                    replies[name, seed] = RunReply(stored.record.summary)
                    self.was_replayed &= series[name].was_replayed
        else:
            templates = {name: self._planned(options, stream)[1] for name, options in distinct.items()}
            requests = {(name, seed): replace(templates[name], seed=seed) for name, seed in keys}
        replies |= self._pool({key: request for key, request in requests.items() if key not in replies})
        for key, request in requests.items():
            if request.folder and not (replies[key].error and _can_resume(request.folder)):
                self._done.append(request.folder)
        return [(replies[key], requests[key].folder) for key in keys]

    def forget_scored(self) -> None:
        """Delete the runs whose scores the study has stored."""
        while self._done:
            shutil.rmtree(self._done.pop(), ignore_errors=True)
        if self._folder and (runs := self._folder / _UNFINISHED).exists() and not any(runs.iterdir()):
            runs.rmdir()

    def trial_scores(self, runs: list[tuple[Options, int]]) -> list[tuple[RunReply, bool]]:
        """Return each run's reply, and whether one that failed could resume."""
        found = []
        for (options, seed), (reply, path) in zip(runs, self.run(runs, VALIDATION)):
            if reply.summary and not self.judged([reply]).ranked:
                why = " ".join(reply.summary["missing_keys"].values())
                found.append((RunReply(error=f"It reported nothing for rank_by. {why}"), False))
                continue
            found.append((reply, not reply.summary and _can_resume(path)))
            if reply.summary:
                self._keep_if_best({"options": options, "seed": seed, "score": self.objective([reply])}, path)
        return found

    def objective(self, replies: list[RunReply]) -> float:
        """Return what the study maximises. Its sampler and pruner go by order alone.

        So a trial beyond a limit can stand below every score, the further the more that it exceeds it.
        """
        if excess := self.judged(replies).excess:
            return _BELOW_ANY_SCORE * (1 + excess)
        return float(self.merit(replies, []).values.mean())

    def _keep_if_best(self, run: dict[str, Any], path: Path | None) -> None:
        """The study names its new reference only once that is whole, and only then does the old one go."""
        old = self._study.user_attrs.get("reference")
        if not path or (old and old["score"] >= run["score"]):
            return
        kept = self._reference_path(run)
        shutil.copytree(path, kept, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
        self._study.set_user_attr("reference", run)
        if old and (replaced := self._reference_path(old)) != kept:
            shutil.rmtree(replaced, ignore_errors=True)

    def _reference_path(self, run: dict[str, Any]) -> Path:
        assert self._folder
        return self._series(run["options"], VALIDATION, self._folder / _REFERENCE).folder(run["seed"])

    def judged(self, replies: list[RunReply]) -> Judgement:
        summaries = [reply.summary for reply in replies if reply.summary]
        return Judgement(summaries, self._space.start.run_config.criteria, len(replies) - len(summaries))

    def merit(self, replies: list[RunReply], others: list[RunReply]) -> Scores:
        """Return the scores of `replies`, of which more is better, in the same unit as those of `others`."""
        judged, everyone = self.judged(replies), self.judged([*replies, *others])
        exact = self._space.start.problems.training.gamma < 1 and judged.criteria.ranked == RETURN
        if exact and all(summary["value"] is not None for summary in everyone.summaries):
            values = {
                summary["seed"]: judged.criteria.sign * summary["value"] for summary in judged.summaries
            }
            return Scores(values, failures=judged.failures)
        return judged.merit


def _can_resume(path: Path | None) -> bool:
    folder = RunFolder(path) if path else None
    return bool(
        folder and folder.step_checkpoints() and folder.read_record().summary.get("status") != Status.DIVERGED
    )
