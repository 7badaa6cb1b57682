"""Tells rare prizes that come whatever is done from those that an agent can earn."""

import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from rlplug.contracts.sample import Sample
from rlplug.contracts.task import Task
from rlplug.contracts.transition import Transition

_FIRST_REWARDS = 100  # so many that are not zero show what is usual
_PRIZE_FACTOR, _MOST_COMMON, _FEWEST_PRIZES = 50.0, 0.02, 4
_MOST_FEATURES, _SAMPLE_ROWS = 1024, 256
_LARGE_PART = 0.3  # of the steps
_DOUBT = 6.0  # the log of how much likelier than chance a pattern must be
_QUANTILES = (0.02, 0.1, 0.25, 0.75, 0.9, 0.98)


class Pooling(NamedTuple):
    """A reward larger in size than `limit` counts as `usual`, and every step gets `share` on top."""

    limit: float = math.inf
    usual: float = 0.0
    share: float = 0.0

    def __call__(self, rewards: ndarray) -> ndarray:
        return np.where(np.abs(rewards) > self.limit, self.usual, rewards) + self.share


class Luck:
    """Watches where rare, huge rewards fall.

    While they are scattered over observations, actions and endings just as all steps are, they teach nothing
    and drown what does. Their sum is then best spread evenly over the steps, which leaves each value as it is.
    Until that has been shown, and for good once a pattern has, they count where they fall.
    """

    def __init__(self, task: Task) -> None:
        self._task, self._n_actions = task, spaces.flatdim(task.action_space)
        width = self._n_actions + task.observations.n_features + 1
        self.watching = width <= _MOST_FEATURES  # among more, a few prizes cannot rule a pattern out
        self._at_prizes, self._elsewhere = (Sample(_SAMPLE_ROWS * self.watching, width) for _ in range(2))
        self._first: list[float] = []
        self._limit, self._scattered, self._review_due = math.inf, False, 0
        self._steps = self.prizes = 0
        self._prize_sum = self._usual_sum = self._usual_squares = 0.0

    def observe(self, transition: Transition) -> None:
        reward = transition.reward
        self._steps += 1
        if self._limit == math.inf:
            if reward:
                self._add_early(reward)
        elif self._add(reward):
            self._note(self._at_prizes, transition)
            self._review()
        elif self.prizes:
            self._note(self._elsewhere, transition)
            if self._steps >= self._review_due:
                self._review()

    def _add_early(self, reward: float) -> None:
        self._first.append(float(reward))
        if len(self._first) == _FIRST_REWARDS:
            self._limit = _PRIZE_FACTOR * sorted(map(abs, self._first))[_FIRST_REWARDS * 9 // 10]
            while self._first:
                self._add(self._first.pop())

    def _add(self, reward: float) -> bool:
        """Count a reward, and say whether it is a prize."""
        if abs(reward) > self._limit:
            self.prizes += 1
            self._prize_sum += reward
            return True
        self._usual_sum += reward
        self._usual_squares += reward * reward
        return False

    def _note(self, sample: Sample, transition: Transition) -> None:
        for _, place in sample.offer():
            place[: self._n_actions] = spaces.flatten(self._task.action_space, transition.action)
            place[self._n_actions : -1] = self._task.features(transition.obs)
            place[-1] = transition.terminated

    def _review(self) -> None:
        self._review_due = self._steps + self._steps // 8
        prizes, others = self._at_prizes.rows, self._elsewhere.rows
        if len(prizes) < _FEWEST_PRIZES:
            return
        if self.prizes > _FEWEST_PRIZES + _MOST_COMMON * self._steps:
            self.watching = False
        elif len(others) >= _SAMPLE_ROWS // 4:
            parts = _parts(np.concatenate([prizes, others]), self._n_actions)
            won, visited = parts[: len(prizes)].sum(axis=0), parts[len(prizes) :].sum(axis=0)
            evidence = _evidence(won, len(prizes), visited, len(others))
            self.watching = bool(evidence.max() < math.log(len(evidence)) + _DOUBT)
            under_two_actions = (won[: self._n_actions] % len(prizes)).any()
            left_out = np.concatenate([visited[won == 0], len(others) - visited[won == len(prizes)], [0]])
            self._scattered = bool(under_two_actions and left_out.max() < _LARGE_PART * len(others))

    def pooled(self) -> tuple[Pooling, float] | None:
        """If the prizes are luck: how to spread them, and the root mean square of the rewards then."""
        if not (self.watching and self._scattered):
            return None
        others = self._steps - self.prizes
        usual, mean = self._usual_sum / others, (self._usual_sum + self._prize_sum) / self._steps
        variance = max(self._usual_squares / others - usual**2, 0.0)
        return Pooling(self._limit, usual, mean - usual), math.sqrt(variance + mean**2)

    _SAVED = (
        *("watching", "_scattered", "_review_due", "_steps", "prizes"),
        *("_prize_sum", "_usual_sum", "_usual_squares"),
    )

    def state_dict(self) -> dict[str, Any]:
        return {name.lstrip("_"): getattr(self, name) for name in self._SAVED} | {
            "first": np.array(self._first),
            "limit": np.array([self._limit]),
            "samples": [self._at_prizes.state_dict(), self._elsewhere.state_dict()],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self._SAVED:
            setattr(self, name, state[name.lstrip("_")])
        self._first, self._limit = state["first"].tolist(), float(state["limit"][0])
        for sample, saved in zip((self._at_prizes, self._elsewhere), state["samples"], strict=True):
            sample.load_state_dict(saved)


def _parts(steps: ndarray, n_actions: int) -> ndarray:
    """Ways to split `steps` (rows, features) in two, as (rows, ways) booleans. The actions' halves come first.

    The others are each feature's halves and tails, and whether an action's half agrees with another feature's.
    """
    actions, rest = steps[:, :n_actions], steps[:, n_actions:]
    acted = actions > (actions.min(axis=0) + actions.max(axis=0)) / 2
    seen = rest > np.median(rest, axis=0)
    tails = [
        steps > level if q > 0.5 else steps < level
        for q in _QUANTILES
        for level in [np.quantile(steps, q, 0)]
    ]
    pairs = [seen ^ half[:, None] for half in acted.T[: _MOST_FEATURES * 8 // rest.shape[1]]]
    return np.concatenate([acted, seen, steps > steps.min(axis=0), *tails, *pairs], axis=1)


def _evidence(won: ndarray, prizes: int, visited: ndarray, others: int) -> ndarray:
    """For each part, the log likelihood ratio of "prizes fall there at a rate of their own" to "they do not"."""

    def log_likelihood(inside: ndarray, total: int) -> ndarray:
        counts = np.array([inside, total - inside])
        return (counts * np.log(np.maximum(counts, 1) / total)).sum(axis=0)

    apart = log_likelihood(won, prizes) + log_likelihood(visited, others)
    return apart - log_likelihood(won + visited, prizes + others)
