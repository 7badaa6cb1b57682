"""Trains under `constraints`: it measures the greedy policy's costs, steers by them, and confirms candidates."""

import math
from collections.abc import Container
from typing import TYPE_CHECKING, Any

import numpy as np

from rlplug.envs.kpis import EpisodeKpis
from rlplug.errors import RlplugError
from rlplug.evaluation.result import STANDARD_ERRORS, Evaluation, Sample, excess_over
from rlplug.runs.checkpoint import Standing
from rlplug.runs.record import Status
from rlplug.training.callbacks import Callback
from rlplug.training.multipliers import Moments, MultiplierController
from rlplug.training.validation import mean_score

if TYPE_CHECKING:
    from rlplug.training.trainer import Trainer

_CHECKS = 100  # in a run, at most
_MOST_STEPS_OF_A_CHECK = 4_000
_LONG_EPISODE = 1_000
_SLACK_SHARE = 0.01  # of training's steps, for checks while every limit is far away
_STEPS_TO_REPORT = 10_000  # a key that has not come by then, or by the end, is taken for a mistake
# A confirmation doubles its episodes, until they have this share of the steps so far or reach one of these limits.
_CONFIRMATION_SHARE, _MOST_STEPS, _MOST_EPISODES = 0.25, 100_000, 2_560
_FIRST_EPISODES, _LEAST_EPISODES, _EPISODES_PER_RARE_COST = 20, 40, 20
_CONFIRMATIONS = 6  # all of a run's confirmations together play as much as so many of the longest


