"""All of `ppo` but its update: the parts that its options ask for, and acting."""

from typing import Any

import numpy as np
from numpy import ndarray

from rlplug import Schedule, StepAgent, Task, Training, Transition, nn
from rlplug.kernels import new_rng
from rlplug_ppo import warm_start
from rlplug_ppo.config import PpoConfig
from rlplug_ppo.distribution import GREEDY, Distribution
from rlplug_ppo.traced import likeliest_action

_USUAL_ROLLOUT = 2048


class PpoBase(nn.DeepAgent, StepAgent):
    """An actor and a critic that share no weights, with their optimiser and rollout. It acts, but does not learn."""

    Config = PpoConfig  # type: ignore[assignment]
    config: PpoConfig
    uses_masks = takes_entry_masks = True
    default_steps = 200_000
    long_episode_options = nn.LONG_EPISODE_OPTIONS
    saved = (
        *("actor", "critic", "log_std", "rewards", "returns", "optimiser", "rollout"),
        *("foresight", "noise", "period", "steps", "updates"),
    )
    warm_options = warm_start.OPTIONS
    inherited_options = (*nn.DeepAgent.inherited_options, "scale_rewards")
    take_over, imitate = warm_start.take_over, warm_start.imitate

    def __init__(self, task: Task, config: PpoConfig) -> None:
        super().__init__(task, config)
        pixels = bool(task.observations.images)
        rate = (2.5e-4 if pixels else 1e-3) / (2 if task.is_warm else 1)
        self.learning_rate = config.learning_rate or Schedule.falling(rate, task.steps)
        least = min(512, max(task.steps // 4, 32)) if task.is_warm else 32  # noise would undo a good start
        usual = min(_USUAL_ROLLOUT, max(task.steps // 50, least))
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
        self.rewards, self.foresight = nn.RewardScale(), nn.Foresight(config)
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
        self._is_in_run = False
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

    def learn(self, training: Training) -> None:
        self._is_in_run = True  # the core's loop plays just what was drawn, which spares each step a check
        try:
            super().learn(training)
        finally:
            self._is_in_run = False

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

    def explore(self, obs: Any, mask: Any = None, env_index: int = 0) -> Any:
        if mask is not None or self.task.mask_source:
            mask = self.task.mask_for(obs, mask)
        action, self._draws[env_index] = self.distribution.draw(self.actor.one(obs), 0, mask, self.noise)
        return action

    def explore_batch(self, observations: list[Any], masks: list[Any]) -> list[Any]:
        outputs, actions = self.actor(observations), [None] * len(observations)
        for row in range(len(observations)):
            actions[row], self._draws[row] = self.distribution.draw(outputs, row, masks[row], self.noise)
        return actions

    def _draw_behind(self, transition: Transition) -> ndarray:
        """What `explore` drew for this step. In a user's own loop, the action may have come from elsewhere."""
        draw = self._draws.pop(transition.env_index, None)
        distribution = self.distribution
        if draw is not None and (self._is_in_run or distribution.leads_to(draw, transition.action)):
            return draw[: distribution.draw_size]
        return distribution.draw_of(transition.action, self.task.mask_for(transition.obs, transition.mask))

    def _values(self, obs: Any) -> ndarray:
        """The critic's values (rows,), in the environment's own unit."""
        shift, scale = self.returns.affine[:, 0].tolist()
        return self.critic(obs)[:, 0] / scale + shift

    def summary(self) -> dict[str, Any]:
        return {"updates": self.updates, **self.foresight.summary(), **super().summary()}
