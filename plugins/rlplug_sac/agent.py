"""SAC: two critics learn what actions are worth, and an actor climbs their estimate but keeps some entropy.

Q is the critics' mean, moved towards the lower of the two by `pessimism`. The critics learn in units of a
typical reward, so within an update all values and rewards are in those.
"""

import math

from numpy import ndarray

from rlplug import RlplugError, Task, Transition, nn
from rlplug.kernels import FixedTypes, lean
from rlplug_sac import warm_start
from rlplug_sac.base import SacBase
from rlplug_sac.squashed import Draw

_LOG_PERIOD = 16  # of the actor's updates
_CAUTIOUS_SPAN = 3  # warm-ups


class Sac(SacBase):
    """Soft actor-critic."""

    search_space = {
        "learning_rate": [{"start": start, "end": 0} for start in (3e-4, 1e-3, 2e-3, 5e-3)],
        "tau": {"low": 0.003, "high": 0.05, "log": True},
        "n_steps": [1, 3, 5],
        "train_freq": [1, 2, 4],
    }

    @classmethod
    def suitability(cls, task: Task) -> float:
        return 3

    def observe(self, transition: Transition) -> None:
        self.remember(transition)
        self.steps += 1
        if self.steps % self.period == 0 and self.steps > self.warm_up:
            self.rewards.refresh()
            for _ in range(self._n_updates):
                self._update(self.next_batch())

    def _update(self, batch: nn.Batch) -> None:
        config, rate = self.config, self.learning_rate(self.steps)
        alpha = math.exp(min(self.log_alpha.flat[0], 80))
        self.updates += 1
        loss = self.critic_gradients(batch, alpha)
        if not math.isfinite(loss):
            raise RlplugError(f"Training diverged by step {self.steps}. Lower the learning_rate.")
        self.optimisers[0].step(rate)
        if self.updates % config.target_update_interval == 0:
            for target in self.targets:
                target.follow(config.tau)
        if self.updates % config.policy_delay:
            return

        value, entropy = self.actor_gradient(batch, alpha)
        if isinstance(config.ent_coef, str):
            self.log_alpha.backward([entropy - self.target_entropy])
        if self.lessons:
            warm_start.hold_to_lessons(self)
        self.optimisers[1].step(rate)
        if config.act_with_target:
            self.slow_actor.follow(max(0.02, min(1, 4 * config.policy_delay / self.updates)))
        if self.updates // config.policy_delay % _LOG_PERIOD == 1:
            self.log(loss=loss, value=value * self.rewards.unit, entropy=entropy, exploration=alpha)

    def critic_gradients(self, batch: nn.Batch, alpha: float) -> float:
        """Give each critic the gradient of half its mean squared error from r + γ (Q̂(s′, a′) − α log π(a′)).

        Returns the sum of those losses.
        """
        later = Draw(self.actor(batch.next_obs), self.rng)
        first, second = [target(batch.next_obs, later.action) for target in self.targets]
        loss = 0.0
        for critic in self.critics:
            errors = critic.forward(batch.obs, batch.action)
            loss += _soft_errors.call(
                errors, batch.reward, batch.discount, first, second, later.log_p, alpha, self.config.pessimism
            )
            critic.backward(errors)
        return loss

    def actor_gradient(self, batch: nn.Batch, alpha: float) -> tuple[float, float]:
        """Give the actor the gradient of the mean of α log π(a) − Q(s, a) + caution |μ(s)|².

        Returns the mean of Q, and the entropy.
        """
        draw = Draw(self.actor.forward(batch.obs), self.rng)
        by_q = [critic.forward(batch.obs, draw.action) for critic in self.critics]
        value, entropy = _climb.call(*by_q, draw.log_p, self.config.pessimism)
        first, second = (
            critic.backward(slopes, weights=False, extra=True) for critic, slopes in zip(self.critics, by_q)
        )
        by_outputs = draw.backward(first + second, alpha / len(batch))
        if self.steps < _CAUTIOUS_SPAN * self.warm_up and not self.task.is_warm:
            # Young critics send the actor to the bounds, from where it gathers little but mishaps.
            caution = self.config.caution * (1 - self.steps / (_CAUTIOUS_SPAN * self.warm_up))
            by_outputs[:, : draw.means.shape[1]] += 2 * caution / len(batch) * draw.means
        self.actor.backward(by_outputs)
        return value, entropy


@FixedTypes
@lean
def _soft_errors(
    q: ndarray,
    reward: ndarray,
    discount: ndarray,
    first: ndarray,
    second: ndarray,
    log_p: ndarray,
    alpha: float,
    pessimism: float,
) -> float:
    """Replace `q` by the gradient of half its mean squared error, and give that loss.

    `q` and the two target critics' values are (rows, 1), and the rest (rows,).
    """
    rows, loss = len(q), 0.0
    for row in range(rows):
        share = _share_of_first(first[row, 0], second[row, 0], pessimism)
        later = share * first[row, 0] + (1 - share) * second[row, 0] - alpha * log_p[row]
        error = q[row, 0] - (reward[row] + discount[row] * later)
        q[row, 0] = error / rows
        loss += 0.5 * error * error
    return loss / rows


@FixedTypes
@lean
def _climb(first: ndarray, second: ndarray, log_p: ndarray, pessimism: float) -> tuple[float, float]:
    """Replace two values (rows, 1) by the gradient of −mean(Q). Gives that mean, and the entropy."""
    rows, value, entropy = len(first), 0.0, 0.0
    for row in range(rows):
        share = _share_of_first(first[row, 0], second[row, 0], pessimism)
        value += share * first[row, 0] + (1 - share) * second[row, 0]
        entropy -= log_p[row]
        first[row, 0], second[row, 0] = -share / rows, (share - 1) / rows
    return value / rows, entropy / rows


@lean
def _share_of_first(first: float, second: float, pessimism: float) -> float:
    """How much the first of two critics' values counts."""
    return (1 + pessimism) / 2 if first <= second else (1 - pessimism) / 2
