"""One agent's training: what it may ask for, and what happens whenever it is consistent."""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict
from typing import Any

import numpy as np

from rlplug.contracts.agent import Agent
from rlplug.contracts.task import no_log
from rlplug.diagnostics.observations import ObservationWatch, Sightings
from rlplug.envs.counter import StepCounter
from rlplug.envs.parallel import Copies, TrainingEnv
from rlplug.errors import RlplugError
from rlplug.plans.run_plan import RunPlan
from rlplug.runs.checkpoint import Checkpoint, ResumeState, SessionState
from rlplug.seeding import global_states, own_global_generators, set_global_states, stream_seed
from rlplug.training.action_curves import ActionCurves
from rlplug.training.checkpoint_schedule import CheckpointSchedule
from rlplug.training.curve import Curve
from rlplug.training.divergence import Diverged, DivergenceGuard
from rlplug.training.info_curves import InfoCurves
from rlplug.training.observers import Observers
from rlplug.training.options import RunOptions, Start
from rlplug.training.saving import Saver
from rlplug.training.summary import training_summary
from rlplug.training.validation import NEVER, Validator
from rlplug.training.watchdog import GRACE_SECONDS, Abandoned, Watchdog

_SECONDS_BETWEEN_SYNCS = 0.1
_ACTIONS_HELD = 2_048


