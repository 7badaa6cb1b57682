"""Names what is wrong with a run that has been trained and scored."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from rlplug.contracts.agent import Agent
from rlplug.diagnostics.collector import EpisodeCollector, EpisodeTrace
from rlplug.diagnostics.finding import IGNORED_ACTIONS, Finding
from rlplug.diagnostics.observations import has_nothing_to_show
from rlplug.diagnostics.random_play import RandomPlay
from rlplug.diagnostics.returns import Returns, TrainingReturns
from rlplug.envs.problem import Problem
from rlplug.evaluation.evaluator import HORIZON
from rlplug.evaluation.result import Evaluation

MIN_EPISODES = 5
_CLEARLY, _PROBABLY = 3.0, 2.0  # standard errors
_NEAR_OPTIMAL = 0.05  # regret, as a share of the optimal value
_RARE_REWARD = 8.0  # standard deviations above the mean


@dataclass(kw_only=True, eq=False)
class Diagnostics:
    """The checks of one run. A finding that explains the others is given alone.

    Random play is started only where it is in doubt whether the agent has learned.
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
        symptoms = self._values_beyond_returns(), self._loop() or self._below_training(), self._like_random()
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

    def _is_above(self, other: Returns, standard_errors: float) -> bool:
        """Say if the policy beats `other`. Training's many last episodes count too, unless the score is below them."""
        score, late = self._score, self.history.late
        if score is None or self._is_held_out:
            return late.beats(other, standard_errors)
        backs_score = not late.beats(score, _PROBABLY)
        return score.beats(other, standard_errors) or (backs_score and late.beats(other, standard_errors))

    @cached_property
    def _has_learned(self) -> bool:
        return self.history.episodes >= MIN_EPISODES and self._is_above(self.history.early, _CLEARLY)

    @cached_property
    def _play(self) -> RandomPlay | None:
        return None if self._has_learned or self._score is None else self.start_random_play()

    @cached_property
    def _random_returns(self) -> list[float]:
        if (play := self._play) is None:
            return []
        rollout = play.rewards_per_step if self.endless else partial(play.returns, self._has_unproven_lead)
        return _unless_it_fails(rollout) or []

    def _has_unproven_lead(self, random_returns: list[float]) -> bool:
        random = Returns.of(random_returns)
        are_same = all(ours == theirs for ours, theirs in zip(self.evaluation.returns, random_returns))
        return not are_same and self._is_above(random, 0) and not self._is_above(random, _CLEARLY)

    @property
    def _has_rare_reward(self) -> bool:
        """Say if returns hinge on a reward so rare that a few episodes cannot tell two policies apart."""
        if len(self._random_returns) < MIN_EPISODES or self.evaluation.regret:  # which is exact
            return False
        random, late = Returns.of(self._random_returns), self.history.late
        usual, spread = max(random.mean, late.mean), max(random.deviation, late.deviation)
        return self.history.highest - usual > max(_RARE_REWARD * spread, 2 * abs(usual))

    @property
    def _unit(self) -> str:
        return "reward per step" if self.endless else "return"

    # The findings.

    def _ignored_actions(self) -> Finding | None:
        play, pairs = self._play, zip(self._random_returns, self.evaluation.returns)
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
        # Noise alone takes the best of n episodes about this far above their mean.
        noise = (math.sqrt(2 * math.log(history.episodes)) + 1) * score.deviation + 0.05 * abs(score.mean)
        if (
            self._has_learned
            and score.mean > 0
            and (self._is_held_out or score.mean + noise >= history.highest)
        ):
            return None  # whatever its values are, it plays as well as training ever did
        starts = [episode.start for episode in self.collector.episodes]
        value = _unless_it_fails(lambda: _mean_value(self.agent, starts))
        paid = max(history.highest, *played.returns)
        ceiling = max(paid, *played.discounted_returns, 0.0)
        margin = max(ceiling, abs(float(np.mean(played.discounted_returns))), score.deviation)
        if value is None or value <= ceiling + margin:
            return None
        seen = f"The agent values a start at {_number(value)}, but no episode paid more than {_number(paid)}"
        if 2 * sum(episode.timed_out for episode in self.collector.episodes) < len(starts):
            fix = "Its values are overestimates. Lower the learning_rate or gamma, or train for longer."
            return Finding("values-too-high", f"{seen}.", fix)
        return Finding(
            "time-limit",
            f"{seen}. Episodes end by truncation, so it plans for steps that never come.",
            "If the time limit is part of the problem, set finite_horizon: true.",
        )

    def _loop(self) -> Finding | None:
        episodes = self.collector.episodes
        stuck = [episode for episode in episodes if episode.loop and episode.loop.reward_per_step <= 0]
        if self.endless or not stuck or has_nothing_to_show(self.test):
            return None
        if self.agent.task.actions.n_numbers:  # a regulator that has settled holds one amount
            return None
        if self._is_near_optimal or not self._does_harm(stuck):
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

    def _does_harm(self, stuck: list[EpisodeTrace]) -> bool:
        """Say if the loop costs return. A policy may well stay put once it has arrived, or in order to survive."""
        history, played = self.history, self.evaluation
        paid = Returns.of([played.returns[episode.number] for episode in stuck]).as_spread_as(history.late)
        if _is_far_below(paid, history.late, 1 / 4) or _is_far_below(paid, history.early, 1 / 2):
            return True
        costs = all(
            episode.timed_out and episode.loop and episode.loop.reward_per_step < 0 for episode in stuck
        )
        # A few episodes that a simulator's faults cut short do not show that a policy could end them.
        could_end = history.late_length < 0.9 * min(played.lengths[episode.number] for episode in stuck)
        return costs and could_end and history.highest - paid.mean > abs(paid.mean) / 2

    def _below_training(self) -> Finding | None:
        score, history = self._score, self.history
        if score is None or self._is_held_out or self._is_near_optimal:
            return None
        # An environment that moves on, through days or levels, is scored where training began.
        rivals = [history.late, *([history.early] if self.training.factory.carries_state else [])]
        if not all(_is_far_below(score, rival, 1 / 2) for rival in rivals):
            return None
        return Finding(
            "greedy-below-training",
            f"The greedy policy's {self._unit} is {_number(score.mean)}, far below the "
            f"{_number(history.late.mean)} of training's last {'steps' if self.endless else 'episodes'}.",
            "It leans on its random moves. If the observation does not show the whole state, set memory: true. "
            "If the task needs a random policy, score it with eval --sample. Otherwise train for longer.",
        )

    def _like_random(self) -> Finding | None:
        score = self._score
        if score is None or len(self._random_returns) < MIN_EPISODES or self._is_near_optimal:
            return None
        random = Returns.of(self._random_returns)
        is_better = score.beats(random, _PROBABLY) if self._is_held_out else self._is_above(random, _PROBABLY)
        if is_better or self._wins_the_same_episodes():
            return None
        if self._has_rare_reward and not random.beats(score, _CLEARLY):
            return None
        return Finding(
            "no-better-than-random",
            f"The policy is no better than random play, as far as these episodes tell: its {self._unit} is "
            f"{_number(score.mean)}, and random play's is {_number(random.mean)}.",
            "Train for longer, or try another learning_rate. See that the observation shows what the reward "
            "depends on, and set memory: true if that is only seen earlier.",
        )

    def _wins_the_same_episodes(self) -> bool:
        """Compare with random play in pairs of episodes, which share much of their noise."""
        gains = [ours - theirs for ours, theirs in zip(self.evaluation.returns, self._random_returns)]
        if self.endless or len(gains) < MIN_EPISODES:
            return False
        return (min(gains) >= 0 and max(gains) > 0) or Returns.of(gains).beats(Returns(1, 0, 0), _PROBABLY)


def _is_far_below(returns: Returns, rival: Returns, share: float) -> bool:
    return rival.beats(returns, _CLEARLY) and rival.mean - returns.mean > share * abs(rival.mean)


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
