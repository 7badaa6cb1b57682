"""Evaluates during training on validation episodes, from which no test score comes."""

import math
import statistics
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from rlplug.config.run import returns_best
from rlplug.envs.counter import StepCounter
from rlplug.errors import RlplugError
from rlplug.evaluation.episodes import VALIDATION
from rlplug.evaluation.evaluator import Evaluator
from rlplug.evaluation.result import Sample, lower_bound
from rlplug.runs.checkpoint import Checkpoint, Standing
from rlplug.runs.folder import BEST
from rlplug.runs.record import Status
from rlplug.training.callbacks import Callback
from rlplug.training.options import ResumePoint

if TYPE_CHECKING:
    from rlplug.training.trainer import Trainer

# A target is tried at every evaluation, so the risk of one try is small: that of three standard errors.
_STANDARD_ERRORS = 3.0
# A confirmation starts with the first of these multiples of an evaluation's episodes, and may give up at the second.
_FIRST_MULTIPLE, _LAST_MULTIPLE = 5, 40
# A policy that has played so much without one of training's poor returns is taken to avoid them. No sample can
# prove that, but otherwise a deterministic problem could never reach a target that equals its optimum.
_ENOUGH_EPISODES, _ENOUGH_STEPS = 5_000, 500_000


class ValidationCallback(Callback):
    """Validates every `eval_every` steps, keeps the best policy, and ends a run that reaches its target."""

    def __init__(self, trainer: Trainer, resume_point: ResumePoint | None) -> None:
        super().__init__(trainer)
        self._plan = trainer.plan
        self.counter = StepCounter()
        """This counts the steps of the latest evaluation or test, so that the watchdog sees them as progress."""
        self.best = resume_point.best if resume_point else None
        """The policy that did best, if the agent has a `state_dict`."""
        self.best_standing = Standing(*stored) if self.best and (stored := self.best.trainer.best) else None
        """Its score is biased upwards by the selection."""
        self.reached_target = bool(
            resume_point
            and resume_point.last.trainer.reached_target
            and self._plan.run_config.target_return is not None
        )
        self._env: Any = None
        """The environment for every validation, where a seeded reset is known to leave it as new."""
        self._episodes = self._plan.run_config.eval_episodes or 1
        self.due_at = self._next_due()

    def on_sync(self) -> None:
        if self.trainer.step >= self.due_at:
            self._validate()

    def on_training_end(self) -> None:
        self.on_sync()
        trainer, run_config = self.trainer, self._plan.run_config
        is_new = trainer.status is Status.TRAINING and trainer.metrics.last_validated != trainer.step
        if is_new and returns_best(self._plan.config) and run_config.eval_every:
            self._validate()  # the last policy may be the best

    def _next_due(self) -> int:
        period = self._plan.run_config.eval_every
        return (self.trainer.metrics.last_validated // period + 1) * period if period else sys.maxsize

    def _validate(self) -> None:
        trainer, metrics, target = self.trainer, self.trainer.metrics, self._plan.run_config.target_return
        began, best = metrics.clock.seconds, self.best_standing
        with self.paused():
            evaluation = self.evaluator(VALIDATION).play(self._episodes)
            meets_target = target is not None and evaluation.mean_return >= target and self._confirms(target)
            if trainer.constraints and meets_target:
                standing = trainer.constraints.standing(evaluation, None)
                meets_target = bool(standing and standing.keeps_limits)
            # A policy that was confirmed at the target beats any other.
            if not trainer.constraints:
                standing = Standing(mean_score(Sample("", evaluation.scores)), trainer.step)
                standing = standing if meets_target or not best or standing.score >= best.score else None
            elif not meets_target:
                standing = trainer.constraints.standing(evaluation, best)
        self.reached_target = meets_target
        metrics.add_validation(trainer.step, evaluation.mean_return, began)
        self.due_at = self._next_due()
        self.keep(standing)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Pause training and its clock, so that the present policy can be evaluated."""
        trainer = self.trainer
        trainer.divergence.check()
        trainer.update_wrapper_statistics()
        with trainer.metrics.clock.stopped(), trainer.idle_agent():
            yield

    def keep(self, standing: Standing | None) -> None:
        """Keep the present policy as the best, if it has a standing."""
        if standing is None:
            return
        trainer, self.best_standing = self.trainer, standing
        with trainer.metrics.clock.stopped():
            with suppress(RlplugError):  # an agent without state_dict, which a run that is not saved allows
                self.best = Checkpoint.of(trainer.agent, trainer.state(), trainer.summary()).policy_only()
            if trainer.writer and self.best:
                trainer.writer.folder.write_policy(BEST, self.best)

    def _confirms(self, target: float) -> bool:
        """Play new episodes, doubling their number, until a lower bound of their mean decides the matter."""
        scenarios = len(self._plan.problems.validation.builder.scenarios) or 1
        episodes = max(self._episodes, scenarios)
        possible = self.evaluator(VALIDATION).possible_rewards()
        training = self.trainer.metrics.returns()
        lowest_in_training = training.lowest if training else math.inf
        returns: list[float] = []
        steps, lowest_reward = 0, 0.0
        while True:
            evaluator = self.evaluator(f"confirming {len(returns)} at {self.trainer.step}")
            evaluation = evaluator.play(len(returns) or _FIRST_MULTIPLE * episodes)
            returns += evaluation.returns
            steps += sum(evaluation.lengths)
            lowest_reward = min(lowest_reward, evaluation.reward_range[0])
            if statistics.mean(returns) < target:
                return False
            unmet_loss = max(0.0, lowest_reward - possible[0]) if possible else 0.0
            bound = partial(lower_bound, returns, scenarios, _STANDARD_ERRORS, unmet_loss)
            if bound() >= target:
                is_enough = len(returns) >= _ENOUGH_EPISODES or steps >= _ENOUGH_STEPS
                if is_enough or bound(lowest_in_training) >= target:
                    return True
            elif len(returns) >= _LAST_MULTIPLE * episodes:
                return False

    def evaluator(self, stream: str) -> Evaluator:
        """Give an evaluator of the present policy, on this stream of the validation problem's episodes."""
        problem, seed = self._plan.problems.validation, self._plan.run_config.seed
        if self._env is None and problem.model is None and problem.factory.rollout.resets_cleanly:
            self._env = problem.factory.open_isolated(beside_others=True)
        return Evaluator(
            self.trainer.agent,
            problem,
            seed,
            stream,
            criteria=self.trainer.agent.task.criteria,
            beside_training=True,
            counter=self.counter,
            env=self._env,
        )

    def close(self) -> None:
        if self._env is not None:
            env, self._env = self._env, None  # so that its memory is free for the test's environment
            env.close()


def mean_score(scores: Sample) -> float:
    """Give the mean of `scores`. A policy whose episodes never report what is ranked comes last."""
    return scores.mean if scores.reported else -sys.float_info.max
