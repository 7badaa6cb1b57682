"""Gathers a run's evidence, and decides how much more the environment may be asked for."""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from rlplug.contracts.agent import Agent
from rlplug.diagnostics.checks import LEAST_EPISODES, Diagnostics
from rlplug.diagnostics.collector import EpisodeCollector
from rlplug.diagnostics.observations import ENOUGH_STEPS, finding_in_model
from rlplug.diagnostics.random_play import STRETCH, RandomPlay
from rlplug.evaluation.episodes import TEST
from rlplug.evaluation.result import Evaluation
from rlplug.plans.run_plan import RunPlan
from rlplug.seeding import own_global_generators
from rlplug.training.session import Session

_SHARE = 0.02  # of training's steps and of its seconds, for random play
_LEAST_STEPS, _LEAST_SECONDS = 5_000, 0.5  # which a short run may spend all the same
_MOST_STEPS, _MOST_EPISODES = 20_000, 2_000


class Diagnosis:
    """Make it just before the final score, and let `collector` look on while that is played."""

    def __init__(self, plan: RunPlan, session: Session, stream: str) -> None:
        self._plan, self._session, self._stream = plan, session, stream
        self._seconds = max(_LEAST_SECONDS, _SHARE * session.curve.seconds)
        self.collector = EpisodeCollector()

    def findings(self, agent: Agent, evaluation: Evaluation) -> list[dict[str, Any]]:
        """As the summary stores them. A baseline has none, and nor has a trial of a search."""
        session, problems = self._session, self._plan.problems
        wanted = self._plan.setup.diagnose and agent.learns and self._stream == TEST
        if not wanted or session.step < ENOUGH_STEPS or session.state is None or session.status != "trained":
            return []
        watch, resume = session.observations, session.state.resume
        from_model = problems.training.model and not watch.seen.steps
        frozen = finding_in_model(problems.training) if from_model else watch.finding()
        endless = not session.curve.has_episodes
        history = session.curve.history()
        if history is None or (endless and evaluation.capped < len(evaluation.returns)):
            return [asdict(frozen)] if frozen else []
        largest_own = float(np.abs(session.state.reward_range).max())
        diagnostics = Diagnostics(
            agent=agent,
            training=problems.training,
            test=problems.test,
            history=history,
            endless=endless,
            evaluation=evaluation,
            collector=self.collector,
            frozen=frozen,
            sees_own_rewards=resume is not None and bool(np.isclose(resume.largest_reward, largest_own)),
            start_random_play=partial(self._random_play, agent, evaluation, endless),
        )
        with own_global_generators(self._plan.setup.seed):
            return [*map(asdict, diagnostics.findings())]

    def _random_play(self, agent: Agent, evaluation: Evaluation, endless: bool) -> RandomPlay | None:
        """None where it would take long, leave a trace, or move on what cannot be set back."""
        problem, steps, collector = self._plan.problems.test, self._session.step, self.collector
        factory = problem.factory
        if factory.writes_files or factory.serves_itself:
            return None
        length = STRETCH if endless else min(float(np.mean(evaluation.lengths)), problem.time_limit or 1_000)
        if collector.seconds_to_open + LEAST_EPISODES * length * collector.seconds_a_step > self._seconds:
            return None
        if factory.needs_a_process(beside_others=False):
            return None
        return RandomPlay(
            problem=problem,
            steps=min(steps, max(_LEAST_STEPS, int(_SHARE * steps)), _MOST_STEPS),
            episodes=_MOST_EPISODES,
            seconds=self._seconds,
            seed=self._plan.setup.seed,
            counter=self._session.validator.counter,
            wrapper_statistics=agent.task.wrapper_statistics,
        )
