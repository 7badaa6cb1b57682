"""Deep Q-learning: act, store the transition, and now and then move Q towards its targets.

The network learns in units of a typical reward, so within an update all values and rewards are in those.
"""

import math
from collections.abc import Sequence
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy import ndarray

from rlplug import Demonstration, QAgent, RlplugError, Schedule, Task, Transition, Transitions, nn
from rlplug.kernels import njit
from rlplug_dqn import migrations
from rlplug_dqn.config import DqnConfig
from rlplug_dqn.head import Head

_LOGS, _LEAST_LOG_PERIOD = 200, 128  # in a run, and in updates
_DECAY_PERIOD = 32  # updates
_IMITATION_TEMPERATURE = 0.1  # in typical rewards
_LEAST_IMITATION_UPDATES, _MOST_IMITATION_UPDATES = 1_000, 5_000


class Dqn(nn.DeepAgent, QAgent):
    """Deep Q-learning with a replay and a target network. A variant overrides `targets` or `loss_gradient`."""

    Config = DqnConfig  # type: ignore[assignment]
    config: DqnConfig
    default_exploration = "ez-greedy"
    saved = (
        *("network", "target", "optimiser", "replay", "lessons", "rewards"),
        *("steps", "updates", "warm_up", "gamma_rises_until", "latest"),
    )
    inherited_options = (*nn.DeepAgent.inherited_options, "dueling", "scale_rewards")
    search_space = {
        "learning_rate": [{"start": start, "end": 0} for start in (3e-4, 1e-3, 2e-3, 5e-3)],
        "tau": {"low": 0.005, "high": 0.2, "log": True},
        "n_steps": [1, 3, 5],
        "batch_size": [32, 64, 128],
    }

    @classmethod
    def unfit(cls, task: Task, config: DqnConfig) -> str | None:
        return super().unfit(task, config) or nn.Network.unfit(task, config, task.n_actions)

    @classmethod
    def suitability(cls, task: Task) -> float:
        if task.picked_rows:  # a policy carries over to more rows better than Q-values do
            return 0.5
        # Q-values share nothing between actions, so many combinations are better chosen dimension by dimension.
        return 2.0 if task.n_actions <= (64 if task.actions.is_factored else 1000) else 0.5

    @classmethod
    def default_strategy(cls, task: Task, config: DqnConfig) -> Any:
        # Held actions build up momentum. On a board, where each step counts, they only walk into walls.
        is_own = cls.default_exploration != Dqn.default_exploration
        return (
            cls.default_exploration
            if is_own or nn.Network.kind(task, config) != "board"
            else "epsilon-greedy"
        )

    @classmethod
    def default_options(cls, task: Task, config: DqnConfig, source: Self | None) -> dict[str, Any]:
        board, images = nn.Network.kind(task, config) == "board", bool(task.observations.images)
        rate = (7e-4 if board else 2.5e-4 if images else 3e-3) / (3 if task.is_warm else 1)
        defaults = super().default_options(task, config, source)
        hindsight = config.replay and defaults["hindsight"]
        if "first_gamma" in config.model_fields_set:
            first_gamma = config.first_gamma
        else:  # near 1, a wasted step costs less than a network's errors, so a way to a goal goes in circles
            first_gamma = (
                min(0.9, config.gamma) if (board or hindsight) and not task.is_warm else config.gamma
            )
        return defaults | {
            "hindsight": hindsight,
            "learning_rate": Schedule.falling(rate, task.steps),
            "batch_size": 32 if board or images else 64,
            "gradient_steps": config.n_envs,
            "dueling": not task.picked_rows,  # the offset in a row's score is the state's value already
            "tau": 0.02 if board else 0.05,
            "learning_starts": min(1000, task.steps // 10),
            "first_gamma": first_gamma,
            # A game that needs a long run also needs its horizon early.
            "gamma_rise_steps": min(int(0.6 * task.steps), 180_000) if first_gamma < config.gamma else 0,
            "input_decay": 0.5 if task.observations.n_numbers >= 16 and not task.memory else 0.0,
        }

    def __init__(self, task: Task, config: DqnConfig) -> None:
        super().__init__(task, config)
        period = config.train_freq * config.n_envs
        n_updates = period if config.gradient_steps == -1 else config.gradient_steps
        # Many updates in a row would all chase one stale target, so they are spread over the period.
        rounds = math.gcd(n_updates, config.n_envs) if config.replay else 1
        self.period, self._n_updates = period // rounds, n_updates // rounds
        """The transitions between two rounds of updates, and the updates in a round."""
        self.head = Head(task.n_actions, config.dueling)
        # Values that start at 0 have no error until a reward comes. Unlearning random ones kills a board's units.
        output_scale = 0.0 if nn.Network.kind(task, config) == "board" else 1.0
        self.network = nn.Network(
            task,
            self.head.n_outputs,
            self.rng,
            config,
            per_action=1,
            batch_size=config.batch_size,
            output_scale=output_scale,
        )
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
            hindsight=config.hindsight,
            n_sampled_goal=config.n_sampled_goal,
            reward_scale=self.rewards if config.scale_rewards else None,
        )
        self.lessons = nn.Lessons(task)
        self.steps = self.updates = 0
        self.warm_up = config.learning_starts
        """The steps before the first update. Demonstrations shorten it."""
        self.gamma_rises_until = config.gamma_rise_steps if config.first_gamma < config.gamma else 0
        self.latest: list[int] = []
        """Without replay, the slots of the latest period's transitions."""
        # The observations that strategies last chose for, and the Q-values that they saw.
        self._last_obs: list[Any] = []
        self._last_q: list[list[float]] = []
        self._one_q = np.zeros((1, task.n_actions))
        self._last_batch: tuple[Any, ndarray] = None, self._one_q

        # Reading a config is slow enough to matter in what runs at every step.
        self.learning_rate = config.learning_rate.fixed(task.steps).function()
        self.priority_correction = config.priority_correction.fixed(task.steps).function()
        self.batch_size, self.tau, self._input_decay = config.batch_size, config.tau, config.input_decay
        self._cuts_returns, self._replays = config.greedy_returns and config.n_steps > 1, config.replay
        self._scales_rewards, self._prioritized = config.scale_rewards, config.prioritized
        self._double, self._huber = config.double and config.target_network, config.loss == "huber"
        self._target_period = config.target_update_interval if config.target_network else 0
        self._tick = math.gcd(self.period, self._target_period)
        self._log_period = max(task.steps // self.period * self._n_updates // _LOGS, _LEAST_LOG_PERIOD)

    # Acting

    def q_values(self, obs: Any) -> ndarray:
        config = self.config
        policy = self.target if config.act_with_target and config.target_network else self.network
        return self._real_q(policy.one(obs), np.empty((1, self.task.n_actions)))[0]

    def _real_q(self, outputs: ndarray, q: ndarray) -> ndarray:
        """Fill `q` (rows, actions) with the values of the environment's own rewards, and return it."""
        q = self.head.real_q(outputs, self.rewards.unit, q)
        if self.rewards.offset and type(q) is ndarray:  # in an export's float32, it would round away the gaps
            q += self.rewards.offset_value(self.config.gamma)
        return q

    def exploring_q_values(self, obs: Any) -> ndarray:
        # Until then all actions tie, so that every strategy tries them evenly.
        if self.updates or self.task.is_warm:
            self._real_q(self.network.one(obs), self._one_q)
        if self._cuts_returns:
            self._last_obs, self._last_q = [obs], self._one_q.tolist()
        return self._one_q[0]

    def exploring_q_batch(self, observations: list[Any]) -> ndarray:
        """Return `exploring_q_values` for each environment, as (envs, actions), in one forward pass."""
        rows = len(observations)
        q = np.zeros((rows, self._one_q.size))
        if self.updates or self.task.is_warm:
            outputs = self.network.one(observations[0]) if rows == 1 else self.network(observations)
            self._real_q(outputs, q)
        if self._cuts_returns:
            self._last_obs, self._last_q = [*observations], q.tolist()
        return q

    def exploring_q_arrays(self, obs: Any) -> ndarray:
        outputs = self.network.of_arrays(obs)
        q = np.zeros((len(outputs), self._one_q.size))
        if self.updates or self.task.is_warm:
            self._real_q(outputs, q)
        self._last_batch = obs, q
        return q

    # Learning

    def observe(self, transition: Transition) -> None:
        slot = self.replay.add(transition, None, self._cuts_returns and self._explored(transition))
        if not self._replays:
            self.latest = [*self.latest, slot][-self.period :]
        if self._scales_rewards:
            self.rewards.observe(transition)
        self.steps = steps = self.steps + 1
        if steps % self._tick == 0:
            self._learn()

    def observe_arrays(self, transitions: Transitions) -> None:
        cut = self._explored_rows(transitions) if self._cuts_returns else None
        slots = self.replay.add_arrays(transitions, None, cut)
        if not self._replays:
            self.latest = [*self.latest, *slots.tolist()][-self.period :]
        if self._scales_rewards:
            self.rewards.observe_arrays(transitions)
        first, last = self.steps, self.steps + len(transitions)
        for step in range(first + self._tick - first % self._tick, last + 1, self._tick):
            self.steps = step
            self._learn()
        self.steps = last

    def _learn(self) -> None:
        """Make the updates, and the move of the target network, that are due at this step."""
        steps = self.steps
        if steps % self.period == 0 and steps > self.warm_up:
            self.rewards.refresh()
            self.replay.reward_offset = self.rewards.offset
            if self.gamma_rises_until:
                self.replay.gamma = self._current_gamma()
            for _ in range(self._n_updates):
                self._update(self._next_batch())
        if self._target_period and steps % self._target_period == 0 and self.updates:
            self.target.follow(self.tau)

    def _explored_rows(self, transitions: Transitions) -> ndarray:
        """Return `_explored` for each row."""
        if not (self.updates or self.task.is_warm):
            return np.ones(len(transitions), np.bool_)
        obs, q = self._last_batch
        q = q if obs is transitions.obs else self.exploring_q_arrays(transitions.obs)
        if transitions.mask is not None:
            q = np.where(transitions.mask, q, -np.inf)
        explored = np.empty(len(transitions), np.bool_)
        _is_below_best(q, transitions.action_index, explored)
        return explored

    def _explored(self, transition: Transition) -> bool:
        """Return whether the action was not a greedy one, by the Q-values that it was chosen on."""
        if not (self.updates or self.task.is_warm):  # all values tie, so every action is a random one
            return True
        last_obs = self._last_obs
        row = transition.env_index if len(last_obs) > 1 else 0
        if row < len(last_obs) and last_obs[row] is transition.obs:
            # Equal integers are one object, and these values will be stale next time.
            q, last_obs[row] = self._last_q[row], None
        else:
            q = self.exploring_q_values(transition.obs).tolist()
            self._last_obs = []
        action, mask = transition.action_index, transition.mask
        best = max(q if mask is None else compress(q, np.asarray(mask).tolist()))
        return 0 <= action < len(q) and q[action] < best  # the replay refuses an index that is out of range

    def _current_gamma(self) -> float:
        """Return the discount at this step. The horizon, 1 / (1 - gamma), grows exponentially."""
        first, last = self.config.first_gamma, self.config.gamma
        progress = self.steps / self.gamma_rises_until
        if progress >= 1:
            return last
        return min(1 - (1 - first) ** (1 - progress) * max(1 - last, 1e-3) ** progress, last)

    def _next_batch(self) -> nn.Batch:
        if not self._replays:
            return self.replay.take(self.latest, self.rewards.unit)
        correction = self.priority_correction(self.steps) if self._prioritized else 0.0
        return self.replay.sample(self.batch_size, self.rewards.unit, correction, reuse=True)

    def _update(self, batch: nn.Batch) -> None:
        targets = self.targets(batch)
        if getattr(targets, "shape", None) != batch.reward.shape:
            raise RlplugError(
                f"targets should give an array of shape {batch.reward.shape}, and gave {targets!r:.200}."
            )
        q = self.head.q(self.network.forward(batch.obs))
        if self._prioritized:
            errors = np.empty(len(q), np.float32)
            _td_errors(q, batch.action, targets, errors)
            self.replay.reprioritize(batch, errors)
        if self.updates % self._log_period == 0:
            self._log_update(q, targets, batch)
        grad_q = self.loss_gradient(q, targets, batch)
        self.network.backward(self.head.backward(grad_q, len(q)))
        if self.lessons:
            self._add_imitation_gradient()
        self.optimiser.step(rate := self.learning_rate(self.steps))
        self.updates += 1
        if self._input_decay and self.updates % _DECAY_PERIOD == 0:
            self.network.shrink_inputs(math.exp(-_DECAY_PERIOD * self._input_decay * rate))

    def online_q(self, obs: nn.Inputs, mask: ndarray | None = None) -> ndarray:
        """Return the online network's Q-values, (rows, actions), with minus infinity where `mask` forbids."""
        return self.head.q(self.network(obs), mask)

    def target_q(self, obs: nn.Inputs, mask: ndarray | None = None) -> ndarray:
        """Do as `online_q` does, by the target network if there is one."""
        network = self.target if self._target_period else self.network
        return self.head.q(network(obs), mask)

    def targets(self, batch: nn.Batch) -> ndarray:
        """Return each row's target, (rows,): r + γ Q̂(s′, the best action there)."""
        values = choices = self.target_q(batch.next_obs, batch.next_mask)
        if self._double:
            choices = self.online_q(batch.next_obs, batch.next_mask)
        targets = np.empty(len(values))
        _bootstrap(batch.reward, batch.discount, choices, values, targets)
        return targets

    def loss_gradient(self, q: ndarray, targets: ndarray, batch: nn.Batch) -> ndarray:
        """Return the gradient of the batch's mean loss with respect to `q`. Both are (rows, actions)."""
        grad_q = np.zeros(q.shape, np.float32)
        _loss_gradient(q, batch.action, targets, batch.weight, self._huber, grad_q)
        return grad_q

    def _log_update(self, q: ndarray, targets: ndarray, batch: nn.Batch) -> None:
        """Log a batch's loss in typical rewards, and its actions' mean value in the environment's unit."""
        taken, unit = q[np.arange(len(q)), batch.action], self.rewards.unit
        errors = np.abs(taken - targets)
        losses = np.where(errors > 1, errors - 0.5, errors**2 / 2) if self._huber else errors**2
        mask = None if batch.mask is None else batch.mask[0]
        strategy = self.explorer.curves(q[0] * unit, mask)
        self.log(
            loss=losses @ batch.weight / len(q),
            value=taken.mean() * unit + self.rewards.offset_value(self.config.gamma),
            **strategy,
        )

    # Warm starts

    def imitate(self, demonstrations: Sequence[Demonstration]) -> None:
        """Learn the demonstrations' values as in training, while a second loss keeps the advice on top."""
        config, replay = self.config, self.replay
        self.lessons.fill(demonstrations, lambda step: step.advice_index, self.rng)
        if not config.replay:  # its own holds only the latest few steps
            replay = nn.Replay(
                self.task,
                2 * len(demonstrations),
                self.rng,
                gamma=config.gamma,
                normalizer=self.network.normalizer,
            )
        for step in demonstrations:
            replay.add(step, None, config.greedy_returns and step.action_index != step.advice_index)
            if config.scale_rewards:
                self.rewards.observe(step)
        self.rewards.refresh()
        replay.reward_offset = self.rewards.offset
        for _ in range(min(max(len(demonstrations) // 2, _LEAST_IMITATION_UPDATES), _MOST_IMITATION_UPDATES)):
            self._update(replay.sample(self.batch_size, self.rewards.unit, 0.0, reuse=True))
            self.target.follow(0.05)
        self.target.follow(1.0)
        self.warm_up = max(self.warm_up - len(demonstrations), 0)

    def _add_imitation_gradient(self) -> None:
        """Add the gradient of the advice's cross-entropy under a softmax of the Q-values."""
        batch, weight = self.lessons.draw(self.batch_size, self.steps)
        q = self.head.q(self.network.forward(batch.obs), batch.mask)
        odds = np.exp(np.maximum((q - q.max(axis=1, keepdims=True)) / _IMITATION_TEMPERATURE, -30))
        grad_q = odds / odds.sum(axis=1, keepdims=True)
        grad_q[np.arange(len(q)), batch.action] -= 1
        self.network.backward(self.head.backward(grad_q * (weight / len(q)), len(q)))

    # Saving

    def summary(self) -> dict[str, Any]:
        return {"updates": self.updates, **super().summary()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._last_obs, self._one_q[:] = [], 0

    @classmethod
    def migrate_options(cls, options: dict[str, Any], format: int, task: Task) -> dict[str, Any]:
        return migrations.options(super().migrate_options(options, format, task), format)

    def migrate_state(self, state: dict[str, Any], format: int) -> dict[str, Any]:
        return migrations.state(state, format)


# A variant may hand these arrays of its own making, so they check their indices.
_checked_kernel = njit(cache=True, boundscheck=True, error_model="numpy")


@_checked_kernel
def _bootstrap(
    reward: ndarray, discount: ndarray, choices: ndarray, values: ndarray, targets: ndarray
) -> None:
    """Value the action that `choices` prefers by `values`. Those are (rows, actions), and the rest (rows,)."""
    for row in range(len(targets)):
        best = 0
        for action in range(1, choices.shape[1]):
            if choices[row, action] > choices[row, best]:
                best = action
        targets[row] = reward[row] + discount[row] * values[row, best]


@_checked_kernel
def _is_below_best(q: ndarray, action: ndarray, below: ndarray) -> None:
    """Say in `below` whether another action has a higher value. `q` is (rows, actions), and the rest (rows,)."""
    for row in range(len(q)):
        below[row] = False
        for other in range(q.shape[1]):
            below[row] |= q[row, other] > q[row, action[row]]


@_checked_kernel
def _td_errors(q: ndarray, action: ndarray, targets: ndarray, errors: ndarray) -> None:
    """Fill `errors` with each row's Q-value less its target. `q` is (rows, actions), and the rest (rows,)."""
    for row in range(len(q)):
        errors[row] = q[row, action[row]] - targets[row]


@_checked_kernel
def _loss_gradient(
    q: ndarray, action: ndarray, targets: ndarray, weight: ndarray, huber: bool, grad_q: ndarray
) -> None:
    """Fill `grad_q` for the squared or Huber loss. It and `q` are (rows, actions), and the rest (rows,)."""
    for row in range(len(q)):
        error = q[row, action[row]] - targets[row]
        derivative = min(max(error, -1.0), 1.0) if huber else 2 * error
        grad_q[row, action[row]] = derivative * weight[row] / len(q)
