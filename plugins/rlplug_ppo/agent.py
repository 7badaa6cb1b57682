"""Proximal policy optimisation: gather a rollout, then make its better actions likelier, each within a limit."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy import ndarray

from rlplug import (
    Demonstration,
    RlplugError,
    Schedule,
    StepAgent,
    Task,
    Training,
    Transition,
    Transitions,
    nn,
)
from rlplug.kernels import FixedTypes, lean, new_rng
from rlplug_ppo.config import PpoConfig
from rlplug_ppo.distribution import GREEDY, Distribution, likeliest_action

_METRICS = ("loss", "entropy", "approx_kl", "clip_fraction")
_MANY_ENVS = 64
_FEWEST_STEPS = 16  # of each environment in a rollout, unless the budget is too small for twenty of those
_IMITATION_ENT_COEF = 0.25  # which leaves each other category a probability of about exp(-1 / this)
_IMITATION_UPDATES, _IMITATION_RATE = 4_000, 3e-3


class Ppo(nn.DeepAgent, StepAgent):
    """Proximal policy optimisation, with an actor and a critic that share no weights."""

    Config = PpoConfig  # type: ignore[assignment]
    config: PpoConfig
    uses_masks = takes_entry_masks = True
    default_steps = 200_000
    saved = (
        *("actor", "critic", "log_std", "rewards", "returns", "optimiser", "rollout"),
        *("noise", "steps", "updates"),
    )
    warm_options = {"target_kl": 0.02}
    inherited_options = (*nn.DeepAgent.inherited_options, "scale_rewards")
    search_space = {
        "learning_rate": [{"start": start, "end": 0} for start in (3e-4, 1e-3, 3e-3)],
        "n_steps": [256, 512, 2048],
        "gae_lambda": [0.8, 0.9, 0.95, 0.98],
        "ent_coef": [0.0, 0.003, 0.01, 0.03],
    }

    @classmethod
    def unfit(cls, task: Task, config: PpoConfig) -> str | None:
        actions, log_std = task.actions, config.log_std_init
        if reason := actions.why_not_bounded():
            return reason
        if not (actions.sizes or actions.n_numbers):
            return "its actions leave nothing to choose"
        if isinstance(log_std, list) and len(log_std) != actions.n_numbers:
            return (
                f"log_std_init has {len(log_std)} values for {actions.n_numbers} continuous action dimensions"
            )
        return nn.Network.unfit(task, config, actions.offsets[-1] + actions.n_numbers)

    @classmethod
    def suitability(cls, task: Task) -> float:
        return 1

    @classmethod
    def default_options(cls, task: Task, config: PpoConfig, source: Self | None) -> dict[str, Any]:
        images = bool(task.observations.images)
        rate = (2.5e-4 if images else 1e-3) / (2 if task.is_warm else 1)
        shortest = min(512, max(task.steps // 4, 32)) if task.is_warm else 32  # noise would undo a good start
        rollout = min(2048, max(task.steps // 50, shortest))
        n_steps = max(rollout // config.n_envs, min(_FEWEST_STEPS, task.steps // (20 * config.n_envs)), 1)
        defaults = super().default_options(task, config, source) | {
            "learning_rate": Schedule.falling(rate, task.steps),
            "n_steps": n_steps,
            # Many environments give fresh steps cheaply, so each is used less often and in a larger batch.
            "batch_size": min(max(128, n_steps * config.n_envs // 16), 2**16),
            "n_epochs": 10 if config.n_envs < _MANY_ENVS else 4,
        }
        if task.actions.n_numbers or task.is_warm:  # a Gaussian would only widen, and a good start be lost
            defaults["ent_coef"] = 0.003
        else:  # for longer than that, a long run would learn to make up for its own random actions
            defaults["ent_coef"] = {"start": 0.05, "end": 0.003, "steps": min(max(task.steps, 1), 50_000)}
        if not images:
            defaults["net_arch"] = [64, 64] if config.net_arch is None else config.net_arch
        if source and task.actions.n_numbers:  # with a floor, as a finished run may hardly explore
            defaults["log_std_init"] = source.log_std.value.clip(-2, 2).tolist()
        elif task.is_warm:
            defaults["log_std_init"] = -1.5
        return defaults

    def __init__(self, task: Task, config: PpoConfig) -> None:
        super().__init__(task, config)
        self.learning_rate = config.learning_rate.fixed(task.steps)
        self.period = config.n_steps * config.n_envs
        """The steps in a rollout, over all environments."""
        self.distribution = Distribution(task, config.log_std_init)
        self.log_std = self.distribution.log_std
        shared: dict[str, Any] = {"batch_size": config.batch_size, "output_scale": 0.01}
        self.actor = nn.Network(task, self.distribution.n_outputs, self.rng, config, **shared)
        self.critic = nn.Network(task, 1, self.rng, config, normalizer=self.actor.normalizer, **shared)
        self.rewards = nn.RewardScale()
        self.returns = nn.Normalizer(1, robust=False)
        """The critic's output is a return, standardised by this."""
        self.optimiser = nn.Optimiser(
            [self.actor, self.critic, self.log_std], config.max_grad_norm, epsilon=1e-5
        )
        room = self.period + config.n_envs - 1  # where an environment only resets, a batch has fewer rows
        self.rollout = nn.Rollout(
            task, room, gamma=config.gamma, action_shape=(self.distribution.draw_size,), mask_size=0
        )
        self.noise = new_rng(self.rng)
        self.steps = self.updates = 0
        self._is_in_run = False
        self._draws: dict[int, ndarray] = {}
        """For each environment, what was drawn for the step that it is taking."""
        self._batch_draws: tuple[Any, Any] = None, None
        """The latest batch of observations, and what was drawn for it."""

    # Acting

    def act(self, obs: Any, mask: Any = None) -> Any:
        return self.distribution.draw(self.actor.one(obs), 0, self.task.mask_for(obs, mask), GREEDY)[0]

    def traced_act(self, obs: Any, mask: Any, graph: Any) -> Any:
        return likeliest_action(self.task.actions, self.actor.one(obs)[0], mask)

    def sampling_policy(self, rng: np.random.Generator) -> Callable[..., Any]:
        task, noise = self.task, new_rng(rng)

        def sample(obs: Any, mask: Any = None) -> Any:
            obs = task.checked(obs)
            return self.distribution.draw(self.actor.one(obs), 0, task.mask_for(obs, mask), noise)[0]

        return sample

    def value_estimate(self, obs: Any, mask: Any) -> float:
        return float(self._values([obs])[0]) + self.rewards.offset_value(self.config.gamma)

    def explore(self, obs: Any, mask: Any = None, env_index: int = 0) -> Any:
        if mask is not None or self.task.masked:
            mask = self.task.mask_for(obs, mask)
        action, self._draws[env_index] = self.distribution.draw(self.actor.one(obs), 0, mask, self.noise)
        return action

    def explore_batch(self, observations: list[Any], masks: list[Any]) -> list[Any]:
        outputs, actions = self.actor(observations), [None] * len(observations)
        for row in range(len(observations)):
            actions[row], self._draws[row] = self.distribution.draw(outputs, row, masks[row], self.noise)
        return actions

    def explore_arrays(self, obs: Any, mask: ndarray | None, env_index: ndarray) -> Any:
        actions, draws = self.distribution.draw_batch(self.actor.of_arrays(obs), mask, self.noise)
        self._batch_draws = obs, draws
        return actions

    def _values(self, obs: nn.Inputs | list[Any]) -> ndarray:
        """Return the critic's values (rows,), in the environment's own unit, but without the rewards' offset."""
        shift, scale = self.returns.affine[:, 0].tolist()
        return self.critic(obs)[:, 0] / scale + shift

    # Learning

    def learn(self, training: Training) -> None:
        self._is_in_run = True  # the core's loop plays just what was drawn, which spares each step a check
        try:
            super().learn(training)
        finally:
            self._is_in_run = False

    def observe(self, transition: Transition) -> None:
        self.rollout.add(transition, self._draw_behind(transition))
        self.rewards.observe(transition)
        self.steps += 1
        if len(self.rollout) >= self.period:
            self._learn_from_rollout()

    def observe_arrays(self, transitions: Transitions) -> None:
        obs, draws = self._batch_draws
        if obs is not transitions.obs:
            raise RlplugError("ppo learns only from the batch that its latest explore_arrays was given.")
        self.rollout.add_arrays(transitions, draws)
        self.rewards.observe_arrays(transitions)
        self.steps += len(transitions)
        if len(self.rollout) >= self.period:
            self._learn_from_rollout()

    def _draw_behind(self, transition: Transition) -> ndarray:
        """Return what `explore` drew for this step. In a user's own loop, the action may have come from elsewhere."""
        draw = self._draws.pop(transition.env_index, None)
        distribution = self.distribution
        if draw is not None and (self._is_in_run or distribution.leads_to(draw, transition.action)):
            return draw[: distribution.draw_size]
        return distribution.draw_of(transition.action, self.task.mask_for(transition.obs, transition.mask))

    def _learn_from_rollout(self) -> None:
        if self.config.scale_rewards:
            self.rewards.refresh()
            self.rollout.reward_offset = self.rewards.offset
        if not self.task.is_warm:  # new statistics would change a good policy, by more than clipping allows
            self.rollout.feed(self.actor.normalizer)
        if metrics := [*self._updates()]:
            self.updates += len(metrics)
            means = np.array(metrics).mean(axis=0)
            if not np.isfinite(means).all():
                raise RlplugError(f"Training diverged by step {self.steps}. Lower the learning_rate.")
            self.log(**dict(zip(_METRICS, means)))
        if len(self.log_std.flat):
            self.log(exploration=math.exp(min(float(self.log_std.flat.mean()), 20)))
        self.rollout.clear()

    def _updates(self) -> Iterator[tuple[float, ...]]:
        """Go through the rollout's epochs, and give each update's metrics."""
        config, rollout, distribution = self.config, self.rollout, self.distribution
        draws, old_log_p = rollout.actions(), np.empty(len(rollout))
        for rows, obs in rollout.minibatches(256):
            old_log_p[rows] = distribution.evaluate(self.actor(obs), draws, rows)[0]
        # The schedules stand where the rollout began, so that the last one counts too.
        began = self.steps - len(rollout)
        rate, clip_range, ent_coef = (
            self.learning_rate(began),
            config.clip_range(began),
            config.ent_coef(began),
        )
        standardise, most_kl = config.normalize_advantage is True, 1.5 * (config.target_kl or math.inf)
        # Where nothing happened, standardising would magnify the critic's errors.
        actor_learns = not (config.normalize_advantage == "rollout" and rollout.is_uneventful())

        for epoch in range(config.n_epochs):
            if epoch == 0 or config.fresh_advantages:
                advantages, targets = self._advantages_and_targets(is_first=epoch == 0)
            for rows, obs in rollout.minibatches(config.batch_size, self.rng):
                log_p, entropy = distribution.evaluate(self.actor.forward(obs), draws, rows)
                grad_log_p = np.empty(len(rows))
                kl, clipped = clipped_loss.call(
                    log_p, old_log_p, advantages, rows, clip_range, standardise, grad_log_p
                )
                if kl > most_kl:
                    return
                if actor_learns:
                    self.actor.backward(distribution.backward(grad_log_p, -ent_coef, draws, rows))

                values = self.critic.forward(obs)
                loss = squared_error.call(values, targets, rows, config.vf_coef, values)
                self.critic.backward(values)
                self.optimiser.step(rate)
                yield loss, entropy, kl, clipped

    def _advantages_and_targets(self, is_first: bool) -> tuple[ndarray, ndarray]:
        """Return each row's advantage, and the critic's target."""
        config, rewards = self.config, self.rewards
        in_units = self.rollout.advantages(
            lambda obs: self._values(obs) / rewards.unit, config.gae_lambda, rewards.unit
        )
        advantages, returns = (values * rewards.unit for values in in_units)
        if is_first:
            self.log(value=returns.mean() + rewards.offset_value(config.gamma))
            if config.scale_rewards:
                self.returns.update(returns[:, None])
        shift, scale = self.returns.affine[:, 0].tolist()
        if config.normalize_advantage == "rollout" and len(advantages) > 1:
            spread = max(advantages.std(), 1e-6 / scale)
            return (advantages - advantages.mean()) / spread, (returns - shift) * scale
        return advantages * scale, (returns - shift) * scale

    # Warm starts

    def take_over(self, state: dict[str, Any]) -> None:
        """Take the source's networks and statistics. The deviations start at `log_std_init`."""
        super().take_over(state | {"log_std": self.log_std.state_dict()})

    def imitate(self, demonstrations: Sequence[Demonstration]) -> None:
        """Fit the actor to the advice, short of certainty, and the critic to the returns."""
        distribution, actor, critic = self.distribution, self.actor, self.critic
        steps = nn.Rollout(
            self.task, len(demonstrations), gamma=0, action_shape=(distribution.draw_size,), mask_size=0
        )
        for step in demonstrations:
            steps.add(step, distribution.draw_of(step.advice, step.mask))
        if actor.normalizer:
            steps.feed(actor.normalizer)
        returns = np.array([[step.later_return] for step in demonstrations])
        if self.config.scale_rewards:
            for step in demonstrations:
                self.rewards.observe(step)
            self.rewards.refresh()
            returns[:, 0] -= self.rewards.offset * _discounted_lengths(demonstrations, self.config.gamma)
            self.returns.update(returns)
        shift, scale = self.returns.affine[:, 0].tolist()
        advice, targets = steps.actions(), (returns - shift) * scale

        optimiser = nn.Optimiser([actor, critic])  # without `log_std`, which would shrink to nothing
        updates = min(_IMITATION_UPDATES, len(demonstrations))
        slowdown = 10 if self.task.observations.images else 1
        batches = steps.minibatches(self.config.batch_size, self.rng, epochs=updates)
        for update, (rows, obs) in zip(range(updates), batches):
            distribution.evaluate(actor.forward(obs), advice, rows)
            grad_log_p = np.full(len(rows), -1 / len(rows))
            actor.backward(distribution.backward(grad_log_p, -_IMITATION_ENT_COEF, advice, rows))
            critic.backward((critic.forward(obs) - targets[rows]) / len(rows))
            optimiser.step(_IMITATION_RATE * (1 - update / updates) / slowdown)
        self.log_std.zero_grad()

    # Saving

    def summary(self) -> dict[str, Any]:
        return {"updates": self.updates, **super().summary()}

    @classmethod
    def migrate_options(cls, options: dict[str, Any], format: int, task: Task) -> dict[str, Any]:
        stored = super().migrate_options(options, format, task)
        # In formats 1 and 2, the discount rose from this to `gamma` once an episode had terminated.
        return {name: value for name, value in stored.items() if name != "first_gamma"}


