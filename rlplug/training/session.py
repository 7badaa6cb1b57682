"""One agent's training: what it may ask for, and what happens whenever it is consistent."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlplug.contracts.agent import Agent, StepAgent
from rlplug.contracts.seeding import global_states, own_global_generators, set_global_states, stream_seed
from rlplug.envs.copies import Copies, TrainingCopy
from rlplug.envs.tally import Tally
from rlplug.errors import RlplugError
from rlplug.plans.run_plan import RunPlan
from rlplug.runs.checkpoint import Checkpoint, ResumeState, SessionState
from rlplug.scoring.episodes import REPORTING
from rlplug.training.curve import Curve
from rlplug.training.divergence import Diverged, DivergenceGuard
from rlplug.training.observers import Observers
from rlplug.training.saving import Saver
from rlplug.training.selection import NEVER, Selector
from rlplug.training.watchdog import GRACE_SECONDS, Abandoned, Watchdog

Progress = Callable[[int, int, float | None], None]
"""Told the steps done, the steps in all, and the recent mean return, a few times a second."""

_MID_EPISODE = "it was saved within an episode"
_CHECK_PERIOD = 2_000  # steps between checks for divergence
_SECONDS_BETWEEN_SYNCS = 0.1
# How many steps `stop_at` waits for an episode to end where there is no time limit, and where none ever has.
_PATIENCE, _ENDLESS_PATIENCE = 100_000, 1_000


@dataclass(frozen=True, kw_only=True)
class Circumstances:
    """What holds for one call that trains a run, and is no part of its config."""

    stop_at: int | None = None
    progress: Progress | None = None
    trains_given_env: bool = False
    """Whether an environment that came built is trained on itself, as opposed to a copy."""
    stream: str = REPORTING
    """The episodes of the final score."""
    stall_seconds: float | None = None
    owns_process: bool = False


@dataclass(frozen=True)
class Start:
    """Where a resumed run goes on from."""

    last: Checkpoint
    best: Checkpoint | None
    strategy_name: str | None
    """A default strategy's name says more than the config does."""


