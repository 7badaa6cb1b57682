"""PPO: gather a rollout, then make its better actions likelier, each by no more than a set share."""

import math
from collections.abc import Iterator

import numpy as np
from numpy import ndarray

from rlplug import RlplugError, Task, Transition
from rlplug.kernels import FixedTypes, lean
from rlplug_ppo.base import PpoBase

_MEASURES = ("loss", "entropy", "approx_kl", "clip_fraction")


class Ppo(PpoBase):
    """Proximal policy optimisation."""

    search_space = {
        "learning_rate": [{"start": start, "end": 0} for start in (3e-4, 1e-3, 3e-3)],
        "n_steps": [256, 512, 2048],
        "gae_lambda": [0.8, 0.9, 0.95, 0.98],
        "ent_coef": [0.0, 0.003, 0.01, 0.03],
    }

    @classmethod
    def suitability(cls, task: Task) -> float:
        return 1

    def observe(self, transition: Transition) -> None:
        self.rollout.add(transition, self._draw_behind(transition))
        self.rewards.add(transition.reward)
        self.steps += 1
        if len(self.rollout) >= self.period:
            self._learn_from_rollout()
            self.rollout.clear()

    def _learn_from_rollout(self) -> None:
        self.rewards.refresh()
        self.foresight.has_terminated |= self.rollout.has_terminated()
        self.rollout.gamma = self.foresight.gamma
        if self.actor.normalizer:
            self.rollout.feed(self.actor.normalizer)
        if measures := [*self._updates()]:
            self.updates += len(measures)
            means = np.mean(measures, axis=0)
            if not np.isfinite(means).all():
                raise RlplugError(f"Training diverged by step {self.steps}. Lower the learning_rate.")
            self.log(**dict(zip(_MEASURES, means)))
        if len(self.log_std.flat):
            self.log(exploration=math.exp(min(self.log_std.flat.mean(), 20)))

    def _updates(self) -> Iterator[tuple[float, ...]]:
        """Go through the rollout's epochs, and give each update's measures."""
        config, rollout, distribution = self.config, self.rollout, self.distribution
        draws, old_log_p = rollout.actions(), np.empty(len(rollout))
        for rows, obs in rollout.minibatches(256):
            old_log_p[rows] = distribution.evaluate(self.actor(obs), draws, rows)[0]
        # The schedules stand where the rollout began, so that the last one counts too.
        began = self.steps - len(rollout)
        rate, clip_range = self.learning_rate(began), config.clip_range(began)
        standardise, most_kl = config.normalize_advantage is True, 1.5 * (config.target_kl or math.inf)
        # Where nothing happened, standardising would make a lesson of the critic's errors.
        actor_learns = not (config.normalize_advantage == "rollout" and rollout.is_uneventful())

        for epoch in range(config.n_epochs):
            if epoch == 0 or config.fresh_advantages:
                advantages, targets = self._advantages_and_targets(is_first=epoch == 0)
            for rows, obs in rollout.minibatches(config.batch_size, self.rng):
                log_p, entropy = distribution.evaluate(self.actor.forward(obs), draws, rows)
                by_log_p = np.empty(len(rows))
                kl, clipped = clipped_loss.call(
                    log_p, old_log_p, advantages, rows, clip_range, standardise, by_log_p
                )
                if kl > most_kl:
                    return
                if actor_learns:
                    self.actor.backward(distribution.backward(by_log_p, -config.ent_coef, draws, rows))

                values = self.critic.forward(obs)
                loss = squared_error.call(values, targets, rows, config.vf_coef, values)
                self.critic.backward(values)
                self.optimiser.step(rate)
                yield loss, entropy, kl, clipped

    def _advantages_and_targets(self, is_first: bool) -> tuple[ndarray, ndarray]:
        """For each row: how much better than usual its action was, and what the critic should give."""
        config, rewards = self.config, self.rewards
        in_units = self.rollout.advantages(
            lambda obs: self._values(obs) / rewards.unit, config.gae_lambda, rewards.unit
        )
        advantages, returns = (numbers * rewards.unit for numbers in in_units)
        if is_first:
            self.log(value=returns.mean())
            if config.scale_rewards:
                self.returns.update(returns[:, None])
        shift, scale = self.returns.affine[:, 0].tolist()
        if config.normalize_advantage == "rollout" and len(advantages) > 1:
            spread = max(advantages.std(), 1e-6 / scale)
            return (advantages - advantages.mean()) / spread, (returns - shift) * scale
        return advantages * scale, (returns - shift) * scale


@FixedTypes
@lean
def clipped_loss(
    log_p: ndarray, old_log_p: ndarray, advantages: ndarray, rows: ndarray, clip_range: float,
    standardise: bool, by_log_p: ndarray,
) -> tuple[float, float]:  # fmt: skip
    """Fill `by_log_p` with the gradient of -mean(min(ratio A, clip(ratio) A)), where ratio = p / old p.

    `log_p` and `by_log_p` are (rows,), and `rows` picks from the other two. Gives the estimated KL
    divergence from the old policy, and the share of the ratios that are outside the range.
    """
    n, mean, deviation = len(rows), 0.0, 1.0
    if standardise and n > 1:
        squares = 0.0
        for row in rows:
            mean += advantages[row] / n
        for row in rows:
            squares += (advantages[row] - mean) ** 2
        deviation = math.sqrt(squares / (n - 1)) + 1e-8
    kl = clipped = 0.0
    for index, row in enumerate(rows):
        log_ratio = min(log_p[index] - old_log_p[row], 20.0)  # wide actions could overflow float32
        ratio, advantage = math.exp(log_ratio), (advantages[row] - mean) / deviation
        far_enough = ratio > 1 + clip_range if advantage > 0 else ratio < 1 - clip_range
        by_log_p[index] = 0.0 if far_enough else -advantage * ratio / n
        kl += ratio - 1 - log_ratio
        clipped += abs(ratio - 1) > clip_range
    return kl / n, clipped / n


@FixedTypes
@lean
def squared_error(
    values: ndarray, targets: ndarray, rows: ndarray, weight: float, by_values: ndarray
) -> float:
    """The loss of `values` (rows, 1) by `targets[rows]`. `by_values` gets `weight` times its gradient."""
    total = 0.0
    for index, row in enumerate(rows):
        error = values[index, 0] - targets[row]
        by_values[index, 0] = 2 * weight * error / len(rows)
        total += error * error
    return total / len(rows)
