"""Gathers the evidence for a run's diagnostics, and decides how much random play they may add."""

from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from rlplug.config.criteria import RETURN
from rlplug.contracts.agent import Agent
from rlplug.diagnostics.checks import MIN_EPISODES, Diagnostics
from rlplug.diagnostics.collector import EpisodeCollector
from rlplug.diagnostics.observations import ENOUGH_STEPS, finding_in_model
from rlplug.diagnostics.random_play import BIN_STEPS, RandomPlay
from rlplug.evaluation.episodes import TEST
from rlplug.evaluation.result import Evaluation
from rlplug.runs.record import Status
from rlplug.seeding import own_global_generators

if TYPE_CHECKING:
    from rlplug.training.trainer import Trainer

_SHARE = 0.02  # of training's steps and of its seconds, for random play
_MIN_STEPS, _MIN_SECONDS = 5_000, 0.5  # which a short run may spend all the same
_MAX_STEPS, _MAX_EPISODES = 20_000, 2_000


def diagnose(
    trainer: Trainer, agent: Agent, evaluation: Evaluation, collector: EpisodeCollector, seconds: float
) -> list[dict[str, Any]]:
    """Give the findings of a run that trained for `seconds`. A baseline has none, and nor has a search's trial."""
    run_config, problems, state = trainer.plan.run_config, trainer.plan.problems, trainer.checkpoints.state
    wanted = run_config.diagnose and agent.learns and trainer.options.stream == TEST
    if not wanted or trainer.step < ENOUGH_STEPS or state is None or trainer.status is not Status.TRAINED:
        return []
    from_model = problems.training.model and not trainer.observation_check.seen.steps
    frozen = finding_in_model(problems.training) if from_model else trainer.observation_check.finding()
    endless, history = not trainer.metrics.has_episodes, trainer.metrics.returns()
    # A policy that keeps limits, or is ranked by something else, may rightly earn less than random play.
    seeks_return = not run_config.constraints and run_config.rank_by == RETURN
    if history is None or not seeks_return or (endless and evaluation.capped < len(evaluation.returns)):
        return [asdict(frozen)] if frozen else []
    largest_own = float(np.abs(state.reward_range).max())
    diagnostics = Diagnostics(
        agent=agent,
        training=problems.training,
        test=problems.test,
        history=history,
        endless=endless,
        evaluation=evaluation,
        collector=collector,
        frozen=frozen,
        sees_own_rewards=state.resume is not None
        and bool(np.isclose(state.resume.largest_reward, largest_own)),
        start_random_play=partial(_random_play, trainer, agent, evaluation, collector, seconds),
    )
    with own_global_generators(run_config.seed):
        return [*map(asdict, diagnostics.findings())]


def _random_play(
    trainer: Trainer,
    agent: Agent,
    evaluation: Evaluation,
    collector: EpisodeCollector,
    training_seconds: float,
) -> RandomPlay | None:
    """Give None where random play would take long, write files, or change state that cannot be set back."""
    problem, factory = trainer.plan.problems.test, trainer.plan.problems.test.factory
    if factory.writes_files or factory.is_single_instance:
        return None
    seconds = max(_MIN_SECONDS, _SHARE * training_seconds)
    length = min(float(np.mean(evaluation.lengths)), problem.time_limit or 1_000)
    steps_needed = MIN_EPISODES * (length if trainer.metrics.has_episodes else BIN_STEPS)
    if collector.seconds_to_open + steps_needed * collector.seconds_per_step > seconds:
        return None
    if factory.needs_a_process(beside_others=False):
        return None
    return RandomPlay(
        problem=problem,
        steps=min(trainer.step, max(_MIN_STEPS, int(_SHARE * trainer.step)), _MAX_STEPS),
        episodes=_MAX_EPISODES,
        seconds=seconds,
        seed=trainer.plan.run_config.seed,
        counter=trainer.validation.counter,
        wrapper_statistics=agent.task.wrapper_statistics,
    )
