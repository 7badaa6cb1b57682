"""SAC: two critics learn what actions are worth, and an actor climbs the lower one while it keeps some entropy.

The critics learn in units of a typical reward, so within an update all values and rewards are in those.
"""

import math
from typing import Any

import numpy as np
from numpy import ndarray

from rlplug import RlplugError, Schedule, StepAgent, Task, Transition, nn
from rlplug.kernels import FixedTypes, lean
from rlplug_sac.config import SacConfig
from rlplug_sac.squashed import Draw

_LOG_PERIOD = 16  # updates
_LONGEST_HOLD = 100  # steps


class Sac(nn.DeepAgent, StepAgent):
    """Soft actor-critic."""

    Config = SacConfig  # type: ignore[assignment]
    config: SacConfig
    default_steps = 50_000
    saved = (
        *("actor", "slow_actor", "critics", "targets", "log_alpha", "optimisers", "replay", "rewards"),
        *("steps", "updates", "warm_up", "held"),
    )
    search_space = {
        "learning_rate": [{"start": start, "end": 0} for start in (3e-4, 1e-3, 2e-3, 5e-3)],
        "tau": {"low": 0.003, "high": 0.05, "log": True},
        "n_steps": [1, 3, 5],
        "train_freq": [1, 2, 4],
    }

    def __init__(self, task: Task, config: SacConfig) -> None:
        super().__init__(task, config)
        pixels, size = bool(task.observations.images), task.actions.n_numbers
        falling = Schedule(start=3e-4 if pixels else 2e-3, end=0, steps=max(task.steps, 1), fraction=None)
        self.learning_rate = (config.learning_rate or falling).function()
        self.batch_size = config.batch_size or (32 if pixels else 128)
        self.warm_up = (
            min(5000, task.steps // 10) if config.learning_starts is None else config.learning_starts
        )
        self.n_envs, self.subprocesses = config.n_envs, config.subprocesses
        self.period = config.train_freq * config.n_envs
        """The transitions between two rounds of updates."""
        self._n_updates = {None: config.n_envs, -1: self.period}.get(
            config.gradient_steps, config.gradient_steps
        )
        self.target_entropy = -size if config.target_entropy == "auto" else config.target_entropy

        shape: dict[str, Any] = {"batch_size": self.batch_size}
        small: dict[str, Any] = {"net_arch": [64, 64]} if config.net_arch is None and not pixels else {}
        self.actor = nn.Network(task, 2 * size, self.rng, config, output_scale=0.01, **shape, **small)
        self.slow_actor = nn.Target(self.actor)
        shape["normalizer"] = self.actor.normalizer
        self.critics = [nn.Network(task, 1, self.rng, config, n_extra=size, **shape) for _ in range(2)]
        self.targets = [*map(nn.Target, self.critics)]
        self.log_alpha = nn.Parameter([math.log(max(config.first_ent_coef, 1e-30))])
        """The log of the entropy's weight."""
        self.optimisers = [nn.Optimiser(self.critics), nn.Optimiser([self.actor, self.log_alpha])]
        self.rewards = nn.RewardScale(task)
        self.replay = nn.Replay(
            task,
            config.buffer_size,
            self.rng,
            gamma=config.gamma,
            n_steps=config.n_steps,
            n_envs=config.n_envs,
            action_shape=(size,),
            normalizer=self.actor.normalizer,
        )
        self.steps = self.updates = 0
        self.held: list[Any] = [[0, 0.0, 0]] * config.n_envs
        """For each copy in the warm-up: which number is held, at what, and for how many more steps."""

    @classmethod
    def unfit(cls, task: Task, config: SacConfig) -> str | None:
        actions = task.actions
        if actions.sizes or not actions.n_numbers:
            return f"it needs continuous actions, and these are {task.action_space}"
        most = actions.n_numbers * math.log(2)
        if config.target_entropy not in (None, "auto") and not config.target_entropy < most:
            return f"target_entropy is {config.target_entropy}, and even random actions have only {most:.2f}"
        return actions.why_not_bounded() or nn.Network.unfit(task, config, 2 * actions.n_numbers)

    @classmethod
    def suitability(cls, task: Task) -> float:
        return 3

    def act(self, obs: Any, mask: Any = None) -> Any:
        return self.task.actions.compose((), self._likeliest(obs)[0])

    def _likeliest(self, obs: Any) -> ndarray:
        actor = self.slow_actor if self.config.act_with_target else self.actor
        return np.tanh(actor.one(obs)[:, : self.task.actions.n_numbers])

    def sampling_policy(self, rng: np.random.Generator) -> Any:
        task = self.task
        return lambda obs, mask=None: task.actions.compose(
            (), Draw(self.actor.one(task.checked(obs)), rng).action[0]
        )

    def value_estimate(self, obs: Any, mask: Any) -> float:
        action = self._likeliest(obs)
        return (
            float(np.minimum(*(critic([obs], action) for critic in self.critics))[0, 0]) * self.rewards.unit
        )

    def explore(self, obs: Any, mask: Any = None) -> Any:
        warm = self.steps >= self.warm_up
        numbers = Draw(self.actor.one(obs), self.rng).action[0] if warm else self._random_numbers(0)
        return self.task.actions.compose((), numbers)

    def explore_batch(self, observations: list[Any], masks: list[Any]) -> list[Any]:
        warm = self.steps >= self.warm_up
        rows = (
            Draw(self.actor(observations), self.rng).action
            if warm
            else map(self._random_numbers, range(len(observations)))
        )
        return [self.task.actions.compose((), numbers) for numbers in rows]

    def _random_numbers(self, copy: int) -> ndarray:
        """One of them is held for a heavy-tailed number of steps, which reaches places that jitter does not.

        Holding them all would throw a body of many joints on its back, and teach it to get along there.
        """
        numbers = self.rng.uniform(-1, 1, self.task.actions.n_numbers)
        which, value, left = self.held[copy]
        if not left:
            which, value, left = (
                int(self.rng.integers(len(numbers))),
                float(numbers[0]),
                min(self.rng.zipf(2), _LONGEST_HOLD),
            )
        numbers[which], self.held[copy] = value, [which, value, left - 1]
        return numbers

    def observe(self, transition: Transition) -> None:
        self.replay.add(transition, self.task.actions.numbers(transition.action))
        if self.config.scale_rewards:
            self.rewards.observe(transition)
        self.steps += 1
        if self.steps % self.period == 0 and self.steps > self.warm_up:
            self.rewards.refresh()
            for _ in range(self._n_updates):
                self._update(self.replay.sample(self.batch_size, self.rewards, reuse=True))

    def _update(self, batch: nn.Batch) -> None:
        config, rate, alpha = (
            self.config,
            self.learning_rate(self.steps),
            math.exp(min(self.log_alpha.flat[0], 80)),
        )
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
        self.optimisers[1].step(rate)
        if config.act_with_target:
            self.slow_actor.follow(max(0.02, min(1, 4 * config.policy_delay / self.updates)))
        if self.updates // config.policy_delay % _LOG_PERIOD == 1:
            self.log(loss=loss, value=value * self.rewards.unit, entropy=entropy, exploration=alpha)

    def critic_gradients(self, batch: nn.Batch, alpha: float) -> float:
        """Give each critic the gradient of half its mean squared error from r + γ (min Q̂(s′, a′) − α log π(a′)).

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
        """Give the actor the gradient of mean(α log π(a) − min Q(s, a)). Returns that Q's mean, and the entropy."""
        draw = Draw(self.actor.forward(batch.obs), self.rng)
        by_q = [critic.forward(batch.obs, draw.action) for critic in self.critics]
        value, entropy = _climb_the_lower.call(*by_q, draw.log_p, self.config.pessimism)
        first, second = (
            critic.backward(slopes, weights=False, extra=True) for critic, slopes in zip(self.critics, by_q)
        )
        self.actor.backward(draw.backward(first + second, alpha / len(batch)))
        return value, entropy

    def summary(self) -> dict[str, Any]:
        return {"updates": self.updates, **super().summary()}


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
def _climb_the_lower(
    first: ndarray, second: ndarray, log_p: ndarray, pessimism: float
) -> tuple[float, float]:
    """Replace two values (rows, 1) by the gradient of −mean(the lower). Gives that mean, and the entropy."""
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
