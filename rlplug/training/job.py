"""Carries out one plan: trains, scores, and hands over a run however that ends."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rlplug.config.run import RunConfig
from rlplug.config.values import decode
from rlplug.contracts.agent import Agent
from rlplug.errors import RlplugError
from rlplug.evaluation.evaluator import Evaluator
from rlplug.evaluation.result import Evaluation
from rlplug.plans.problems import Problems
from rlplug.plans.run_plan import RunPlan
from rlplug.registry.catalog import catalog
from rlplug.runs.checkpoint import Checkpoint, SessionState
from rlplug.runs.files import command
from rlplug.runs.folder import BEST, RunFolder, naming_damage
from rlplug.runs.record import Record
from rlplug.runs.tensors import FORMAT, check_storable
from rlplug.training.diagnosing import Diagnosis
from rlplug.training.options import RunOptions, Start
from rlplug.training.run import Interrupted, Origin, Run
from rlplug.training.saving import Saver, write_metrics
from rlplug.training.session import Session
from rlplug.training.summary import notes_on
from rlplug.training.warm_start import notes_on_start, warm_start
from rlplug.training.watchdog import Abandoned


class Job:
    """One call that trains a run, from its beginning or from `start`."""

    def __init__(
        self,
        plan: RunPlan,
        given: RunOptions,
        folder: RunFolder | None = None,
        record: Record | None = None,
        start: Start | None = None,
    ) -> None:
        self._plan, self._given = plan, given
        self._last_agent = self._agent = plan.build_agent()
        """The agent that trains, and the one that the run returns."""
        if folder and start:
            with naming_damage(folder.path):
                start.last.restore(self._agent)
        elif folder or plan.setup.eval_env:
            check_storable(self._agent.state_dict())  # an agent that cannot be saved says so before it trains
        plan.check_copies()
        if plan.setup.init and not start:
            warm_start(plan, self._agent)
        period = plan.setup.checkpoint_seconds
        self._saver = Saver(folder, record, period) if folder and record else None
        self._session = Session(plan, self._agent, self._saver, start, given)
        self._summary: dict[str, Any] = {}

    def run(self) -> Run:
        session, saver = self._session, self._saver
        if saver:
            saver.write_summary(session.summary())
        session.observers.tell("start", decode(self._plan.config), saver.folder.path if saver else None)
        try:
            # A run that has stalled is broken into wherever it is, as in an environment's `close`.
            with suppress(Abandoned), session.watchdog:
                self._train_and_score()
            if session.watchdog.stalled:
                raise RlplugError(
                    f"It took no step for {self._given.stall_seconds:g} seconds (stall_seconds)."
                )
        except KeyboardInterrupt as error:
            if session.status != "training":
                self._lead_to_run(error)
            self._tell_end("interrupted")
            raise
        except BaseException as error:  # such as asyncio's CancelledError
            self._lead_to_run(error)
            self._tell_end("diverged" if session.status == "diverged" else "failed")
            raise
        run = self._as_run()
        known = len(session.observers.failures)
        session.observers.tell("end", run.summary)
        if late := session.observers.failures[known:]:
            run.summary["notes"] += late
            if saver:
                saver.write_summary(run.summary)
        if session.watchdog.stop_asked_at is not None:
            raise Interrupted(run)
        return run

    def _tell_end(self, status: str) -> None:
        with suppress(Exception):  # the error that ended the run is the one to raise
            self._session.observers.tell("end", self._session.summary() | {"status": status})

    def _train_and_score(self) -> None:
        session = self._session
        session.train()
        self._summary = session.summary() | {"init": self._agent.task.started_from}
        with suppress(Abandoned), session.evaluating():
            if session.watchdog.stop_asked_at is None:
                diagnosis = Diagnosis(self._plan, session, self._given.stream)
                evaluation, scores = self._scores(diagnosis.collector.watch)
                self._summary |= scores  # first, so that Ctrl-C during the diagnosis keeps the score
                self._summary["findings"] = diagnosis.findings(self._agent, evaluation)
        self._summary["notes"] = self._notes()
        if self._saver and (session.status != "failed" or session.state):
            self._saver.write_summary(self._summary)

    def _scores(self, onlooker: Any) -> tuple[Evaluation, dict[str, Any]]:
        """No score comes from the episodes that chose the best policy, so that one is played here too."""
        session, setup = self._session, self._plan.setup
        best = (
            session.validator.best
            if session.validator.best and session.validator.best.session.step != session.step
            else None
        )
        if best and setup.eval_env:
            self._agent, best = self._restored(best), None
        evaluation = self._score(self._agent, onlooker)
        scores = evaluation.summary()
        if self._summary["best"] and session.validator.best and evaluation.returns:
            best_return = (self._score(self._restored(best)) if best else evaluation).mean_return
            scores["best"] = self._summary["best"] | {"return": best_return}
        assert session.state
        problems = self._plan.problems
        # What training met and no scored episode did may be a rare prize, which intervals must allow for.
        met = session.state.reward_range if problems.test is problems.training else None
        possible = evaluation.possible_rewards or met
        never_ended = evaluation.capped == len(evaluation.returns) > 0 and not self._summary["episodes"]
        return evaluation, scores | {
            "possible_rewards": possible and list(possible),
            "endless": never_ended and not (problems.test.model and problems.test.model.can_end()),
            "status": session.status if session.status != "trained" else _done(session.state),
        }

    def _restored(self, checkpoint: Checkpoint) -> Agent:
        checkpoint.restore(agent := self._plan.build_agent())
        return agent

    def _score(self, agent: Agent, onlooker: Any = None) -> Evaluation:
        setup, problem = self._plan.setup, self._plan.problems.test
        how = {
            "stream": self._given.stream,
            "info_keys": setup.info,
            "counter": self._session.validator.counter,
        }
        return Evaluator(agent, problem, setup.seed, onlooker=onlooker, **how).score(setup.eval_episodes)  # type: ignore[arg-type]

    def _notes(self) -> list[str]:
        resumes = self._saver.record.resumes if self._saver else []
        found = notes_on(self._summary, resumes, self._plan.problems)
        return [*self._plan.notes, *notes_on_start(self._agent), *found, *self._session.observers.failures]

    def _as_run(self) -> Run:
        session, plan, saver = self._session, self._plan, self._saver
        self._summary = self._summary or session.summary()
        summary = self._summary | {"notes": self._notes()}
        unsaved = _Unsaved(
            plan.setup,
            saver.record if saver else None,
            self._last_agent,
            session.state,
            session.validator.best,
            summary,
        )
        origin = Origin(unsaved.config, plan.problems.training.fingerprint, unsaved.record, unsaved.write)
        path = saver.folder.path if saver else None
        return Run(self._agent, decode(plan.config), summary, session.curve.rows(), path, origin)

    def _lead_to_run(self, error: BaseException) -> None:
        """Give `error` the attribute `run` and say how to go on, if anything was learned."""
        saver, state = self._saver, self._session.state
        if state is None:
            return
        run = error.run = self._as_run()  # type: ignore[attr-defined]
        if saver and not saver.has_failed:
            resume = command("resume", saver.folder.path, saver.record.imports)
            error.add_note(f"What was learned by step {state.step:,} is saved. To go on: {resume}")
            if self._session.status == "trained":
                score = command("eval", saver.folder.path, saver.record.imports)
                error.add_note(
                    "Only its score is missing, and a resume plays the same episodes. "
                    f"For others: {score} --seed {self._plan.setup.seed + 1}"
                )
        else:
            run.path = None
            error.add_note(
                f"What was learned by step {state.step:,} is this error's run: error.run.save(DIR) keeps it."
            )


def _done(state: SessionState) -> str:
    return "reached target" if state.reached_target else "finished"


@dataclass(frozen=True)
class _Unsaved:
    """What `Run.save` writes. It holds no problem, whose model could be large."""

    setup: RunConfig
    record: Record | None
    agent: Agent
    state: SessionState | None
    best: Checkpoint | None
    summary: dict[str, Any]

    def config(self) -> RunConfig:
        return self.setup

    def write(self, folder: RunFolder) -> None:
        if self.state is None or self.state.step != self.summary["steps"]:
            raise RlplugError(
                "This run ended in a state that is not worth saving. Its folder has the last good one."
            )
        record = self.record
        if record is None:
            plan = RunPlan.of(Problems.of(self.setup.env, self.setup), self.setup, stored_format=FORMAT)
            record = plan.new_record(catalog().plugins.sources).model_copy(
                update={"fingerprints": plan.problems.fingerprints}
            )
        if self.best:
            folder.write_policy(BEST, self.best)
        last = Checkpoint.of(self.agent, self.state, self.summary)
        folder.write_last(last)
        write_metrics(folder, last)
        folder.write_record(record.model_copy(update={"summary": self.summary}))
