"""PPO: gather a rollout, then make its better actions likelier, each by no more than a set share."""

import math
from typing import Any

import numpy as np
from numpy import ndarray

from rlplug import RlplugError, Schedule, StepAgent, Task, Transition, nn
from rlplug.kernels import FixedTypes, lean, new_rng
from rlplug_ppo.config import PpoConfig
from rlplug_ppo.distribution import GREEDY, Distribution
from rlplug_ppo.traced import likeliest_action

_USUAL_ROLLOUT = 2048


class Ppo(nn.DeepAgent, StepAgent):
    """Proximal policy optimisation, with an actor and a critic that share no weights."""

    Config = PpoConfig  # type: ignore[assignment]
    config: PpoConfig
    uses_masks = takes_entry_masks = True
    default_steps = 200_000
    saved = (
        *("actor", "critic", "log_std", "rewards", "returns", "optimiser", "rollout"),
        *("noise", "period", "steps", "updates"),
    )
    search_space = {
        "learning_rate": [{"start": start, "end": 0} for start in (3e-4, 1e-3, 3e-3)],
        "n_steps": [256, 512, 2048],
        "gae_lambda": [0.8, 0.9, 0.95, 0.98],
        "ent_coef": [0.0, 0.003, 0.01, 0.03],
    }

    def __init__(self, task: Task, config: PpoConfig) -> None:
        super().__init__(task, config)
        pixels = bool(task.observations.images)
        falling = Schedule(start=2.5e-4 if pixels else 1e-3, end=0, steps=max(task.steps, 1), fraction=None)
        self.learning_rate = config.learning_rate or falling
        self.n_envs, self.subprocesses = config.n_envs, config.subprocesses
        usual = min(_USUAL_ROLLOUT, max(task.steps // 50, 32))
        self.period = (config.n_steps or max(usual // config.n_envs, 1)) * config.n_envs
        """The steps in a rollout, over all copies."""

        self.distribution = Distribution(task, config.log_std_init)
        self.log_std = self.distribution.log_std
        shape: dict[str, Any] = {"batch_size": config.batch_size}
        if config.net_arch is None and not pixels:
            shape["net_arch"] = [64, 64]
        self.actor = nn.Network(
            task, self.distribution.n_outputs, self.rng, config, output_scale=0.01, **shape
        )
        self.critic = nn.Network(
            task, 1, self.rng, config, normalizer=self.actor.normalizer, output_scale=0.01, **shape
        )
        self.rewards = nn.RewardScale(task)
        self.returns = nn.Normalizer(1, robust=False)
        """The critic's output is a return, standardised by this."""
        self.optimiser = nn.Optimiser(
            [self.actor, self.critic, self.log_std], config.max_grad_norm, epsilon=1e-5
        )
        self.rollout = nn.Rollout(
            task,
            max(self.period, _USUAL_ROLLOUT),  # a run that is extended keeps its period
            gamma=config.gamma,
            action_shape=(self.distribution.draw_size,),
            mask_size=0,
        )
        self.noise = new_rng(self.rng)
        self.steps = self.updates = 0
        self._draws: dict[int, ndarray] = {}
        """For each copy, what was drawn for the step that it is taking."""

    @classmethod
    def unfit(cls, task: Task, config: PpoConfig) -> str | None:
        actions = task.actions
        return (
            actions.why_not_bounded()
            or (None if actions.sizes or actions.n_numbers else "its actions leave nothing to choose")
            or nn.Network.unfit(task, config, actions.offsets[-1] + actions.n_numbers)
        )

    @classmethod
    def suitability(cls, task: Task) -> float:
        return 1

    def act(self, obs: Any, mask: Any = None) -> Any:
        return self.distribution.draw(self.actor.one(obs), 0, self.task.mask_for(obs, mask), GREEDY)[0]

    def traced_act(self, obs: Any, mask: Any, graph: Any) -> Any:
        return likeliest_action(self.task.actions, self.actor.one(obs)[0], mask)

    def sampling_policy(self, rng: np.random.Generator) -> Any:
        task, noise = self.task, new_rng(rng)

        def sample(obs: Any, mask: Any = None) -> Any:
            obs = task.checked(obs)
            return self.distribution.draw(self.actor.one(obs), 0, task.mask_for(obs, mask), noise)[0]

        return sample

    def value_estimate(self, obs: Any, mask: Any) -> float:
        return float(self._values([obs])[0])

    def explore(self, obs: Any, mask: Any = None) -> Any:
        if mask is not None or self.task.mask_source:
            mask = self.task.mask_for(obs, mask)
        action, self._draws[0] = self.distribution.draw(self.actor.one(obs), 0, mask, self.noise)
        return action

    def explore_batch(self, observations: list[Any], masks: list[Any]) -> list[Any]:
        outputs, actions = self.actor(observations), [None] * len(observations)
        for row in range(len(observations)):
            actions[row], self._draws[row] = self.distribution.draw(outputs, row, masks[row], self.noise)
        return actions

    def observe(self, transition: Transition) -> None:
        draw = self._draws.pop(transition.env_index, None)
        if draw is None or len(draw) != self.distribution.draw_size:
            draw = self.distribution.draw_of(
                transition.action, self.task.mask_for(transition.obs, transition.mask)
            )
        self.rollout.add(transition, draw)
        self.rewards.observe(transition)
        self.steps += 1
        if len(self.rollout) >= self.period:
            self._learn_from_rollout()
            self.rollout.clear()

    def _values(self, obs: Any) -> ndarray:
        """The critic's values (rows,), in the environment's own unit."""
        shift, scale = self.returns.affine[:, 0].tolist()
        return self.critic(obs)[:, 0] / scale + shift

    def _advantages_and_targets(self) -> tuple[ndarray, ndarray]:
        """For each row of the rollout: how much better than usual its action was, and what the critic should give."""
        config, rewards = self.config, self.rewards
        rewards.refresh()
        in_units = self.rollout.advantages(
            lambda obs: self._values(obs) / rewards.unit, config.gae_lambda, rewards
        )
        advantages, returns = (numbers * rewards.unit for numbers in in_units)
        self.log(value=returns.mean())
        if config.scale_rewards:
            self.returns.update(returns[:, None])
        shift, scale = self.returns.affine[:, 0].tolist()
        if config.normalize_advantage == "rollout" and len(advantages) > 1:
            advantages = (advantages - advantages.mean()) / max(
                advantages.std(), rewards.prize_noise, 1e-6 / scale
            )
        else:
            advantages *= scale
        return advantages, (returns - shift) * scale

    def _learn_from_rollout(self) -> None:
        config, rollout, distribution = self.config, self.rollout, self.distribution
        if self.actor.normalizer:
            rollout.feed(self.actor.normalizer)
        advantages, targets = self._advantages_and_targets()
        draws, old_log_p = rollout.actions(), np.empty(len(rollout))
        for rows, obs in rollout.minibatches(256):
            old_log_p[rows] = distribution.evaluate(self.actor(obs), draws, rows)[0]

        # The schedules stand where the rollout began, so that the last one counts too.
        began = self.steps - len(rollout)
        rate, clip_range = self.learning_rate(began), config.clip_range(began)
        ent_coef, vf_coef, standardise = config.ent_coef, config.vf_coef, config.normalize_advantage is True
        most_kl = 1.5 * (config.target_kl or math.inf)
        measures = []
        for rows, obs in rollout.minibatches(config.batch_size, self.rng, config.n_epochs):
            log_p, entropy = distribution.evaluate(self.actor.forward(obs), draws, rows)
            by_log_p = np.empty(len(rows))
            kl, clipped = clipped_loss.call(
                log_p, old_log_p, advantages, rows, clip_range, standardise, by_log_p
            )
            if kl > most_kl:
                break
            self.actor.backward(distribution.backward(by_log_p, -ent_coef, draws, rows))
            values = self.critic.forward(obs)
            loss = squared_error.call(values, targets, rows, vf_coef, values)
            self.critic.backward(values)
            self.optimiser.step(rate)
            measures.append((loss, entropy, kl, clipped))

        self.updates += len(measures)
        if measures:
            means = dict(zip(("loss", "entropy", "approx_kl", "clip_fraction"), np.mean(measures, axis=0)))
            if not math.isfinite(sum(means.values())):
                raise RlplugError(f"Training diverged by step {self.steps}. Lower the learning_rate.")
            self.log(**means)
        if len(self.log_std.flat):
            self.log(exploration=math.exp(min(self.log_std.flat.mean(), 20)))

    def summary(self) -> dict[str, Any]:
        return {"updates": self.updates, **super().summary()}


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