def _discounted_lengths(steps: Sequence[Demonstration], gamma: float) -> ndarray:
    """Return what each step's `later_return` would be if every reward were 1."""
    lengths, later = np.empty(len(steps)), 0.0
    for row, step in reversed([*enumerate(steps)]):
        if step.terminated or step.truncated:
            later = 0.0 if step.terminated or gamma == 1 else 1 / (1 - gamma)
        lengths[row] = later = 1 + gamma * later
    return lengths


@FixedTypes
@lean
def clipped_loss(
    log_p: ndarray, old_log_p: ndarray, advantages: ndarray, rows: ndarray, clip_range: float,
    standardise: bool, grad_log_p: ndarray,
) -> tuple[float, float]:  # fmt: skip
    """Fill `grad_log_p` with the gradient of -mean(min(ratio A, clip(ratio) A)), where ratio = p / old p.

    `log_p` and `grad_log_p` are (rows,), and `rows` picks from the other two. Gives the estimated KL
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
        grad_log_p[index] = 0.0 if far_enough else -advantage * ratio / n
        kl += ratio - 1 - log_ratio
        clipped += abs(ratio - 1) > clip_range
    return kl / n, clipped / n


@FixedTypes
@lean
def squared_error(
    values: ndarray, targets: ndarray, rows: ndarray, weight: float, grad_values: ndarray
) -> float:
    """The loss of `values` (rows, 1) by `targets[rows]`. `grad_values` gets `weight` times its gradient."""
    total = 0.0
    for index, row in enumerate(rows):
        error = values[index, 0] - targets[row]
        grad_values[index, 0] = 2 * weight * error / len(rows)
        total += error * error
    return total / len(rows)
