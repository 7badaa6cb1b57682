"""Names what is wrong with a run that has been trained and scored."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np

from rlplug.contracts.agent import Agent
from rlplug.diagnostics.collector import EpisodeCollector
from rlplug.diagnostics.finding import IGNORED_ACTIONS, Finding
from rlplug.diagnostics.observations import has_nothing_to_show
from rlplug.diagnostics.random_play import RandomPlay
from rlplug.diagnostics.returns import Returns, TrainingReturns
from rlplug.envs.problem import Problem
from rlplug.evaluation.evaluator import HORIZON
from rlplug.evaluation.result import Evaluation

MIN_EPISODES = 5
_CLEARLY = 3.0  # standard errors
_UNSEEN = 3.0  # n episodes may well miss what has a chance of 3 / n
_NEAR_OPTIMAL = 0.05  # regret, as a share of the optimal value
_RARE_REWARD = 8.0  # standard deviations from the mean


@dataclass(kw_only=True, eq=False)
class Diagnostics:
    """The checks of one run. A finding that explains the others is given alone.

    The policy is faulted only where other play was seen to earn clearly more, so an optimal one has no such finding.
    That play is training's own, or else random or constant actions, which are tried only where there is doubt.
    """

    agent: Agent
    training: Problem
    test: Problem
    history: TrainingReturns
    endless: bool
    evaluation: Evaluation
    collector: EpisodeCollector
    frozen: Finding | None
    sees_own_rewards: bool
    """False where wrappers reshape the rewards, so that the agent's values are in other units than returns."""
    start_random_play: Callable[[], RandomPlay | None]

    def findings(self) -> list[Finding]:
        if causes := [found for found in (self.frozen, self._ignored_actions()) if found]:
            return causes
        if self.history.episodes < MIN_EPISODES:
            return []
        if found := self._same_return():
            return [found]
        if self._score is None:
            return []
        # An extrapolated score is no rival to episodes that end.
        if self.evaluation.capped and not self.endless:
            return [found] if (found := self._loop()) else []
        symptoms = self._values_beyond_returns(), self._loop() or self._below_training(), self._below_random()
        return [found for found in symptoms if found]

    # What the findings share.

    @cached_property
    def _score(self) -> Returns | None:
        returns = [value / (HORIZON if self.endless else 1) for value in self.evaluation.returns]
        return Returns.of(returns).as_spread_as(self.history.late) if returns else None

    @property
    def _is_held_out(self) -> bool:
        return self.test is not self.training

    @property
    def _is_near_optimal(self) -> bool:
        regret, optimum = self.evaluation.regret, self.evaluation.optimal_value
        return regret is not None and regret <= _NEAR_OPTIMAL * abs(optimum or 0.0)

    def _is_beaten_by(self, rival: Returns) -> bool:
        """Allow for noise, for a rare loss that the rival has not met, and for a rare prize that the score has not."""
        score, history = self._score, self.history
        if score is None or rival.count < MIN_EPISODES or self._is_near_optimal:
            return False
        loss = max(rival.mean - history.lowest, 0) * _UNSEEN / rival.count
        prize = max(history.highest - score.mean, 0) * _UNSEEN / history.episodes
        return replace(rival, mean=rival.mean - loss - prize).beats(score, _CLEARLY)

    @cached_property
    def _is_beaten_by_training(self) -> bool:
        # An environment that moves on, through days or levels, is scored where training began.
        rivals = [self.history.late, *([self.history.early] if self.training.factory.carries_state else [])]
        return not self._is_held_out and all(map(self._is_beaten_by, rivals))

    @cached_property
    def _is_beaten(self) -> bool:
        if self._is_beaten_by_training:
            return True
        if self._is_near_optimal or self.endless or (play := self._play) is None:
            return False
        rivals = chain([self._random_returns], map(self._returns_of, play.with_constant_actions()))
        return any(returns and self._is_beaten_by(Returns.of(returns)) for returns in rivals)

    @cached_property
    def _has_learned(self) -> bool:
        history = self.history
        final = history.late if self._score is None or self._is_held_out else self._score
        return history.episodes >= MIN_EPISODES and final.beats(history.early, _CLEARLY)

    @cached_property
    def _play(self) -> RandomPlay | None:
        return None if self._score is None else self.start_random_play()

    @cached_property
    def _random_returns(self) -> list[float]:
        return [] if self._has_learned or self._play is None else self._returns_of(self._play)

    def _returns_of(self, play: RandomPlay) -> list[float]:
        rollout = play.rewards_per_step if self.endless else partial(play.returns, self._has_unproven_lead)
        return _unless_it_fails(rollout) or []

    def _has_unproven_lead(self, returns: list[float]) -> bool:
        are_same = all(ours == theirs for ours, theirs in zip(self.evaluation.returns, returns))
        rival = Returns.of(returns)
        leads = self._score is not None and rival.beats(self._score, _CLEARLY / 2)
        return leads and not are_same and not self._is_beaten_by(rival)

    @property
    def _has_rare_reward(self) -> bool:
        """Say if training met a prize or a loss so rare that a few episodes cannot tell two policies apart."""
        if len(self._random_returns) < MIN_EPISODES:
            return False
        history, random = self.history, Returns.of(self._random_returns)
        furthest = max(history.highest - random.mean, random.mean - history.lowest)
        return furthest > max(_RARE_REWARD * random.deviation, 2 * abs(random.mean))

    @property
    def _unit(self) -> str:
        return "reward per step" if self.endless else "return"

    # The findings.

    def _ignored_actions(self) -> Finding | None:
        play = None if self._has_learned else self._play
        pairs = zip(self._random_returns, self.evaluation.returns)
        if play is None or self._has_rare_reward or (not self.endless and any(a != b for a, b in pairs)):
            return None
        matter = _unless_it_fails(play.actions_matter)
        return IGNORED_ACTIONS if matter is False else None

    def _same_return(self) -> Finding | None:
        paid, score = self.history.highest, self._score
        if not self.history.never_differed:
            return None
        # An agent that was good from its first episode on is not in want of a signal.
        if self._random_returns and np.mean(self._random_returns) < paid - 1e-9 * abs(paid):
            return None
        if self.agent.task.is_warm and not self._random_returns:
            return None
        if score and not self._is_held_out and score.mean > paid + 1e-9 * abs(paid):
            return None
        return Finding(
            "same-return",
            f"The {self._unit} was {_number(paid)} {'throughout' if self.endless else 'in every episode of'} "
            "training, so there was nothing to learn from.",
            "See that the reward is computed and returned. If it comes only at a distant goal, explore further "
            "(exploration: ez-greedy, or more steps), reward progress, or start from a rule with init.",
        )

    def _values_beyond_returns(self) -> Finding | None:
        score, history, played = self._score, self.history, self.evaluation
        if self.endless or not self.sees_own_rewards or score is None:
            return None
        starts = [episode.start for episode in self.collector.episodes]
        value = _unless_it_fails(lambda: _mean_value(self.agent, starts))
        paid = max(history.highest, *played.returns)
        ceiling = max(paid, *played.discounted_returns, 0.0)
        margin = max(ceiling, abs(float(np.mean(played.discounted_returns))), score.deviation)
        if value is None or value <= ceiling + margin or not self._is_beaten:
            return None
        seen = (
            f"The agent values a start at {_number(value)}, but no episode paid more than {_number(paid)}, and "
            f"other play beat its {_number(score.mean)}"
        )
        if 2 * sum(episode.timed_out for episode in self.collector.episodes) < len(starts):
            fix = "Its values are overestimates. Lower the learning_rate or gamma, or train for longer."
            return Finding("values-too-high", f"{seen}.", fix)
        return Finding(
            "time-limit",
            f"{seen}. Episodes end by truncation, so it plans for steps that never come.",
            "If the time limit is part of the problem, set finite_horizon: true. Otherwise train for longer.",
        )

    def _loop(self) -> Finding | None:
        episodes = self.collector.episodes
        stuck = [episode for episode in episodes if episode.loop and episode.loop.reward_per_step <= 0]
        if self.endless or not stuck or has_nothing_to_show(self.test):
            return None
        if self.agent.task.actions.n_numbers:  # a regulator that has settled holds one amount
            return None
        if not self._is_beaten:  # a policy may well stay put once it has arrived, or in order to survive
            return None
        actions = min((episode.loop.actions for episode in stuck if episode.loop), key=len)
        listed = ", ".join(f"{np.asarray(action).tolist()!s:.40}" for action in actions)
        what = (
            f"action {listed}, which changed nothing"
            if len(actions) == 1
            else f"actions {listed} in a circle"
        )
        if len(actions) > 1:
            fix = "Train for longer, charge a little for each step, or set memory: true if states look alike."
        elif self.test.masked:
            fix = "If that move is impossible there, the mask should rule it out. Otherwise train for longer."
        else:
            fix = (
                'If that move is impossible there, give a mask: return info["action_mask"], with a flag for each '
                "action, or define action_masks(). Otherwise train for longer."
            )
        return Finding(
            "loop",
            f"The greedy policy got stuck in a loop in {len(stuck)} of {len(episodes)} episodes: it repeated "
            f"{what}, until time ran out.",
            fix,
        )

    def _below_training(self) -> Finding | None:
        score, history = self._score, self.history
        if score is None or history.late.mean - score.mean <= abs(history.late.mean) / 2:
            return None
        if not self._is_beaten_by_training:
            return None
        return Finding(
            "greedy-below-training",
            f"The greedy policy's {self._unit} is {_number(score.mean)}, far below the "
            f"{_number(history.late.mean)} of training's last {'steps' if self.endless else 'episodes'}.",
            "It leans on its random moves. If the observation does not show the whole state, set memory: true. "
            "If the task needs a random policy, score it with eval --sample. Otherwise train for longer.",
        )

    def _below_random(self) -> Finding | None:
        score, returns = self._score, self._random_returns
        if score is None or not returns or not self._is_beaten_by(random := Returns.of(returns)):
            return None
        return Finding(
            "no-better-than-random",
            f"The policy does worse than random play: its {self._unit} is {_number(score.mean)}, and random "
            f"play's is {_number(random.mean)}.",
            "Train for longer, or try another learning_rate.",
        )


def _mean_value(agent: Agent, starts: list[Any]) -> float | None:
    values: list[Any] = [agent.value_estimate(start.seen, start.mask) for start in starts]
    return None if None in values else float(np.mean(values))


def _unless_it_fails(work: Callable[[], Any]) -> Any:
    """Give None for any error, so that a finished run is not lost over an environment that random play upsets."""
    try:
        return work()
    except Exception, SystemExit:
        return None


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value + 0.0:.3g}"
