"""Soft actor-critic: two critics learn Q-values, and an actor climbs their estimate but keeps some entropy.

Q is the critics' mean, moved towards the lower of the two by `pessimism`. The critics learn in units of a
typical reward, so within an update all values and rewards are in those.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy import ndarray

from rlplug import Demonstration, RlplugError, Schedule, StepAgent, Task, Transition, Transitions, nn
from rlplug.kernels import FixedTypes, lean
from rlplug_sac import migrations
from rlplug_sac.config import SacConfig
from rlplug_sac.distribution import Draw

_LOG_PERIOD = 16  # of the actor's updates
_CAUTIOUS_SPAN = 3  # times `learning_starts`
_ANNEALING_STEPS = 10_000  # in which the entropy's weight falls about thirtyfold
_LONGEST_HOLD = 100  # steps
_IMITATION_LOG_STD, _IMITATION_WEIGHT = -2.0, 10.0
_LEAST_IMITATION_UPDATES, _MOST_IMITATION_UPDATES = 1_000, 4_000
_NEAR_BOUND = 0.995  # tanh reaches the bounds themselves only at infinity


class Sac(nn.DeepAgent, StepAgent):
    """Soft actor-critic, with an actor, two critics and a target network for each."""

    Config = SacConfig  # type: ignore[assignment]
    config: SacConfig
    default_steps = 50_000
    saved = (
        *("actor", "target_actor", "critics", "target_critics", "log_alpha"),
        *("critic_optimiser", "actor_optimiser", "replay", "lessons", "rewards"),
        *("steps", "updates", "warm_up", "held"),
    )
    inherited_options = (*nn.DeepAgent.inherited_options, "actor_net_arch", "scale_rewards")
    # Such a run is often short, its learning rate is low, and its critics are not young.
    warm_options = {"train_freq": 1, "caution": 0.0}
    search_space = {
        "learning_rate": [{"start": start, "end": 0} for start in (3e-4, 1e-3, 2e-3, 5e-3)],
        "tau": {"low": 0.003, "high": 0.05, "log": True},
        "n_steps": [1, 3, 5],
        "train_freq": [1, 2, 4],
    }

    @classmethod
    def unfit(cls, task: Task, config: SacConfig) -> str | None:
        actions = task.actions
        if actions.sizes or not actions.n_numbers:
            return f"it needs continuous actions, and these are {task.action_space}"
        most = actions.n_numbers * math.log(2)
        if config.target_entropy != "auto" and not config.target_entropy < most:
            return f"target_entropy is {config.target_entropy}, and even random actions have only {most:.2f}"
        return actions.why_not_bounded() or nn.Network.unfit(task, config, 2 * actions.n_numbers)

    @classmethod
    def suitability(cls, task: Task) -> float:
        return 3

    @classmethod
    def default_options(cls, task: Task, config: SacConfig, source: Self | None) -> dict[str, Any]:
        images = bool(task.observations.images)
        rate = (3e-4 if images else 2e-3) / (4 if task.is_warm else 1)
        batch_size = config.batch_size if "batch_size" in config.model_fields_set or not images else 32
        defaults: dict[str, Any] = super().default_options(task, config, source) | {
            "learning_rate": Schedule.falling(rate, task.steps),
            "batch_size": batch_size,
            "learning_starts": min(5000, task.steps // 10),
            "gradient_steps": config.n_envs,
            "target_entropy": -task.actions.n_numbers / 2,
        }
        if defaults["hindsight"]:  # relabelled steps teach something from the first episode on
            defaults["learning_starts"] = min(500, defaults["learning_starts"])
        learning_starts = (
            config.learning_starts
            if "learning_starts" in config.model_fields_set
            else defaults["learning_starts"]
        )
        defaults["one_step_until"] = 0 if task.is_warm else learning_starts + _ANNEALING_STEPS
        # The actor is smaller than critics of the usual size, and otherwise like them.
        usual = super().default_options(task, config.model_copy(update={"net_arch": None}), source)[
            "net_arch"
        ]
        is_small = defaults["net_arch"] == usual and not images
        defaults["actor_net_arch"] = [64, 64] if is_small else defaults["net_arch"]
        if task.is_warm:  # a wide policy would leave a good start
            defaults["ent_coef"] = "auto_0.01"
        if source:
            defaults["ent_coef"] = f"auto_{max(source.alpha, 1e-30)}"
            # The critics would learn a handful of steps by heart, and forget the rest.
            defaults["learning_starts"] = max(defaults["learning_starts"], 2 * batch_size)
        return defaults

    def __init__(self, task: Task, config: SacConfig) -> None:
        super().__init__(task, config)
        size = task.actions.n_numbers
        self.learning_rate = config.learning_rate.fixed(task.steps).function()
        self.batch_size = config.batch_size
        period = config.train_freq * config.n_envs
        n_updates = period if config.gradient_steps == -1 else config.gradient_steps
        rounds = math.gcd(n_updates, config.n_envs)
        self.period, self._n_updates = period // rounds, n_updates // rounds
        """The transitions between two rounds of updates, and the updates in a round."""
        self.target_entropy = -size if config.target_entropy == "auto" else config.target_entropy

        shared: dict[str, Any] = {"batch_size": self.batch_size}
        self.actor = nn.Network(
            task, 2 * size, self.rng, config, output_scale=0.01, net_arch=config.actor_net_arch, **shared
        )
        self.target_actor = nn.Target(self.actor)
        shared["normalizer"] = self.actor.normalizer
        self.critics = [nn.Network(task, 1, self.rng, config, n_extra=size, **shared) for _ in range(2)]
        self.target_critics = [nn.Target(critic) for critic in self.critics]
        self.log_alpha = nn.Parameter([math.log(max(config.first_ent_coef, 1e-30))])
        self.critic_optimiser = nn.Optimiser(self.critics)
        self.actor_optimiser = nn.Optimiser([self.actor, self.log_alpha])
        self.rewards = nn.RewardScale()
        self.replay = nn.Replay(
            task,
            config.buffer_size,
            self.rng,
            gamma=config.gamma,
            n_steps=config.n_steps,
            n_envs=config.n_envs,
            action_shape=(size,),
            normalizer=self.actor.normalizer,
            hindsight=config.hindsight,
            n_sampled_goal=config.n_sampled_goal,
            reward_scale=self.rewards if config.scale_rewards else None,
        )
        self.lessons = nn.Lessons(task, (size,))
        self.steps = self.updates = 0
        self.warm_up = config.learning_starts
        """The steps before the first update. Demonstrations shorten it."""
        self.held: list[Any] = []
        """For each environment in the warm-up: which dimension is held, at what, and for how many more steps."""

    @property
    def alpha(self) -> float:
        """The entropy's weight."""
        return math.exp(min(self.log_alpha.flat[0], 80))

    # Acting

    def act(self, obs: Any, mask: Any = None) -> Any:
        return self.task.actions.compose((), self._mode(obs)[0])

    def _mode(self, obs: Any) -> ndarray:
        actor = self.target_actor if self.config.act_with_target else self.actor
        return np.tanh(actor.one(obs)[:, : self.task.actions.n_numbers])

    def sampling_policy(self, rng: np.random.Generator) -> Callable[..., Any]:
        task = self.task
        return lambda obs, mask=None: task.actions.compose(
            (), Draw(self.actor.one(task.checked(obs)), rng).action[0]
        )

    def value_estimate(self, obs: Any, mask: Any) -> float:
        action = self._mode(obs)
        return self._real_value(float(np.mean([critic([obs], action) for critic in self.critics])))

    def _real_value(self, value: float) -> float:
        return value * self.rewards.unit + self.rewards.offset_value(self.config.gamma)

    @property
    def _warms_up(self) -> bool:
        return self.steps < self.warm_up and not self.task.is_warm

    @property
    def _explores_widely(self) -> bool:
        return self.steps < self.config.one_step_until

    def explore(self, obs: Any, mask: Any = None) -> Any:
        values = self._random_action(0) if self._warms_up else Draw(self.actor.one(obs), self.rng).action[0]
        return self.task.actions.compose((), values)

    def explore_batch(self, observations: list[Any], masks: list[Any]) -> list[Any]:
        if self._warms_up:
            rows: Any = map(self._random_action, range(len(observations)))
        else:
            rows = Draw(self.actor(observations), self.rng).action
        return [self.task.actions.compose((), values) for values in rows]

    def explore_arrays(self, obs: Any, mask: Any, env_index: ndarray) -> Any:
        if self._warms_up:
            values = np.array([*map(self._random_action, env_index.tolist())])
        else:
            values = Draw(self.actor.of_arrays(obs), self.rng).action
        return self.task.actions.compose_batch(values[:, :0], values)

    def _random_action(self, env_index: int) -> ndarray:
        """Return a random action. One dimension is held for a heavy-tailed time, to get further than jitter does.

        Holding them all would throw a body of many joints on its back, and teach it to get along there.
        """
        values = self.rng.uniform(-1, 1, self.task.actions.n_numbers)
        self.held += [[0, 0.0, 0]] * (env_index + 1 - len(self.held))
        which, value, left = self.held[env_index]
        if not left:
            which, value = int(self.rng.integers(len(values))), float(values[0])
            left = min(self.rng.zipf(2), _LONGEST_HOLD)
        values[which], self.held[env_index] = value, [which, value, left - 1]
        return values

    # Learning

    def observe(self, transition: Transition) -> None:
        self._store(transition)
        self.steps += 1
        if self.steps % self.period == 0:
            self._learn()

    def observe_arrays(self, transitions: Transitions) -> None:
        actions = self.task.actions.batch_numbers(transitions.action, len(transitions))
        self.replay.add_arrays(transitions, actions, np.full(len(actions), self._explores_widely))
        if self.config.scale_rewards:
            self.rewards.observe_arrays(transitions)
        first, last = self.steps, self.steps + len(transitions)
        for step in range(first + self.period - first % self.period, last + 1, self.period):
            self.steps = step
            self._learn()
        self.steps = last

    def _learn(self) -> None:
        if self.steps > self.warm_up:
            self._refresh_targets()
            for _ in range(self._n_updates):
                self._update(self._next_batch())

    def _refresh_targets(self) -> None:
        self.rewards.refresh()
        self.replay.reward_offset = self.rewards.offset

    def _store(self, transition: Transition) -> None:
        self.replay.add(transition, self.task.actions.numbers(transition.action), self._explores_widely)
        if self.config.scale_rewards:
            self.rewards.observe(transition)

    def _next_batch(self) -> nn.Batch:
        return self.replay.sample(self.batch_size, self.rewards.unit, reuse=True)

    def _update(self, batch: nn.Batch) -> None:
        config, rate, alpha = self.config, self.learning_rate(self.steps), self.alpha
        self.updates += 1
        loss = self.critic_gradients(batch, alpha)
        if not math.isfinite(loss):
            raise RlplugError(f"Training diverged by step {self.steps}. Lower the learning_rate.")
        self.critic_optimiser.step(rate)
        if self.updates % config.target_update_interval == 0:
            for target in self.target_critics:
                target.follow(config.tau)
        if self.updates % config.policy_delay:
            return

        value, entropy = self.actor_gradient(batch, alpha)
        if isinstance(config.ent_coef, str):
            self.log_alpha.backward([entropy - self.target_entropy])
        if self.lessons:
            self._add_imitation_gradient()
        self.actor_optimiser.step(rate)
        if config.act_with_target:
            self.target_actor.follow(max(0.02, min(1, 4 * config.policy_delay / self.updates)))
        if self.updates // config.policy_delay % _LOG_PERIOD == 1:
            self.log(loss=loss, value=self._real_value(value), entropy=entropy, exploration=alpha)

    def critic_gradients(self, batch: nn.Batch, alpha: float) -> float:
        """Give each critic the gradient of half its mean squared error from r + γ (Q̂(s′, a′) − α log π(a′)).

        Returns the sum of those losses.
        """
        later = Draw(self.actor(batch.next_obs), self.rng)
        first, second = [target(batch.next_obs, later.action) for target in self.target_critics]
        loss = 0.0
        for critic in self.critics:
            errors = critic.forward(batch.obs, batch.action)
            loss += _critic_loss.call(
                errors, batch.reward, batch.discount, first, second, later.log_p, alpha, self.config.pessimism
            )
            critic.backward(errors)
        return loss

    def actor_gradient(self, batch: nn.Batch, alpha: float) -> tuple[float, float]:
        """Give the actor the gradient of the mean of α log π(a) − Q(s, a) + caution |μ(s)|².

        Returns the mean of Q, and the entropy.
        """
        draw = Draw(self.actor.forward(batch.obs), self.rng)
        grad_q = [critic.forward(batch.obs, draw.action) for critic in self.critics]
        value, entropy = _actor_loss.call(*grad_q, draw.log_p, self.config.pessimism)
        first, second = (
            critic.backward(gradient, weights=False, extra=True)
            for critic, gradient in zip(self.critics, grad_q)
        )
        grad_outputs = draw.backward(first + second, alpha / len(batch))
        if self.steps < _CAUTIOUS_SPAN * self.warm_up:
            # Young critics send the actor to the bounds, from where it gathers little but mishaps.
            caution = self.config.caution * (1 - self.steps / (_CAUTIOUS_SPAN * self.warm_up))
            grad_outputs[:, : draw.means.shape[1]] += 2 * caution / len(batch) * draw.means
        self.actor.backward(grad_outputs)
        return value, entropy

    # Warm starts

    def take_over(self, state: dict[str, Any]) -> None:
        """Take the source's networks and statistics. The entropy's weight starts where `ent_coef` says."""
        super().take_over(state | {"log_alpha": self.log_alpha.state_dict()})

    def imitate(self, demonstrations: Sequence[Demonstration]) -> None:
        """Fit the actor to the advice, while the critics learn its values."""
        self.lessons.fill(demonstrations, lambda step: self.task.actions.numbers(step.advice), self.rng)
        for step in demonstrations:
            self._store(step)
        self._refresh_targets()
        rate, alpha = self.learning_rate(0), self.config.first_ent_coef
        updates = min(max(len(demonstrations) // 2, _LEAST_IMITATION_UPDATES), _MOST_IMITATION_UPDATES)
        for update in range(updates):
            self.critic_gradients(self._next_batch(), alpha)
            self.critic_optimiser.step(2 * rate)
            for target in self.target_critics:
                target.follow(0.05)
            self._add_imitation_gradient()
            self.actor_optimiser.step(4 * rate * (1 - update / updates))
        self.target_actor.follow(1.0)
        self.updates += updates
        self.warm_up = max(self.warm_up - len(demonstrations), 0)

    def _add_imitation_gradient(self) -> None:
        """Add a gradient that draws the actor's mode to the advice, and its deviation to a small one."""
        batch, weight = self.lessons.draw(self.batch_size, self.steps)
        means, log_stds = np.hsplit(self.actor.forward(batch.obs), 2)
        # Without tanh's derivative as a factor, an action that is stuck at the wrong bound still moves.
        grad_means = np.tanh(means) - np.clip(batch.action, -_NEAR_BOUND, _NEAR_BOUND)
        grad_log_stds = 0.01 * (log_stds - _IMITATION_LOG_STD)
        self.actor.backward(
            np.hstack([grad_means, grad_log_stds]) * (_IMITATION_WEIGHT * weight / len(batch))
        )

    # Saving

    def summary(self) -> dict[str, Any]:
        return {"updates": self.updates, **super().summary()}

    @classmethod
    def migrate_options(cls, options: dict[str, Any], format: int, task: Task) -> dict[str, Any]:
        return migrations.options(super().migrate_options(options, format, task), format, task)

    def migrate_state(self, state: dict[str, Any], format: int) -> dict[str, Any]:
        return migrations.state(state, format)


@FixedTypes
@lean
def _critic_loss(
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
def _actor_loss(first: ndarray, second: ndarray, log_p: ndarray, pessimism: float) -> tuple[float, float]:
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
    """Return how much the first of two critics' values counts."""
    return (1 + pessimism) / 2 if first <= second else (1 - pessimism) / 2
