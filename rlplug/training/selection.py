"""Evaluates during training, on episodes that no reported score comes from."""

from rlplug.contracts.agent import Agent
from rlplug.envs.tally import Tally
from rlplug.plans.run_plan import RunPlan
from rlplug.scoring.episodes import CHOOSING
from rlplug.scoring.scorer import Scorer

NEVER = 2**62
# A goal is tried at every evaluation, so luck gets many chances. New episodes, in these multiples of an
# evaluation's, must show it reached by this many standard errors.
_CONFIRMATIONS, _STANDARD_ERRORS = (5, 15, 45), 3.0


class Selector:
    """Says when an evaluation is due, how good the agent is, and whether it has reached its target."""

    def __init__(self, plan: RunPlan, agent: Agent, tally: Tally, last_evaluated: int) -> None:
        self._plan, self._agent, self._tally = plan, agent, tally
        self._episodes = plan.setup.eval_episodes or 1
        self.due_at = self._after(last_evaluated)

    def _after(self, step: int) -> int:
        period = self._plan.setup.eval_every
        return (step // period + 1) * period if period else NEVER

    def evaluate(self, step: int) -> tuple[float, bool]:
        """The mean return, and whether the target is reached."""
        self.due_at = self._after(step)
        mean_return = self._scorer(CHOOSING).play(self._episodes).mean_return
        target = self._plan.setup.target_return
        return mean_return, target is not None and mean_return >= target and self._confirms(target, step)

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
        return Scorer(self._agent, problem, seed, stream, beside_training=True, tally=self._tally)