class Session(StepCounter):
    """Implements the `Training` contract, and what the watchdog needs."""

    def __init__(
        self, plan: RunPlan, agent: Agent, saver: Saver | None, start: Start | None, given: RunOptions
    ) -> None:
        super().__init__()
        problem = plan.problems.training
        self.model, self.time_limit = None if agent.task.memory else problem.model, problem.time_limit
        self._plan, self._agent, self._saver = plan, agent, saver
        self._strategy_name = start.strategy_name if start else plan.strategy_name
        self._stop_at = given.stop_at or NEVER
        self.status = "training"
        self.state = start.last.session if start else None
        """As of the last checkpoint. When training is over, that is the end."""
        self._resume = self.state.resume if self.state else None
        if self.state:
            self.step, self.swapped_actions = self.state.step, self.state.swapped_actions
        self.curve = Curve.of(start.last, plan.steps) if start else Curve(plan.steps)
        self.validator = Validator(plan, agent, start, self.curve.last_evaluated)
        names = problem.model.action_names if problem.model else None
        self._actions = ActionCurves(agent.task.actions, names, self.curve.actions)
        self.note_action = self._actions.played.append
        self._info = InfoCurves(plan.setup.info, self.curve.logger, self.step) if plan.setup.info else None
        seen = self.state.curve.get("observations") if self.state else None
        self.observations = ObservationWatch(problem, Sightings(**seen) if seen else None)
        self.watches_observations = self.observations.is_undecided
        self.observers = Observers(
            plan,
            agent,
            self.curve,
            self.step,
            given.progress,
            lambda: self.watchdog.stop_asked_at is not None,
        )
        self.watchdog = Watchdog(self, given.stall_seconds, given.owns_process)
        self._guard = DivergenceGuard(
            agent, problem.model, self._resume.first_value if self._resume else None
        )
        self._copies = Copies(problem, agent.task, self, itself=given.trains_given_env)
        self._schedule = CheckpointSchedule(agent, self._copies, self.time_limit)
        self._saving = threading.RLock()
        self._first_step = self._synced_step = self.step
        self._synced_at, self._steps_a_second = time.monotonic(), 0.0
        self._model_return = 0.0

    def train(self) -> None:
        """Train, and save what was learned however that ends."""
        seed = stream_seed(self._agent.task.seed, "globals")
        with own_global_generators(seed), closing(self._copies), closing(self.validator):
            try:
                self._learn()
            except Abandoned as abandoned:
                self.status = "failed" if self.watchdog.stalled else "interrupted"
                self._save_last(within_step=True, is_sound=abandoned.agent_is_whole)
            except BaseException as error:
                by_hand = isinstance(error, KeyboardInterrupt)
                if by_hand and self.watchdog.stop_asked_at is not None:  # a second Ctrl-C stops at once
                    raise
                is_sound = not isinstance(error, Diverged) and self._guard.passes(
                    self._copies.envs, self.step
                )
                self.status = "diverged" if not is_sound else "interrupted" if by_hand else "failed"
                try:
                    self._save_last(within_step=True, is_sound=is_sound and self._agent.learns)
                except Exception as second:  # the first error is the one to raise
                    error.add_note(f"Saving after that failed too: {second}")
                raise
            else:
                self.status = "trained" if self.status == "training" else self.status
                self._save_last(within_step=False, is_sound=True)
            finally:
                self.observers.tell_rows(self.step)

    def _learn(self) -> None:
        if self._saver:
            with self.evaluating():  # a step may hang here too
                self._saver.note_fingerprints(self._plan.problems.fingerprints)
        if self._resume:
            set_global_states(self._resume.globals)
        if self._has_work_left:
            with self.curve.leaving_out_compilation(), self._logging():
                self._agent.learn(self)
        self._guard.check(self._copies.envs, self.step)
        self._attend()
        setup = self._plan.setup
        if (
            self.status == "training"
            and setup.eval_env
            and setup.eval_every
            and self.curve.last_evaluated != self.step
        ):
            self._evaluate()  # the last policy may be the best

    @contextmanager
    def _logging(self) -> Iterator[None]:
        def log(values: Mapping[str, float]) -> None:
            # So not by a policy that is being evaluated, or that an observer asks.
            if not (self.may_save or self.observers.are_at_work):
                self.curve.logger.add(self.step, values)

        self._agent.task.log = log
        try:
            yield
        finally:
            self._agent.task.log = no_log
            with self._saving:
                self._actions.flush(self.step)

    @property
    def _has_work_left(self) -> bool:
        return (
            self.step < self._plan.steps and not self.validator.reached_target and self.status == "training"
        )

    # What the agent calls.

    def copies(self, n: int = 1, *, subprocesses: bool | None = None) -> Copies:
        copies, known = self._copies, len(self._copies.envs)
        if n < self._agent.n_envs:  # how the first copy is built depends on whether there will be others
            n, subprocesses = self._agent.n_envs, self._agent.subprocesses
        if n > known:
            copies.open(n, subprocesses)
        if n > known and self._resume and self.state:
            if not copies.restore(self._resume, known, replay=not self.state.inexact) and self._saver:
                self._saver.note_inexact(inexact="the environment did not repeat the episode that it was in")
            if copies.unkept and self._saver:
                self._saver.note_inexact(unkept=sorted(copies.unkept))
            set_global_states(self._resume.globals)
        return copies

    def envs(self, n: int = 1, *, subprocesses: bool = False) -> Sequence[TrainingEnv]:
        return self.copies(n, subprocesses=subprocesses).envs[:n]

    def sync(self) -> bool:
        self._attend()
        if not self._has_work_left:
            return False
        now, signalled_at, saver = time.monotonic(), self.watchdog.stop_asked_at, self._saver
        if self.step > self._synced_step:
            self._steps_a_second = (self.step - self._synced_step) / max(now - self._synced_at, 1e-9)
            self._synced_step, self._synced_at = self.step, now
        if signalled_at is not None:
            if self._schedule.may_pause() or now > signalled_at + GRACE_SECONDS / 2:
                self.status = "interrupted"
        elif self.step >= self._stop_at:
            patience = self._schedule.patience(episodes_end=self.curve.has_episodes)
            if self._schedule.may_pause() or self.step >= self._stop_at + patience:
                self.status = "stopped"
        elif saver and now >= saver.due_at and (self._schedule.may_pause() or now >= saver.overdue_at):
            self._guard.check(self._copies.envs, self.step)
            self._save(within_step=False)
            self._schedule.done()
        return self.status == "training"

    def stride(self, most: int) -> int:
        if self._schedule.is_wanted or self.step == 0:  # the guard wants to see the first values
            return 1
        until = min(self._plan.steps, self.validator.due_at, self._stop_at)
        if self._seems_endless:
            until = min(until, self.curve.next_edge(self.step))
        return max(1, min(most, int(self._steps_a_second * _SECONDS_BETWEEN_SYNCS), until - self.step))

    def record(
        self,
        steps: int,
        ends: np.ndarray,
        returns: np.ndarray,
        lengths: np.ndarray,
        unfinished: float = 0.0,
        actions: np.ndarray | None = None,
    ) -> None:
        self._actions.flush(self.step)
        if actions is not None:
            self._actions.add_indices(self.step, actions)
        self.curve.add_many(self.step + ends, returns, lengths)
        self._schedule.in_model_episode = not (len(ends) and ends[-1] == steps)
        self._model_return = float(unfinished)
        self.step += steps

    def end_episode(self, episode_return: float, length: int, info: Any = None) -> None:
        if self._info and not self.curve.has_episodes:
            self._info.forget_unfinished()
        episodes = self.curve.add(self.step, episode_return, length)
        if self._info and info is not None:
            self._info.add(self.step, info, episodes - 1)

    def see(self, first: Any, obs: Any, ended: bool) -> None:
        self.observations.see(first, obs, ended)
        self.watches_observations = self.observations.is_undecided

    # What happens at a sync.

    @property
    def _seems_endless(self) -> bool:
        return not (self.time_limit or self.curve.has_episodes)

    def _attend(self) -> None:
        envs = self._copies.envs
        if self._seems_endless:
            self.curve.add_unfinished(self.step, self._model_return + sum(env.episode_return for env in envs))
            if self._info and envs:
                self._info.add_unfinished(self.step, getattr(envs[0], "latest_info", {}))
        if self.observers.wait_for_rows or len(self._actions.played) > _ACTIONS_HELD:
            self._actions.flush(self.step)
        self._guard.check_if_due(envs, self.step)
        if self.step >= self.validator.due_at:
            self._evaluate()
        self.observers.tell_progress(self.step)

    def _evaluate(self) -> None:
        self._guard.check(self._copies.envs, self.step)
        self._take_statistics()
        began, validator = self.curve.seconds, self.validator
        with self.evaluating():
            mean_return = validator.evaluate(self.step, self.curve.history())
        self.curve.add_evaluation(self.step, mean_return, began)
        if validator.is_best(mean_return, self.step):
            with suppress(RlplugError):  # an agent without state_dict, which a run that is not saved allows
                validator.best = Checkpoint.of(self._agent, self._state(None), self.summary()).policy_only()
            if self._saver and validator.best:
                self._saver.write_best(validator.best)
        self.curve.leave_out(self.curve.seconds - began)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """The agent stays as it is meanwhile, so it may be saved, and the evaluation cut short."""
        self.may_save = True
        try:
            yield
        finally:
            self.may_save = False
            self.wait_for_save()

    # Checkpoints.

    def summary(self) -> dict[str, Any]:
        """All of the run's summary but its scores."""
        best = self.validator.summary()
        return training_summary(
            self._plan, self._agent, self, self.curve, self._strategy_name, self.status, best
        )

    def _save_last(self, *, within_step: bool, is_sound: bool) -> None:
        """A run that has nothing new to keep only gets its new status."""
        with self._saving:
            if is_sound and (
                self.step > self._first_step or (self.state is None and self.status == "trained")
            ):
                self._save(within_step=within_step)
            elif self._saver:
                self._saver.write_summary(self._saver.record.summary | {"status": self.status})

    def _save(self, *, within_step: bool) -> None:
        with self._saving:
            began, copies = time.monotonic(), self._copies
            resume = ResumeState(
                generator=copies.model_generator_state(),
                copies=copies.saved(within_step=within_step, failed=self.status == "failed"),
                globals=global_states(),
                first_value=self._guard.first_value,
                largest_reward=max((env.largest_reward for env in copies.envs), default=0.0),
            )
            self.state = self._state(resume, within_step)
            if self._saver:
                self._saver.write_last(Checkpoint.of(self._agent, self.state, self.summary()), began)

    def _state(self, resume: ResumeState | None, within_step: bool = False) -> SessionState:
        self._take_statistics()
        self._actions.flush(self.step)
        rewards = [reward for env in self._copies.envs for reward in env.own_rewards]
        rewards += self.state.reward_range if self.state else [0.0]
        return SessionState(
            step=self.step,
            swapped_actions=self.swapped_actions,
            best=self.validator.best_score,
            reached_target=self.validator.reached_target,
            reward_range=[min(rewards), max(rewards)],
            curve=self.curve.state_dict() | {"observations": asdict(self.observations.seen)},
            inexact=self._schedule.why_inexact(within_step=within_step),
            resume=resume,
        )

    def _take_statistics(self) -> None:
        """An agent that came trained keeps the statistics that it came with."""
        if self._copies.envs and not isinstance(self._plan.agent.agent.source, Agent):
            self._agent.task.wrapper_statistics = self._copies.envs[0].copy.statistics()

    # What the watchdog's thread calls.

    def heartbeat(self) -> object:
        return self.step, self.validator.counter.step, self.status

    def save_while_waiting(self, status: str) -> bool:
        """Save, if the agent is waiting for an environment. It is held there until that is done."""
        with self._saving:
            self.saving = True
            try:
                has_news = status != "training" or self.step > (self.state.step if self.state else 0)
                if self.may_save and has_news and self.status == "training":
                    self._guard.check(self._copies.envs, self.step)
                    self.status = status
                    self._save(within_step=True)
                return self.may_save or self.status != "training"
            finally:
                self.saving = False

    def is_overdue(self) -> bool:
        return self._saver is not None and time.monotonic() > self._saver.overdue_at

    def wait_for_save(self) -> None:
        with self._saving:
            pass
