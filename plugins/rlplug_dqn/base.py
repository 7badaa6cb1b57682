"""All of `dqn` but its update: the parts that its options ask for, acting, and saving."""

from itertools import compress
from typing import Any

import numpy as np

from rlplug import QAgent, Schedule, Task, Transition, nn
from rlplug_dqn import format1
from rlplug_dqn.config import DqnConfig
from rlplug_dqn.head import Head

_LOGS, _LEAST_LOG_PERIOD = 200, 128  # in a run, and in updates
_MANY_NUMBERS = 16
_LONGEST_RISE = 180_000  # steps. A game that needs a long run also needs its horizon early


class DqnBase(nn.DeepAgent, QAgent):
    """A Q-network with its target network, optimiser and replay. It acts, but does not learn."""

    Config = DqnConfig  # type: ignore[assignment]
    config: DqnConfig
    saved = (
        "network",
        "target",
        "optimiser",
        "replay",
        "lessons",
        "rewards",
        "steps",
        "updates",
        "warm_up",
        "gamma_rises_until",
        "latest",
    )
    inherited_options = (*nn.DeepAgent.inherited_options, "dueling", "scale_rewards")

    def __init__(self, task: Task, config: DqnConfig) -> None:
        super().__init__(task, config)
        board = nn.Network.kind(task, config) == "board"
        pixels = bool(task.observations.images)
        rate = (7e-4 if board else 2.5e-4 if pixels else 3e-3) / (3 if task.is_warm else 1)
        self.learning_rate = (config.learning_rate or Schedule.falling(rate, task.steps)).function()
        self.priority_correction = config.priority_correction.function()
        self.batch_size = config.batch_size or (32 if board or pixels else 64)
        self.tau = config.tau or (0.02 if board else 0.05)
        self.warm_up = (
            min(1000, task.steps // 10) if config.learning_starts is None else config.learning_starts
        )
        # Near 1, a wasted step costs less than a network's errors, and a grid world's policy goes in circles.
        usual_gamma = 0.9 if board and not task.is_warm else config.gamma
        self._first_gamma = usual_gamma if config.first_gamma is None else config.first_gamma
        rise = min(int(0.6 * task.steps), _LONGEST_RISE)
        self.gamma_rises_until = rise if self._first_gamma < config.gamma else 0
        self.period = config.train_freq * config.n_envs
        """The transitions between two rounds of updates."""
        # Reading a config is slow enough to matter in what runs at every step.
        self._cuts_returns, self._replays = config.greedy_returns and config.n_steps > 1, config.replay
        self._scales_rewards, self._prioritized = config.scale_rewards, config.prioritized
        self._double, self._huber = config.double and config.target_network, config.loss == "huber"
        self._n_updates = self.period if config.gradient_steps == -1 else config.gradient_steps
        self._target_period = config.target_update_interval if config.target_network else 0
        has_many_numbers = task.observations.n_numbers >= _MANY_NUMBERS and not task.memory
        usual_decay = 0.5 if has_many_numbers else 0.0
        self._input_decay = usual_decay if config.input_decay is None else config.input_decay
        self._log_period = max(task.steps // self.period * self._n_updates // _LOGS, _LEAST_LOG_PERIOD)

        self.head = Head(task.n_actions, config.dueling)
        # Values that start at 0 have no error until a reward comes. Unlearning random ones kills a board's units.
        start: dict[str, Any] = {"batch_size": self.batch_size, "output_scale": 0.0 if board else 1.0}
        self.network = nn.Network(task, self.head.n_outputs, self.rng, config, **start)
        self.target = nn.Target(self.network)
        self.optimiser = nn.Optimiser([self.network], config.max_grad_norm)
        self.rewards = nn.RewardScale()
        self.replay = nn.Replay(
            task,
            config.buffer_size if config.replay else 2 * self.period,
            self.rng,
            gamma=config.gamma,
            n_steps=config.n_steps,
            n_envs=config.n_envs,
            priority_exponent=config.priority_exponent if config.prioritized else None,
            normalizer=self.network.normalizer,
        )
        self.lessons = nn.Lessons(task)
        self.steps = self.updates = 0
        self.latest: list[int] = []
        """Without replay, the slots of the latest period's transitions."""
        # The observations that strategies last chose for, and the Q-values that they saw.
        self._consulted: list[Any] = []
        self._consulted_q: list[list[float]] = []
        self._one_q = np.zeros((1, task.n_actions))

    @classmethod
    def unfit(cls, task: Task, config: DqnConfig) -> str | None:
        return super().unfit(task, config) or nn.Network.unfit(task, config, task.n_actions)

    def _present_gamma(self) -> float:
        """The horizon, 1 / (1 - gamma), grows by a like factor at each step."""
        gamma, share = self.config.gamma, self.steps / self.gamma_rises_until
        if share >= 1:
            return gamma
        return min(1 - (1 - self._first_gamma) ** (1 - share) * max(1 - gamma, 1e-3) ** share, gamma)

    def q_values(self, obs: Any) -> np.ndarray:
        config = self.config
        policy = self.target if config.act_with_target and config.target_network else self.network
        return self.head.real_q(policy.one(obs), self.rewards.unit, np.empty((1, self.task.n_actions)))[0]

    def exploring_q_values(self, obs: Any) -> np.ndarray:
        # Until then all actions tie, so that every strategy tries them evenly.
        if self.updates or self.task.is_warm:
            self.head.real_q(self.network.one(obs), self.rewards.unit, self._one_q)
        if self._cuts_returns:
            self._consulted, self._consulted_q = [obs], self._one_q.tolist()
        return self._one_q[0]

    def exploring_q_batch(self, observations: list[Any]) -> np.ndarray:
        """`exploring_q_values` for an observation of each copy, as (copies, actions), in one forward pass."""
        rows = len(observations)
        q = np.zeros((rows, self._one_q.size))
        if self.updates or self.task.is_warm:
            outputs = self.network.one(observations[0]) if rows == 1 else self.network(observations)
            self.head.real_q(outputs, self.rewards.unit, q)
        if self._cuts_returns:
            self._consulted, self._consulted_q = [*observations], q.tolist()
        return q

    def _explored(self, transition: Transition) -> bool:
        """Whether the action was not a greedy one, by the Q-values that it was chosen on."""
        consulted = self._consulted
        row = transition.env_index if len(consulted) > 1 else 0
        if row < len(consulted) and consulted[row] is transition.obs:
            # Equal integers are one object, and these values will be stale next time.
            q, consulted[row] = self._consulted_q[row], None
        else:
            q = self.exploring_q_values(transition.obs).tolist()
            self._consulted = []
        action, mask = transition.action_index, transition.mask
        best = max(q if mask is None else compress(q, np.asarray(mask).tolist()))
        return 0 <= action < len(q) and q[action] < best  # the replay refuses an index that is out of range

    def _log_update(self, q: np.ndarray, targets: np.ndarray, batch: nn.Batch) -> None:
        """Log a batch's loss in typical rewards, and its actions' mean value in the environment's unit."""
        taken, unit = q[np.arange(len(q)), batch.action], self.rewards.unit
        errors = np.abs(taken - targets)
        losses = np.where(errors > 1, errors - 0.5, errors**2 / 2) if self._huber else errors**2
        mask = None if batch.mask is None else batch.mask[0]
        strategy = self.explorer.curves(q[0] * unit, mask)
        self.log(loss=losses @ batch.weight / len(q), value=taken.sum() * unit / len(q), **strategy)

    def summary(self) -> dict[str, Any]:
        return {"updates": self.updates, **super().summary()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        state = format1.upgraded(state) if format1.is_format1(state) else state
        super().load_state_dict({"gamma_rises_until": 0} | state)  # a run that is older has none
        self._consulted, self._one_q[:] = [], 0
