"""All of `sac` but its update: the parts that its options ask for, and acting."""

import math
from typing import Any

import numpy as np
from numpy import ndarray

from rlplug import Schedule, StepAgent, Task, Transition, nn
from rlplug_sac import warm_start
from rlplug_sac.config import SacConfig
from rlplug_sac.squashed import Draw

_LONGEST_HOLD = 100  # steps


class SacBase(nn.DeepAgent, StepAgent):
    """An actor and two critics, with their slow copies, optimisers and replay. It acts, but does not learn."""

    Config = SacConfig  # type: ignore[assignment]
    config: SacConfig
    default_steps = 50_000
    long_episode_options = nn.LONG_EPISODE_OPTIONS
    saved = (
        *("actor", "slow_actor", "critics", "targets", "log_alpha"),
        *("optimisers", "replay", "lessons", "rewards", "foresight"),
        *("steps", "updates", "warm_up", "held"),
    )
    inherited_options = (*nn.DeepAgent.inherited_options, "scale_rewards")
    warm_options = {"train_freq": 1}  # such a run is often short, and its learning rate is low
    take_over, imitate = warm_start.take_over, warm_start.imitate

    def __init__(self, task: Task, config: SacConfig) -> None:
        super().__init__(task, config)
        pixels, size = bool(task.observations.images), task.actions.n_numbers
        rate = (3e-4 if pixels else 2e-3) / (4 if task.is_warm else 1)
        self.learning_rate = (config.learning_rate or Schedule.falling(rate, task.steps)).function()
        self.batch_size = config.batch_size or (32 if pixels else 128)
        self.warm_up = (
            min(5000, task.steps // 10) if config.learning_starts is None else config.learning_starts
        )
        self.period = config.train_freq * config.n_envs
        """The transitions between two rounds of updates."""
        steps, entropy = config.gradient_steps, config.target_entropy
        self._n_updates = config.n_envs if steps is None else self.period if steps == -1 else steps
        self.target_entropy = -size / 2 if entropy is None else -size if entropy == "auto" else entropy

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
        self.rewards, self.foresight = nn.RewardScale(), nn.Foresight(config)
        self.replay = nn.Replay(
            task,
            config.buffer_size,
            self.rng,
            gamma=config.gamma,
            n_envs=config.n_envs,
            action_shape=(size,),
            normalizer=self.actor.normalizer,
        )
        self.lessons = nn.Lessons(task, (size,))
        self.steps = self.updates = 0
        self.held: list[Any] = []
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

    def remember(self, transition: Transition) -> None:
        self.replay.add(transition, self.task.actions.numbers(transition.action))
        if self.config.scale_rewards:
            self.rewards.add(transition.reward)
        if transition.terminated:
            self.foresight.has_terminated = True

    def next_batch(self) -> nn.Batch:
        # Longer returns tell sooner of a fall or a goal, but they also count the cost of exploring.
        self.replay.n_steps = self.config.n_steps or (3 if self.foresight.has_terminated else 1)
        self.replay.gamma = self.foresight.gamma
        return self.replay.sample(self.batch_size, self.rewards.unit, reuse=True)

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
        return float(np.mean([critic([obs], action) for critic in self.critics])) * self.rewards.unit

    @property
    def _warms_up(self) -> bool:
        return self.steps < self.warm_up and not self.task.is_warm

    def explore(self, obs: Any, mask: Any = None) -> Any:
        numbers = self._random_numbers(0) if self._warms_up else Draw(self.actor.one(obs), self.rng).action[0]
        return self.task.actions.compose((), numbers)

    def explore_batch(self, observations: list[Any], masks: list[Any]) -> list[Any]:
        if self._warms_up:
            rows: Any = map(self._random_numbers, range(len(observations)))
        else:
            rows = Draw(self.actor(observations), self.rng).action
        return [self.task.actions.compose((), numbers) for numbers in rows]

    def _random_numbers(self, copy: int) -> ndarray:
        """One of them is held for a heavy-tailed number of steps, which reaches places that jitter does not.

        Holding them all would throw a body of many joints on its back, and teach it to get along there.
        """
        numbers = self.rng.uniform(-1, 1, self.task.actions.n_numbers)
        self.held += [[0, 0.0, 0]] * (copy + 1 - len(self.held))
        which, value, left = self.held[copy]
        if not left:
            which, value = int(self.rng.integers(len(numbers))), float(numbers[0])
            left = min(self.rng.zipf(2), _LONGEST_HOLD)
        numbers[which], self.held[copy] = value, [which, value, left - 1]
        return numbers

    def summary(self) -> dict[str, Any]:
        return {"updates": self.updates, **self.foresight.summary(), **super().summary()}
