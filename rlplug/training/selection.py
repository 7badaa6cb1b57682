"""Evaluates during training, on episodes that no reported score comes from."""

from typing import Any

from rlplug.contracts.agent import Agent
from rlplug.envs.tally import Tally
from rlplug.plans.run_plan import RunPlan
from rlplug.scoring.episodes import CHOOSING
from rlplug.scoring.scorer import Scorer
from rlplug.training.circumstances import Start

NEVER = 2**62
# A goal is tried at every evaluation, so luck gets many chances. New episodes, in these multiples of an
# evaluation's, must show it reached by this many standard errors.
_CONFIRMATIONS, _STANDARD_ERRORS = (5, 15, 45), 3.0


class Selector:
    """Says when an evaluation is due, which policy is the best, and whether the target is reached."""

    def __init__(self, plan: RunPlan, agent: Agent, start: Start | None, last_evaluated: int) -> None:
        self._plan, self._agent = plan, agent
        self.tally = Tally()
        """Counts the steps of the latest evaluation."""
        self.best = start.best if start else None
        """The policy that did best, if the agent can be copied."""
        self.best_score = self.best.session.best if self.best else None
        """Its mean return, which is flattered by luck, and its step."""
        self.reached_target = bool(
            start and start.last.session.reached_target and plan.setup.target_return is not None
        )
        self._copy: Any = None
        """Serves every evaluation, where a seeded reset is known to leave a copy as new."""
        self._episodes = plan.setup.eval_episodes or 1
        self.due_at = self._after(last_evaluated)

    def _after(self, step: int) -> int:
        period = self._plan.setup.eval_every
        return (step // period + 1) * period if period else NEVER

    def evaluate(self, step: int) -> float:
        mean_return = self._scorer(CHOOSING).play(self._episodes).mean_return
        target = self._plan.setup.target_return
        self.reached_target = target is not None and mean_return >= target and self._confirms(target, step)
        self.due_at = self._after(step)
        return mean_return

    def is_best(self, mean_return: float, step: int) -> bool:
        """If so, it is noted. A policy that was confirmed at the target beats any that was merely lucky."""
        if self.reached_target or self.best_score is None or mean_return >= self.best_score[0]:
            self.best_score = mean_return, step
        return self.best_score[1] == step

    def summary(self) -> dict[str, Any] | None:
        """The best policy's return is known only once it has been played on the reported episodes."""
        return {"return": None, "step": self.best_score[1]} if self.best_score else None

    def _confirms(self, target: float, step: int) -> bool:
        episodes = max(self._episodes, len(self._plan.problems.choosing.builder.scenarios))
        for times in _CONFIRMATIONS:
            found = self._scorer(f"confirming {times} at {step}").play(times * episodes)
            if found.mean_return < target:
                return False
            if found.mean_return - _STANDARD_ERRORS * (found.standard_error or 0.0) >= target:
                return True
        return False

    def _scorer(self, stream: str) -> Scorer:
        problem, seed = self._plan.problems.choosing, self._plan.setup.seed
        if self._copy is None and problem.model is None and problem.supply.walk.forgets:
            self._copy = problem.supply.open_apart(beside_others=True)
        return Scorer(
            self._agent, problem, seed, stream, beside_training=True, tally=self.tally, env=self._copy
        )

    def close(self) -> None:
        if self._copy is not None:
            self._copy.close()