class Session(Tally):
    """Implements the `Training` contract."""

    def __init__(
        self, plan: RunPlan, agent: Agent, saver: Saver | None, start: Start | None, given: Circumstances
    ) -> None:
        super().__init__()
        problem = plan.problems.training
        self.model, self.time_limit = problem.model, problem.time_limit
        self._plan, self._agent, self._saver, self._progress = plan, agent, saver, given.progress
        self.status = "training"
        self.curve = Curve.of(start.last, plan.steps) if start else Curve(plan.steps)
        self.best = start.best if start else None
        """The policy that did best on the episodes that choose."""
        self.state = start.last.session if start else None
        """As of the last checkpoint. When training is over, that is the end."""
        self._strategy_name = start.strategy_name if start else plan.strategy_name
        self._guard = DivergenceGuard(agent, problem.model)
        self._best_score: tuple[float, int] | None = None
        self._reached_target, self._reward_range = False, [0.0, 0.0]
        self._resume = self.state.resume if self.state else None
        if self.state:
            self.step, self.swapped_actions = self.state.step, self.state.swapped_actions
            self._best_score = self.best.session.best if self.best else None
            self._reached_target = self.state.reached_target and plan.setup.target_return is not None
            self._reward_range = self.state.reward_range
            self._guard.first_value = self._resume.first_value if self._resume else None
        self._first_step = self._told_until = self._synced_step = self.step
        self._copies = Copies(problem, agent.task, self, itself=given.trains_given_env)
        self.evaluated = Tally()
        """Counts the steps of the latest evaluation."""
        self._selector = Selector(plan, agent, self.evaluated, self.curve.last_evaluated)
        self.observers = Observers({found.name: found.cls(options) for found, options in plan.observers})
        self.watchdog = Watchdog(self, given.stall_seconds, given.owns_process)
        self._saving = threading.RLock()
        self._stop_at = given.stop_at or NEVER
        self._pause_wanted_at: int | None = None
        self._in_model_episode, self._model_return = False, 0.0
        self._next_check, self._next_report = 0, 0.0
        self._synced_at, self._steps_a_second = time.monotonic(), 0.0

    def train(self) -> None:
        """Train, and save what was learned however that ends."""
        with own_global_generators(stream_seed(self._agent.task.seed, "globals")), closing(self._copies):
            try:
                self._learn()
            except Abandoned as abandoned:
                self.status = "failed" if self.watchdog.stalled else "interrupted"
                self._save_last(whole=False, learned=abandoned.agent_is_whole)
            except (Exception, SystemExit) as error:
                self.may_save, self.status = False, "diverged" if isinstance(error, Diverged) else "failed"
                self._save_after_failure(error)
                raise
            else:
                self.status = "trained" if self.status == "training" else self.status
                self._save_last()

    def _learn(self) -> None:
        if self._resume:
            set_global_states(self._resume.globals)
        if self.step < self._plan.steps and not self._reached_target:
            with self.curve.leaving_out_compilation():
                self._agent.learn(self)
        self._next_check = 0
        self._attend()
        is_over = self.status == "training" and self._plan.setup.eval_env and self._plan.setup.eval_every
        if is_over and self.curve.last_evaluated != self.step:
            self._evaluate()  # the last policy may be the best
        self._tell_metrics(self.step)

    def _save_after_failure(self, error: BaseException) -> None:
        try:
            self._guard.check(self._copies.envs, self.step)
        except Exception:  # its values have run away, so the checkpoint before is the one to keep
            self.status = "diverged"
        try:
            self._save_last(whole=False, learned=self.status == "failed" and self._agent.learns)
        except Exception as second:  # the first error is the one to raise
            error.add_note(f"Saving after that failed too: {second}")

    def _save_last(self, *, whole: bool = True, learned: bool = True) -> None:
        """A run that has taken no step since its checkpoint only gets its new status."""
        with self._saving:
            is_new = self.step > self._first_step or (self.state is None and self.status == "trained")
            if learned and is_new:
                self._save(whole=whole)
            elif self._saver:
                self._saver.write_summary(
                    self.summary() if learned else self._saver.record.summary | {"status": self.status}
                )

    def _save(self, *, whole: bool) -> None:
        with self._saving:
            began = time.monotonic()
            self.state = self._state(self._resume_state(whole), whole)
            if self._saver:
                self._saver.write_last(Checkpoint.of(self._agent, self.state, self.summary()), began)

    def heartbeat(self) -> object:
        return self.step, self.evaluated.step

    def wait_for_save(self) -> None:
        with self._saving:
            pass

    @contextmanager
    def _holding_training(self) -> Iterator[bool]:
        """For another thread. Gives whether the agent is waiting for an environment, and then keeps it so."""
        with self._saving:
            self.saving = True
            try:
                yield self.may_save and self.status == "training" and self.step > self._first_step
            finally:
                self.saving = False

    def save_if_overdue(self) -> None:
        if self._saver and time.monotonic() > self._saver.overdue_at:
            # The environment is at work meanwhile, and a lasting fault shows at the next sync.
            with self._holding_training() as held, suppress(Exception):
                if held and self.step != (self.state and self.state.step):
                    self._guard.check(self._copies.envs, self.step)
                    self._save(whole=False)

    def save_for_good(self) -> bool:
        with self._holding_training() as held:
            if held:
                self.status = "failed" if self.watchdog.stalled else "interrupted"
                self._save(whole=False)
            return self.may_save

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """The agent stays as it is meanwhile, so it may be saved, and the evaluation cut short."""
        self.may_save = True
        try:
            yield
        finally:
            self.may_save = False
            self.wait_for_save()

    def copies(self, n: int = 1, *, subprocesses: bool | None = None) -> Copies:
        copies, first = self._copies, len(self._copies.envs)
        if n <= first:
            return copies
        copies.open(n, subprocesses)
        if (resume := self._resume) and self.state:
            if not copies.restore(resume.copies, first, replay=not self.state.inexact) and self._saver:
                self._saver.note_inexact("the environment did not repeat the episode that it was in")
            for env in copies.envs:
                env.largest_reward = resume.largest_reward
            if resume.generator and not first and not any(resume.copies):
                copies.envs[0].reset()  # seeds an environment that keeps a generator of its own
                copies.envs[0].np_random.bit_generator.state = resume.generator
                copies.envs[0].episode_ended = True
            set_global_states(resume.globals)
        return copies

    def envs(self, n: int = 1, *, subprocesses: bool = False) -> Sequence[TrainingCopy]:
        return self.copies(n, subprocesses=subprocesses).envs[:n]

    def sync(self) -> bool:
        self._attend()
        if self.step >= self._plan.steps or self._reached_target or self.status != "training":
            return False
        now, signalled_at = time.monotonic(), self.watchdog.stop_asked_at
        if self.step > self._synced_step:
            self._steps_a_second = (self.step - self._synced_step) / max(now - self._synced_at, 1e-9)
            self._synced_step, self._synced_at = self.step, now
        if signalled_at is not None or self.step >= self._stop_at:
            if self._may_pause(signalled_at is not None and now > signalled_at + GRACE_SECONDS / 2):
                self.status = "stopped" if signalled_at is None else "interrupted"
                return False
        elif self._saver and now >= self._saver.due_at and self._may_pause(now >= self._saver.overdue_at):
            self._guard.check(self._copies.envs, self.step)
            self._save(whole=True)
            self._pause_wanted_at = None
            self._copies.keep_journals(False)
        return True

    def _may_pause(self, hurried: bool) -> bool:
        """A pause waits for every copy to end an episode, since only from there can it be resumed exactly."""
        if self._pause_wanted_at is None:
            self._pause_wanted_at = self.step
            self._copies.keep_journals(True)
        patience = self.time_limit or (_PATIENCE if self.curve.has_episodes else _ENDLESS_PATIENCE)
        has_waited = self.step - max(self._pause_wanted_at, self._stop_at) >= patience * len(
            self._copies.envs
        )
        return hurried or has_waited or self._why_inexact() != _MID_EPISODE

    def _why_inexact(self, whole: bool = True) -> str | None:
        if self.step and not isinstance(self._agent, StepAgent):
            return "the agent runs its own loop"
        return (
            None if whole and not self._in_model_episode and self._copies.can_be_restored() else _MID_EPISODE
        )

    def stride(self, most: int) -> int:
        if self._pause_wanted_at is not None or self.step == 0:  # the guard wants to see the first values
            return 1
        until = min(self._plan.steps, self._selector.due_at, self._stop_at)
        if self._seems_endless:
            until = min(until, self.curve.next_edge(self.step))
        prompt = max(1, int(self._steps_a_second * _SECONDS_BETWEEN_SYNCS))
        return max(1, min(most, prompt, until - self.step))

    @property
    def _seems_endless(self) -> bool:
        return not (self.time_limit or self.curve.has_episodes)

    def _attend(self) -> None:
        if self._seems_endless:
            self.curve.add_unfinished(
                self.step, self._model_return + sum(e.episode_return for e in self._copies.envs)
            )
        if self.step >= self._next_check:
            self._next_check = self.step + (_CHECK_PERIOD if self.step else 1)
            self._guard.check(self._copies.envs, self.step)
        if self.step >= self._selector.due_at:
            self._evaluate()
        if self.observers:
            self._tell_metrics(self.curve.settled(self.step))
        if self._progress and (now := time.monotonic()) >= self._next_report:
            self._next_report = now + 0.1
            self._progress(self.step, self._plan.steps, self.curve.recent_return())

    def _evaluate(self) -> None:
        self._guard.check(self._copies.envs, self.step)
        self._take_statistics()
        began = self.curve.seconds
        with self.evaluating():
            mean_return, self._reached_target = self._selector.evaluate(self.step)
        self.curve.add_evaluation(self.step, mean_return, began)
        if self._reached_target or self._best_score is None or mean_return >= self._best_score[0]:
            self._best_score = mean_return, self.step
            self.best = None
            with suppress(RlplugError):  # an agent without state_dict, which a run that is not saved allows
                self.best = Checkpoint.of(self._agent, self._state(None), self.summary()).policy_only()
            if self._saver and self.best:
                self._saver.write_best(self.best)
        self.curve.leave_out(self.curve.seconds - began)

    def _tell_metrics(self, until: int) -> None:
        if until > self._told_until and self.observers:
            for row in self.curve.rows(self._told_until, until):
                self.observers.tell("metrics", row)
            self._told_until = until

    def record(
        self, steps: int, ends: np.ndarray, returns: np.ndarray, lengths: np.ndarray, unfinished: float = 0.0
    ) -> None:
        self.curve.add_many(self.step + ends, returns, lengths)
        self._in_model_episode, self._model_return = not (len(ends) and ends[-1] == steps), float(unfinished)
        self.step += steps

    def end_episode(self, episode_return: float, length: int) -> None:
        self.curve.add(self.step, 1, episode_return, length)

    def _take_statistics(self) -> None:
        """An agent that came trained keeps the statistics that it came with."""
        if self._copies.envs and not isinstance(self._plan.agent.agent.source, Agent):
            self._agent.task.wrapper_statistics = self._copies.envs[0].copy.statistics()

    def _state(self, resume: ResumeState | None, whole: bool = True) -> SessionState:
        self._take_statistics()
        rewards = [*self._reward_range, *(reward for env in self._copies.envs for reward in env.own_rewards)]
        return SessionState(
            step=self.step,
            swapped_actions=self.swapped_actions,
            best=self._best_score,
            reached_target=self._reached_target,
            reward_range=[min(rewards), max(rewards)],
            curve=self.curve.state_dict(),
            inexact=self._why_inexact(whole),
            resume=resume,
        )

    def _resume_state(self, whole: bool) -> ResumeState:
        envs = self._copies.envs
        generator = envs[0].np_random if envs and self.model else None
        return ResumeState(
            generator=generator.bit_generator.state if generator else None,  # type: ignore[arg-type]
            copies=self._copies.saved(whole=whole, failed=self.status == "failed"),
            globals=global_states(),
            first_value=self._guard.first_value,
            largest_reward=max((env.largest_reward for env in envs), default=0.0),
        )

    def summary(self) -> dict[str, Any]:
        """All of the run's summary but its scores."""
        plan, agent, problem = self._plan, self._agent, self._plan.problems.training
        episodes, training_return = self.curve.totals()
        heeds_masks = agent.uses_masks and not self.swapped_actions
        return {
            "env": problem.name,
            "agent": plan.agent.agent.name,
            "exploration": self._strategy_name,
            "seed": plan.setup.seed,
            "gamma": plan.setup.gamma,
            "threshold": problem.builder.reward_threshold,
            "status": self.status,
            "learns": agent.learns,
            "steps": self.step,
            "episodes": episodes,
            "seconds": self.curve.seconds,
            "training_return": training_return,
            "best": self._best_score and {"return": None, "step": self._best_score[1]},
            "masks": ("used" if heeds_masks else "swapped") if problem.masked else None,
            "swapped_actions": self.swapped_actions,
            **agent.summary(),
        }
