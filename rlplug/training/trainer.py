"""Carries out one run's plan: it trains, tests, and returns a run or attaches one to the error that ended it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from rlplug.config.run import returns_best
from rlplug.config.values import decode
from rlplug.contracts.agent import Agent
from rlplug.contracts.task import no_log
from rlplug.contracts.training import Batches, Copies, Stepping
from rlplug.diagnostics.collector import EpisodeCollector
from rlplug.diagnostics.observations import ObservationCheck
from rlplug.envs.counter import StepCounter
from rlplug.envs.parallel import ParallelEnvs, TrainingEnv
from rlplug.envs.problem import Problem
from rlplug.errors import RlplugError
from rlplug.evaluation.evaluator import Evaluator
from rlplug.evaluation.result import Evaluation
from rlplug.plans.run_plan import RunPlan
from rlplug.runs.checkpoint import Checkpoint, ResumeState, TrainerState
from rlplug.runs.files import command
from rlplug.runs.folder import RunFolder, reporting_damage
from rlplug.runs.record import Record, Status
from rlplug.runs.tensors import check_storable
from rlplug.seeding import own_global_generators, set_global_states, stream_seed
from rlplug.training.callbacks import Diverged, DivergenceCallback, ProgressCallback
from rlplug.training.checkpointing import CheckpointCallback
from rlplug.training.constraining import ConstraintCallback
from rlplug.training.diagnosing import diagnose
from rlplug.training.metrics import Metrics
from rlplug.training.observers import ObserverCallback
from rlplug.training.options import ResumePoint, RunOptions
from rlplug.training.run import Interrupted, Origin, Run
from rlplug.training.saving import RunWriter, save_trained
from rlplug.training.summary import kept_limits, run_notes, training_summary
from rlplug.training.validation import ValidationCallback
from rlplug.training.warm_start import warm_start
from rlplug.training.watchdog import Abandoned, Watchdog

_SECONDS_BETWEEN_SYNCS = 0.1


class Trainer(StepCounter):
    """Trains one run, from its beginning or from `resume_point`.

    It is the `Training` that an agent's `learn` is given, and the `StepCounter` that the monitors report to.
    """

    def __init__(
        self,
        plan: RunPlan,
        options: RunOptions,
        folder: RunFolder | None = None,
        record: Record | None = None,
        resume_point: ResumePoint | None = None,
    ) -> None:
        super().__init__()
        self.plan, self.options, self._resume_point = plan, options, resume_point
        self.agent = agent = plan.build_agent()
        if folder and resume_point:
            with reporting_damage(folder.path):
                resume_point.last.restore(agent)
        elif folder or returns_best(plan.config):
            check_storable(agent.state_dict())  # an agent that cannot be saved says so before it trains
        plan.check_envs()
        if plan.run_config.init and not resume_point:
            warm_start(plan, agent)

        problem, state = plan.problems.training, resume_point.last.trainer if resume_point else None
        self.status = Status.TRAINING
        # A model knows neither a memory nor costs, so an agent that needs them must step the environment.
        self.model = None if agent.task.memory or agent.task.multipliers is not None else problem.model
        self.time_limit, self.stacks_frames = problem.time_limit, problem.stacks_frames
        self.model_episode_return: float | None = None
        """The return so far of the episode that a compiled loop is within, if it is within one."""
        self.parallel_envs = ParallelEnvs(problem, agent.task, self, itself=options.trains_given_env)
        self.writer = RunWriter(folder, record) if folder and record else None
        self.metrics = Metrics(plan.steps, agent.task.criteria.kpis)
        if state:
            self.step, self.swapped_actions = state.step, state.swapped_actions
            self.metrics.load_state_dict(state.metrics)
        self.observation_check = ObservationCheck(problem, state.observations if state else None)
        self.checks_observations = self.observation_check.is_undecided
        self._result: dict[str, Any] = {}
        """The run's summary from the end of training on."""
        self._returned_agent = agent

        self.watchdog = Watchdog(self)
        self.progress = ProgressCallback(self)
        self.note_action = self.progress.pending_actions.append
        self.note_actions = self.progress.pending_actions.extend
        self.divergence = DivergenceCallback(
            self, self._resume_state.first_value if self._resume_state else None
        )
        self.validation = ValidationCallback(self, resume_point)
        self.observers = ObserverCallback(self)
        self.checkpoints = CheckpointCallback(self, state)
        self.constraints = (
            None
            if agent.task.multipliers is None
            else ConstraintCallback(self, state.constraints if state else None)
        )
        before = self.progress, self.divergence, self.validation, self.constraints
        self._callbacks = [*filter(None, before), self.observers, self.checkpoints]

    def run(self) -> Run:
        """Train, save and test. If a signal stopped the run, raise `Interrupted`, which holds it."""
        if self.writer:
            self.writer.update(summary=self.summary())
        self.observers.start()
        try:
            # A run that has stalled is broken into wherever it is, as in an environment's `close`.
            with suppress(Abandoned), self.watchdog:
                self._train()
                self._test()
            if self.watchdog.stalled:
                raise RlplugError(
                    f"It took no step for {self.options.stall_seconds:g} seconds (stall_seconds)."
                )
        except BaseException as error:  # such as asyncio's CancelledError
            self._report_failure(error)
            raise
        run = self._as_run()
        if late_failures := self.observers.end(run.summary):
            run.summary["notes"] += late_failures
            if self.writer:
                self.writer.update(summary=run.summary)
        if self.watchdog.stop_asked_at is not None:
            raise Interrupted(run)
        return run

    # Training.

    def _train(self) -> None:
        """Train, and save what was learned however that ends."""
        seed = stream_seed(self.agent.task.seed, "globals")
        with own_global_generators(seed), closing(self.parallel_envs), closing(self.validation):
            try:
                self._learn()
            except Abandoned as abandoned:
                self.status = Status.FAILED if self.watchdog.stalled else Status.INTERRUPTED
                self.checkpoints.save_final(within_step=True, is_worth_saving=abandoned.agent_is_consistent)
            except BaseException as error:
                by_hand = isinstance(error, KeyboardInterrupt)
                if by_hand and self.watchdog.stop_asked_at is not None:  # a second Ctrl-C stops at once
                    raise
                is_worth_saving = not isinstance(error, Diverged) and self.divergence.passes()
                self.status = (
                    (Status.INTERRUPTED if by_hand else Status.FAILED) if is_worth_saving else Status.DIVERGED
                )
                try:
                    self.checkpoints.save_final(
                        within_step=True, is_worth_saving=is_worth_saving and self.agent.learns
                    )
                except Exception as second:  # the first error is the one to raise
                    error.add_note(f"Saving after that failed too: {second}")
                raise
            else:
                if self.status is Status.TRAINING:
                    self.status = Status.TRAINED
                self.checkpoints.save_final(within_step=False, is_worth_saving=True)
            finally:
                self.observers.send_rows(self.step)

    def _learn(self) -> None:
        """Call the agent's `learn`, and then tell the callbacks that training has ended."""
        if self.writer:
            with self.idle_agent():  # a step may hang here too
                self.writer.update(fingerprints=self.plan.problems.fingerprints)
        if self._resume_state:
            set_global_states(self._resume_state.globals)
        if self.has_work_left:
            self.agent.task.log = self._log
            try:
                with self.metrics.clock.leaving_out_compilation():
                    self.agent.learn(self)
            finally:
                self.agent.task.log = no_log
                with self.checkpoints.lock:
                    self.progress.flush_actions()
        for callback in self._callbacks:
            callback.on_training_end()

    @property
    def has_work_left(self) -> bool:
        return (
            self.step < self.plan.steps
            and not self.validation.reached_target
            and self.status is Status.TRAINING
        )

    @property
    def _resume_state(self) -> ResumeState | None:
        return self._resume_point.last.trainer.resume if self._resume_point else None

    @contextmanager
    def idle_agent(self) -> Iterator[None]:
        """Mark work that does not change the agent, during which the watchdog may save it and interrupt."""
        self.agent_is_idle = True
        try:
            yield
        finally:
            self.agent_is_idle = False
            self.wait_for_save()

    # What the agent calls. `Training` documents each of these.

    def copies(self, n: int = 1, *, subprocesses: bool | None = None) -> Copies:
        return self._open_envs(n, subprocesses, Stepping.WHOLE).as_copies()

    def batches(
        self, n: int, *, subprocesses: bool | None = None, stepping: Stepping = Stepping.ARRAYS
    ) -> Batches:
        return self._open_envs(n, subprocesses, stepping).as_batches()

    def envs(self, n: int = 1, *, subprocesses: bool = False) -> Sequence[TrainingEnv]:
        return self._open_envs(n, subprocesses, Stepping.APART).envs[:n]

    def _open_envs(self, n: int, subprocesses: bool | None, stepping: Stepping) -> ParallelEnvs:
        parallel, known = self.parallel_envs, self.parallel_envs.n_envs
        # How the first environment is built depends on whether there will be others.
        if n < self.agent.n_envs:
            n, subprocesses = self.agent.n_envs, self.agent.subprocesses
        if n > known:
            parallel.open(n, subprocesses, stepping, self._resume_state)
        if n > known and self._resume_state and (state := self.checkpoints.state):
            if (
                reason := parallel.restore(self._resume_state, known, replay=not state.inexact)
            ) and self.writer:
                self.writer.note_inexact(inexact=reason)
            if parallel.unkept and self.writer:
                self.writer.note_inexact(unkept=sorted(parallel.unkept))
            set_global_states(self._resume_state.globals)
        return parallel

    def sync(self) -> bool:
        for callback in self._callbacks:
            callback.on_sync()
        return self.has_work_left

    def stride(self, most: int) -> int:
        if self.checkpoints.wants_pause or self.step == 0:  # the divergence check needs the first values
            return 1
        until = min(self.plan.steps, self.validation.due_at, self.options.stop_at or self.plan.steps)
        if self.constraints:
            until = min(until, self.constraints.due_at)
        if self.progress.seems_endless:
            until = min(until, self.metrics.next_bin_edge(self.step))
        return max(
            1, min(most, int(self.progress.steps_per_second * _SECONDS_BETWEEN_SYNCS), until - self.step)
        )

    def record(
        self,
        steps: int,
        ends: np.ndarray,
        returns: np.ndarray,
        lengths: np.ndarray,
        unfinished: float = 0.0,
        actions: np.ndarray | None = None,
    ) -> None:
        self.progress.flush_actions()
        if actions is not None:
            self.metrics.add_actions(self.step, actions, self.progress.action_statistics.totals_of_indices)
        self.metrics.add_episodes(self.step + ends, returns, lengths)
        self.model_episode_return = None if len(ends) and ends[-1] == steps else float(unfinished)
        self.step += steps

    def _log(self, values: Mapping[str, float]) -> None:
        # A policy that is being validated, or that an observer asks, logs nothing.
        if not (self.agent_is_idle or self.observers.are_running):
            self.metrics.log(self.step, values)

    # What the environments' monitors call. `StepCounter` documents each of these.

    def end_episode(self, episode_return: float, length: int, kpis: Any = None) -> None:
        self.metrics.add_episode(self.step, episode_return, length, kpis and kpis.values)
        if self.constraints:
            self.constraints.add_episode(kpis)

    def check_observation(self, first: Any, obs: Any, ended: bool) -> None:
        self.observation_check.add(first, obs, ended)
        self.checks_observations = self.observation_check.is_undecided

    def wait_for_save(self) -> None:
        with self.checkpoints.lock:
            pass

    # The state that is saved.

    def update_wrapper_statistics(self) -> None:
        """Give the agent its wrappers' present statistics, unless it came trained with its own."""
        if self.parallel_envs.envs and not isinstance(self.plan.agent.agent.source, Agent):
            self.agent.task.wrapper_statistics = self.parallel_envs.envs[0].managed.statistics()

    def state(self, resume: ResumeState | None = None, *, within_step: bool = False) -> TrainerState:
        """Return the trainer's part of a checkpoint."""
        self.update_wrapper_statistics()
        self.progress.flush_actions()
        rewards = [reward for env in self.parallel_envs.envs for reward in env.raw_reward_range]
        rewards += self.checkpoints.state.reward_range if self.checkpoints.state else [0.0]
        return TrainerState(
            step=self.step,
            swapped_actions=self.swapped_actions,
            best=self.validation.best_standing and [*self.validation.best_standing],
            constraints=self.constraints.state_dict() if self.constraints else None,
            reached_target=self.validation.reached_target,
            reward_range=[min(rewards), max(rewards)],
            metrics=self.metrics.state_dict(),
            observations=asdict(self.observation_check.seen),
            inexact=self.checkpoints.why_inexact(within_step=within_step),
            resume=resume,
        )

    def summary(self) -> dict[str, Any]:
        """Give all of the run's summary but its test scores."""
        strategy = self._resume_point.strategy_name if self._resume_point else self.plan.strategy_name
        return training_summary(
            self.plan, self.agent, self, self.metrics, strategy, self.status, self.validation.best_standing
        )

    # Testing.

    def _test(self) -> None:
        """Score and diagnose the agent on the test episodes, unless the run is to stop."""
        self._result = self.summary() | {"init": self.agent.task.started_from}
        with suppress(Abandoned), self.idle_agent():
            if self.watchdog.stop_asked_at is None:
                collector, seconds = EpisodeCollector(), self._result["seconds"]
                # The scores come first, so that Ctrl-C during the diagnosis keeps them.
                evaluation = self._add_scores(collector)
                agent = self._returned_agent
                self._result["findings"] = diagnose(self, agent, evaluation, collector, seconds)
        self._result["notes"] = self._notes()
        if self.writer and (self.status is not Status.FAILED or self.checkpoints.state):
            self.writer.update(summary=self._result)

    def _add_scores(self, collector: EpisodeCollector) -> Evaluation:
        """Play the test episodes, and add their scores to the summary.

        The best policy is tested too, since selection has biased its validation return.
        """
        problems, state, best = self.plan.problems, self.checkpoints.state, self.validation.best
        assert state
        earlier_best = best if best and best.trainer.step != self.step else None
        if earlier_best and returns_best(self.plan.config):
            self._returned_agent, earlier_best = self._restored(earlier_best), None
        evaluation = self._score(self._returned_agent, collector.watch)
        scores = evaluation.summary()
        if best and self._result["best"] and evaluation.returns:
            of_best = self._score(self._restored(earlier_best)) if earlier_best else evaluation
            scores["best"] = self._result["best"] | {"return": of_best.mean_return}
        # A reward that training met and no test episode did may be a rare one, which intervals must allow for.
        possible = evaluation.possible_rewards or (
            state.reward_range if problems.test is problems.training else None
        )
        scores["possible_rewards"] = possible and list(possible)
        never_ended = evaluation.capped == len(evaluation.returns) > 0 and not self._result["episodes"]
        scores["endless"] = never_ended and not (problems.test.model and problems.test.model.can_end())
        scores["kept_limits"] = kept_limits(self.validation.best_standing, evaluation)
        scores["test_envs"] = {
            name: self._score(self._returned_agent, problem=problem).summary()
            for name, problem in self.plan.test_problems.items()
        }
        if self.status is Status.TRAINED:
            scores["status"] = (Status.REACHED_TARGET if state.reached_target else Status.FINISHED).value
        self._result |= scores
        return evaluation

    def _restored(self, checkpoint: Checkpoint) -> Agent:
        checkpoint.restore(agent := self.plan.build_agent())
        return agent

    def _score(self, agent: Agent, callback: Any = None, problem: Problem | None = None) -> Evaluation:
        run_config = self.plan.run_config
        return Evaluator(
            agent,
            problem or self.plan.problems.test,
            run_config.seed,
            self.options.stream,
            criteria=run_config.criteria,
            counter=self.validation.counter,
            callback=callback,
        ).score(run_config.eval_episodes)

    # The result.

    def _notes(self) -> list[str]:
        resumes = self.writer.record.resumes if self.writer else []
        return [*run_notes(self.plan, self._returned_agent, self._result, resumes), *self.observers.failures]

    def _as_run(self) -> Run:
        plan, run_config = self.plan, self.plan.run_config
        path, record = (self.writer.folder.path, self.writer.record) if self.writer else (None, None)
        self._result = self._result or self.summary()
        summary = self._result | {"notes": self._notes()}
        write = partial(
            save_trained,
            run_config,
            record,
            self.agent,
            self.checkpoints.state,
            self.validation.best,
            summary,
        )
        origin = Origin(run_config.model_copy, plan.problems.training.model_fingerprint, record, write)
        return Run(self._returned_agent, decode(plan.config), summary, self.metrics.rows(), path, origin)

    def _report_failure(self, error: BaseException) -> None:
        """Attach the run to the error that ended it, and tell the observers."""
        by_hand = isinstance(error, KeyboardInterrupt)
        if (state := self.checkpoints.state) and not (by_hand and self.status is Status.TRAINING):
            self._attach_run(error, state.step)
        status = Status.DIVERGED if self.status is Status.DIVERGED else Status.FAILED
        with suppress(Exception):  # the error that ended the run is the one to raise
            self.observers.end(self.summary() | {"status": (Status.INTERRUPTED if by_hand else status).value})

    def _attach_run(self, error: BaseException, step: int) -> None:
        """Give `error` the attribute `run`, and a note on how to go on from `step`."""
        run = error.run = self._as_run()  # type: ignore[attr-defined]
        if not self.writer or self.writer.has_failed:
            run.path = None
            error.add_note(
                f"What was learned by step {step:,} is this error's run: error.run.save(DIR) keeps it."
            )
            return
        path, imports = self.writer.folder.path, self.writer.record.imports
        error.add_note(
            f"What was learned by step {step:,} is saved. To go on: {command('resume', path, imports)}"
        )
        if self.status is Status.TRAINED:
            error.add_note(
                "Only its score is missing, and a resume plays the same episodes. "
                f"For others: {command('eval', path, imports)} --seed {self.plan.run_config.seed + 1}"
            )
