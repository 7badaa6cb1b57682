"""Evaluates during training on validation episodes, from which no test score comes."""

import math
import statistics
from typing import Any

from rlplug.contracts.agent import Agent
from rlplug.diagnostics.returns import TrainingReturns
from rlplug.envs.counter import StepCounter
from rlplug.evaluation.episodes import VALIDATION
from rlplug.evaluation.evaluator import Evaluator
from rlplug.evaluation.result import standard_error
from rlplug.plans.run_plan import RunPlan
from rlplug.training.options import Start

NEVER = 2**62
# A target is tried at every evaluation, so the risk of one try is small: that of three standard errors.
_STANDARD_ERRORS = 3.0
_RISK = statistics.NormalDist().cdf(-_STANDARD_ERRORS)
# A confirmation starts with the first of these multiples of an evaluation's episodes, and may give up at the second.
_FIRST_MULTIPLE, _LAST_MULTIPLE = 5, 40
# A policy that has played so much without one of training's poor returns is taken to avoid them. No sample can
# prove that, but otherwise a deterministic problem could never reach a target that equals its optimum.
_ENOUGH_EPISODES, _ENOUGH_STEPS = 5_000, 500_000


class Validator:
    """Says when an evaluation is due, which policy is the best, and whether the target is reached."""

    def __init__(self, plan: RunPlan, agent: Agent, start: Start | None, last_evaluated: int) -> None:
        self._plan, self._agent = plan, agent
        self.counter = StepCounter()
        """Counts the steps of the latest evaluation."""
        self.best = start.best if start else None
        """The policy that did best, if the agent can be copied."""
        self.best_score = self.best.session.best if self.best else None
        """Its mean validation return, which is biased upwards by the selection, and its step."""
        self.reached_target = bool(
            start and start.last.session.reached_target and plan.setup.target_return is not None
        )
        self._env: Any = None
        """The environment for every evaluation, where a seeded reset is known to leave it as new."""
        self._episodes = plan.setup.eval_episodes or 1
        self.due_at = self._after(last_evaluated)

    def _after(self, step: int) -> int:
        period = self._plan.setup.eval_every
        return (step // period + 1) * period if period else NEVER

    def evaluate(self, step: int, training: TrainingReturns | None = None) -> float:
        """Give the mean validation return, and see if the target is reached. `training` has training's returns."""
        mean_return = self._scorer(VALIDATION).play(self._episodes).mean_return
        target, lowest = self._plan.setup.target_return, training.lowest if training else math.inf
        self.reached_target = (
            target is not None and mean_return >= target and self._confirms(target, step, lowest)
        )
        self.due_at = self._after(step)
        return mean_return

    def is_best(self, mean_return: float, step: int) -> bool:
        """Note this policy if it is the best. One that was confirmed at the target beats any other."""
        if self.reached_target or self.best_score is None or mean_return >= self.best_score[0]:
            self.best_score = mean_return, step
        return self.best_score[1] == step

    def summary(self) -> dict[str, Any] | None:
        """The best policy's return is known only once it has been played on the test episodes."""
        return {"return": None, "step": self.best_score[1]} if self.best_score else None

    def _confirms(self, target: float, step: int, lowest_in_training: float) -> bool:
        """Play new episodes, doubling their number, until a lower bound of their mean decides the matter."""
        scenarios = len(self._plan.problems.validation.builder.scenarios) or 1
        episodes = max(self._episodes, scenarios)
        possible = self._scorer(VALIDATION).possible_rewards()
        returns: list[float] = []
        steps, lowest_reward = 0, 0.0
        while True:
            scorer = self._scorer(f"confirming {len(returns)} at {step}")
            evaluation = scorer.play(len(returns) or _FIRST_MULTIPLE * episodes)
            returns += evaluation.returns
            steps += sum(evaluation.lengths)
            lowest_reward = min(lowest_reward, evaluation.reward_range[0])
            if statistics.mean(returns) < target:
                return False
            unmet_loss = max(0.0, lowest_reward - possible[0]) if possible else 0.0
            if lower_bound(returns, scenarios, unmet_loss) >= target:
                is_enough = len(returns) >= _ENOUGH_EPISODES or steps >= _ENOUGH_STEPS
                if is_enough or lower_bound(returns, scenarios, unmet_loss, lowest_in_training) >= target:
                    return True
            elif len(returns) >= _LAST_MULTIPLE * episodes:
                return False

    def _scorer(self, stream: str) -> Evaluator:
        problem, seed = self._plan.problems.validation, self._plan.setup.seed
        if self._env is None and problem.model is None and problem.factory.rollout.forgets:
            self._env = problem.factory.open_apart(beside_others=True)
        return Evaluator(
            self._agent, problem, seed, stream, beside_training=True, counter=self.counter, env=self._env
        )

    def close(self) -> None:
        if self._env is not None:
            self._env.close()


def lower_bound(returns: list[float], scenarios: int, unmet_loss: float, lowest: float = math.inf) -> float:
    """Bound the expected return from below, in the form of the empirical Bernstein inequality.

    The standard error covers what is common. The last term covers what is rare: an outcome that n episodes
    have missed may still have a chance of log(1 / risk) / n. The worst outcome is the return `lowest`, or a
    scenario's worst episode with `unmet_loss` on top.
    """
    by_scenario = [returns[first::scenarios] for first in range(scenarios)]
    shortfall = max(statistics.mean(own) - min(min(own) - unmet_loss, lowest) for own in by_scenario)
    common = _STANDARD_ERRORS * (standard_error(returns, scenarios) or 0.0)
    return statistics.mean(returns) - common + math.log(_RISK) * shortfall / len(returns)