class ConstraintCallback(Callback):
    """Checks the greedy policy on new validation episodes. Each check moves the multipliers, and may find the best."""

    def __init__(self, trainer: Trainer, state: dict[str, Any] | None) -> None:
        super().__init__(trainer)
        self._criteria = criteria = trainer.agent.task.criteria
        self._names = [*map(criteria.cost_name, criteria.limits)]
        self._limits = np.array([*criteria.limits.values()])
        self._scenarios = len(trainer.plan.problems.validation.builder.scenarios) or 1
        self._period = max(1, trainer.plan.steps // _CHECKS)
        self._controller = MultiplierController(len(self._names))
        self._all = Moments(1 + len(self._names))
        """These are the moments of all episodes' returns and costs, which give their scales."""
        self._pending: list[list[float]] = []
        """The return and the costs of each training episode since `due_at` was set."""
        self._cheapest = np.full(len(self._names), math.inf)
        """The least cost above zero that an episode has had under each constraint."""
        self.due_at = self._period
        self._checked_at = self._played = self._confirming = 0
        """The step of the latest check, the steps that it played, and the episodes of all confirmations."""
        self._length = 0.0
        """This is the mean length of the latest check's episodes."""
        self._is_near = False
        """This says whether the latest check came near a limit."""
        if state:
            self._load_state_dict(state)

    def add_episode(self, kpis: EpisodeKpis) -> None:
        """Take note of a training episode."""
        self._pending.append([kpis.wrapped_return, *(kpis.values.get(name, 0.0) for name in self._names)])
        self._note_reported(kpis.values)

    def on_sync(self) -> None:
        trainer = self.trainer
        if not (trainer.step >= self.due_at and trainer.has_work_left):
            return
        recent, self._pending = np.reshape(self._pending, (-1, 1 + len(self._names))), []
        self._add(recent)
        self.due_at = (trainer.step // self._period + 1) * self._period
        if trainer.progress.seems_endless and trainer.step >= max(10 * self._period, _STEPS_TO_REPORT):
            raise RlplugError(
                f"constraints hold for an episode, and none has ended in {trainer.step:,} steps. "
                "Give the environment a time limit, as in env.max_episode_steps=1000."
            )
        self._is_near = self._is_near or self._is_near_a_limit(recent)
        matters = self._is_near or self._multipliers.any()
        # A check never plays more steps than training has taken since the one before.
        if (
            trainer.step - self._checked_at >= self._played / (1 if matters else _SLACK_SHARE)
            or self._is_overdue
        ):
            self._check(recent)
        self._log("multiplier", self._multipliers)

    def on_training_end(self) -> None:
        trainer, validation = self.trainer, self.trainer.validation
        if trainer.status is not Status.TRAINING or validation.reached_target:
            return
        if self._unreported:
            with validation.paused():
                self._require_keys(validation.evaluator("steering at the end").play(1))
        # Where no limit ever came near, the last policy is the run's, and the test judges it.
        if validation.best_standing or self._is_near:
            self._offer(None)

    @property
    def _multipliers(self) -> np.ndarray:
        assert self.trainer.agent.task.multipliers is not None
        return self.trainer.agent.task.multipliers

    @property
    def _unreported(self) -> list[str]:
        return [key for key in self._criteria.limits if key not in self.trainer.agent.task.reported_costs]

    def _note_reported(self, names: Container[str]) -> None:
        if len(reported := self.trainer.agent.task.reported_costs) < len(self._names):
            reported += [key for key in self._unreported if self._criteria.cost_name(key) in names]

    def _add(self, episodes: np.ndarray) -> None:
        """Add episodes' returns and costs to what is known of their scales."""
        self._all.add(episodes)
        costs = np.where(episodes > 0, episodes, math.inf)[:, 1:]
        self._cheapest = np.vstack([costs, self._cheapest]).min(axis=0)

    @property
    def _is_overdue(self) -> bool:
        """Say whether a key should have been reported by now."""
        return bool(self._unreported) and self.trainer.step >= _STEPS_TO_REPORT

    def _is_near_a_limit(self, episodes: np.ndarray) -> bool:
        costs = episodes[:, 1:]
        return bool(len(costs) and (costs.mean(axis=0) + costs.std(axis=0) > self._limits).any())

    def _log(self, curve: str, values: np.ndarray) -> None:
        named = {f"{curve}/{key}": value for key, value in zip(self._criteria.limits, values.tolist())}
        self.trainer.metrics.add_values(self.trainer.step, named)

    def _require_keys(self, evaluation: Evaluation) -> None:
        for key in self._unreported:
            if message := evaluation.missing_keys.get(key):
                raise RlplugError(
                    f"constraints: {message} If the key is right, report it as 0 where nothing is due."
                )

    # Steering.

    def _check(self, recent: np.ndarray) -> None:
        trainer, validation = self.trainer, self.trainer.validation
        steps = min(self._period, _MOST_STEPS_OF_A_CHECK) if self._is_near or self._multipliers.any() else 0
        with validation.paused():
            evaluator = validation.evaluator(f"steering at {trainer.step}")
            if (
                not evaluator.problem.time_limit
            ):  # else a policy that goes in circles would take 100,000 steps
                evaluator.max_steps = max(
                    _LONG_EPISODE, 4 * trainer.step // (trainer.metrics.totals()[0] or 1)
                )
            evaluation = evaluator.play(math.ceil(steps / (self._length or math.inf)) or 1)
        self._note_reported(evaluation.kpis)
        if self._is_overdue:
            self._require_keys(evaluation)
        self._checked_at, self._played = trainer.step, sum(evaluation.lengths)
        self._length = self._played / len(evaluation.lengths)

        returns = evaluation.wrapped_returns.values if evaluation.wrapped_returns else evaluation.returns
        greedy = np.array([returns, *self._costs(evaluation)]).T
        self._add(greedy)
        self._is_near = self._is_near_a_limit(greedy) or self._is_near_a_limit(recent)
        costs = greedy[:, 1:].mean(axis=0)
        errors = np.array([cost.standard_error or 0.0 for cost in self._samples([evaluation])[1:]])
        most, progress = self._most_episodes(trainer.plan.steps), trainer.step / trainer.plan.steps
        # It aims so far below each limit that a policy which meets the aim can be confirmed.
        aims, scale = (
            self._limits - 1.5 * STANDARD_ERRORS * errors * math.sqrt(len(greedy) / most),
            self._all.scale,
        )
        # In its warm-up, an agent cannot respond, and the multipliers would only wind up.
        responds = trainer.agent.summary().get("updates") != 0
        self._multipliers[:] = self._controller.update(
            costs - aims, scale[0] / scale[1:], progress, integrates=responds
        )
        self._log("greedy_cost", costs)
        # Late policies are the better ones, so most of the episodes for confirmations are saved for them.
        can_confirm = self._confirming <= _CONFIRMATIONS * most * progress**3
        if can_confirm and not evaluation.capped and (self._is_near or validation.best_standing):
            self._offer(evaluation)

    def _offer(self, first_look: Evaluation | None) -> None:
        """Keep the present policy if it is better than the best so far."""
        validation = self.trainer.validation
        with validation.paused():
            standing = self.standing(first_look, validation.best_standing)
        validation.keep(standing)

    def _costs(self, evaluation: Evaluation) -> list[list[Any]]:
        nothing = [0.0] * len(evaluation.returns)
        return [evaluation.kpis[name].values if name in evaluation.kpis else nothing for name in self._names]

    # Confirming.

    def _most_episodes(self, step: int) -> int:
        length = self._length or math.inf
        # A limit that allows a cost in few episodes takes many to confirm.
        rarity = max(
            [cost / limit for cost, limit in zip(self._possible_costs(), self._limits) if cost > 0], default=0
        )
        wanted = max(_CONFIRMATION_SHARE * step / length, _EPISODES_PER_RARE_COST * rarity)
        return int(
            max(min(wanted, _MOST_STEPS / length, _MOST_EPISODES), _LEAST_EPISODES, 2 * self._scenarios)
        )

    def _possible_costs(self) -> list[float]:
        """Give costs that an episode may have though none of a sample had. A limit of 0 cannot allow for them."""
        return np.where((self._limits > 0) & (self._cheapest < math.inf), self._cheapest, -math.inf).tolist()

    def standing(self, first_look: Evaluation | None, best: Standing | None) -> Standing | None:
        """Give the present policy's standing if it beats `best`, by playing new episodes until that is decided.

        `first_look` only rules a policy out. It is left out of the rest, since it was chosen for looking good.
        """
        trainer, most = self.trainer, self._most_episodes(self.trainer.step)
        if first_look and not self._beats(self._hoped([first_look], most), best):
            return None
        played: list[Evaluation] = []
        count = 0
        while True:
            evaluator = trainer.validation.evaluator(f"confirming limits {count} at {trainer.step}")
            played.append(latest := evaluator.play(min(count, most - count) or _FIRST_EPISODES))
            count += len(latest.returns)
            self._confirming += len(latest.returns)
            if not self._beats(hoped := self._hoped(played, most), best):
                return None
            # A policy that wins does so on all the episodes, or its luck would keep better ones out.
            shown, varies = self._shown(played), any(s.standard_error for s in self._samples(played))
            is_exact = shown.keeps_limits and count >= _LEAST_EPISODES and not varies
            if count + self._scenarios > most or is_exact or latest.capped or not hoped.keeps_limits:
                return shown if self._beats(shown, best) else None

    def _samples(self, played: list[Evaluation]) -> list[Sample]:
        """Join the evaluations' scores, and their costs under each constraint."""
        columns = zip(*([evaluation.scores, *self._costs(evaluation)] for evaluation in played))
        return [Sample("", [value for part in parts for value in part], self._scenarios) for parts in columns]

    def _shown(self, played: list[Evaluation]) -> Standing:
        """Give the standing that these episodes have shown, with chance counted against each cost."""
        scores, *costs = self._samples(played)
        excess = [
            excess_over(limit, cost.upper_bound(possible))
            for cost, limit, possible in zip(costs, self._limits.tolist(), self._possible_costs())
        ]
        if any(evaluation.capped for evaluation in played):  # what an episode without an end costs is unknown
            excess = (excess + self._all.scale[1:]).tolist()
        return Standing(mean_score(scores), self.trainer.step, (*excess,))

    def _hoped(self, played: list[Evaluation], most: int) -> Standing:
        """Give the standing that `most` episodes may yet show."""
        scores, *costs = self._samples(played)
        share = math.sqrt(min(len(scores.values) / most, 1))  # the last standard error, in present ones
        excess = [
            excess_over(
                limit, cost.mean + (STANDARD_ERRORS * share - (1 - share)) * (cost.standard_error or 0.0)
            )
            for cost, limit in zip(costs, self._limits.tolist())
        ]
        score = mean_score(scores) + (1 - share) * (scores.standard_error or 0.0)
        return Standing(score, self.trainer.step, (*excess,))

    def _beats(self, standing: Standing, best: Standing | None) -> bool:
        """Less excess over the limits comes first, and then the score."""

        def rank(of: Standing) -> tuple[float, float]:
            return -float((of.excess / self._all.scale[1:]).sum()), of.score

        return best is None or rank(standing) >= rank(best)

    # Saving.

    _SAVED = ("due_at", "_checked_at", "_played", "_confirming", "_length", "_is_near")

    def state_dict(self) -> dict[str, Any]:
        return {name.lstrip("_"): getattr(self, name) for name in self._SAVED} | {
            "controller": self._controller.state_dict(),
            "moments": self._all.sums.copy(),
            "cheapest": self._cheapest,
            "pending": np.array(self._pending),
        }

    def _load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self._SAVED:
            setattr(self, name, state[name.lstrip("_")])
        self._controller.load_state_dict(state["controller"])
        self._all.sums, self._pending = np.array(state["moments"]), state["pending"].tolist()
        self._cheapest = state["cheapest"]
