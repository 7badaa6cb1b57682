"""DQN: act, remember, and now and then move Q towards its targets."""

import math
from typing import Any

import numpy as np
from numba import njit

from rlplug import Normalizer, QAgent, RlplugError, Schedule, Task, Training, Transition
from rlplug.kernels import new_rng
from rlplug_dqn.config import DqnConfig
from rlplug_dqn.limits import check_memory, why_network_does_not_fit
from rlplug_dqn.networks import build_network
from rlplug_dqn.observations import SingleInput
from rlplug_dqn.replay import Batch, Replay, new_batch

_NORMALIZER_PERIOD = 256  # steps


class Dqn(QAgent):
    Config = DqnConfig
    config: DqnConfig
    default_exploration = "ez-greedy"

    @classmethod
    def unfit(cls, task: Task, config: DqnConfig) -> str | None:
        return super().unfit(task, config) or why_network_does_not_fit(task, config)

    def __init__(self, task: Task, config: DqnConfig) -> None:
        super().__init__(task, config)
        pixels = bool(task.observations.images)
        falling = Schedule(start=2.5e-4 if pixels else 2e-3, end=0).fixed(task.steps)
        self._learning_rate = (config.learning_rate or falling).function()
        self._correction = config.priority_correction.function()
        self._warm_up = min(1000, task.steps // 10) if config.learning_starts is None else config.learning_starts
        self.n_envs = config.n_envs
        self._period = config.train_freq * config.n_envs
        self._n_updates = self._period if config.gradient_steps == -1 else config.gradient_steps
        self._batch = new_batch(config.batch_size or (32 if pixels else 128))

        self._n_actions = task.n_actions
        self.normalizer = Normalizer(task.observations.n_numbers)
        self.network = build_network(task, config, len(self._batch.slot), self.normalizer, self.rng)
        # Each copy's latest observation takes a slot too, and a step writes up to two.
        capacity = (config.buffer_size if config.replay else 2 * self._period) + 2 * config.n_envs
        self.replay = Replay(task, capacity, new_rng(self.rng), config.prioritized)
        self._single = SingleInput(task)
        self._acts_with_target = config.act_with_target and config.target_network
        self._no_preference = np.zeros(task.n_actions)
        self._latest: list[int] = []

        self.steps = self.updates = self._normalized = 0
        self._rewards = _RewardScale()

    def q_values(self, obs: Any) -> np.ndarray:
        return self._q(obs, self._acts_with_target)

    def exploring_q_values(self, obs: Any) -> np.ndarray:
        # In the warm-up all actions tie, so that every strategy tries them evenly.
        return self._q(obs, False) if self.steps >= self._warm_up else self._no_preference

    def _q(self, obs: Any, target: bool) -> np.ndarray:
        q = np.empty(self._n_actions)
        _combine(self.network.values(self._single.of(obs), target), 0, self._unit, q)
        return q

    @property
    def _unit(self) -> float:
        return self._rewards.typical if self.config.scale_rewards else 1.0

    def learn(self, training: Training) -> None:
        check_memory(self.task, self.replay.capacity, training.envs()[0])
        with self.network.threads():
            super().learn(training)

    def observe(self, transition: Transition) -> None:
        config = self.config
        slot = self.replay.add(transition)
        if not config.replay:
            self._latest = [*self._latest, slot][-self._period :]
        if transition.reward:
            self._rewards.add(transition.reward)
        self.steps = steps = self.steps + 1
        if steps % self._period == 0 and steps > self._warm_up:
            self._update_normalizer()
            for _ in range(self._n_updates):
                self._update(self._next_batch())
        if steps % config.target_update_interval == 0 and config.target_network and self.updates:
            self.network.move_target(config.tau)

    def _next_batch(self) -> Batch:
        config = self.config
        if not config.replay:
            return self.replay.take(self._latest, config.n_steps, config.gamma)
        correction = self._correction(self.steps) if config.prioritized else 0.0
        self.replay.sample(self._batch, config.n_steps, config.gamma, correction)
        return self._batch

    def _update(self, batch: Batch) -> None:
        config, network, inputs = self.config, self.network, self.replay.observations.inputs
        after = inputs(batch.next_slot)
        next_values = network.values(after, config.target_network)
        next_choices = network.values(after, False) if config.double and config.target_network else next_values
        outputs = network.values_to_learn(inputs(batch.slot))
        gradient, errors = np.zeros_like(outputs), np.empty(len(outputs))
        largest = loss_gradient(
            outputs, next_values, next_choices, self.replay.masks, *batch[1:],
            self._n_actions, self._unit, config.loss == "huber", gradient, errors,
        )  # fmt: skip
        if not largest < self._rewards.ceiling(config.gamma, self._unit):
            raise RlplugError(
                f"dqn diverged at step {self.steps}: Q reached {largest * self._unit:.3g}, and no reward was "
                f"larger than {self._rewards.largest:.3g}. Lower the learning_rate."
            )
        network.step(gradient, self._learning_rate(self.steps))
        if config.prioritized:
            self.replay.reprioritize(batch, errors, config.priority_exponent)
        self.updates += 1

    def _update_normalizer(self) -> None:
        written = self.replay.written
        due = min(_NORMALIZER_PERIOD, self.replay.capacity, self._normalized + 1)
        if written - self._normalized >= due and self.config.normalize and len(self.normalizer.shift):
            first = max(self._normalized, written - self.replay.capacity)
            self.normalizer.update(self.replay.observations.numbers_between(first, written))
            self._normalized = written

    def summary(self) -> dict[str, Any]:
        return {"updates": self.updates, "backend": self.network.backend}

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "updates": self.updates,
            "rewards": dict(vars(self._rewards)),
            "normalizer": self.normalizer.state_dict(),
            "image_axes": [layout.axes for _, layout in self.task.observations.images],
            "network": self.network.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps, self.updates = state["steps"], state["updates"]
        self._rewards = _RewardScale(**state["rewards"])
        self.normalizer.load_state_dict(state["normalizer"])
        self.network.load_state_dict(state["network"])


class _RewardScale:
    """The size of the rewards so far. Zeros are left out, so that sparse rewards are not blown up."""

    def __init__(self, count: int = 0, squares: float = 0.0, largest: float = 0.0, typical: float = 1.0) -> None:
        self.count, self.squares, self.largest, self.typical = count, squares, largest, typical

    def add(self, reward: float) -> None:
        self.count += 1
        self.squares += reward * reward
        self.typical = math.sqrt(self.squares / self.count) or 1.0
        if abs(reward) > self.largest:
            self.largest = abs(reward)

    def ceiling(self, gamma: float, unit: float) -> float:
        """An output that is far beyond what the rewards allow."""
        return 1e3 * max(self.largest / unit, 1.0) / max(1 - gamma, 1e-4)


@njit(cache=True, inline="always")
def _combine(outputs: np.ndarray, row: int, unit: float, q: np.ndarray) -> None:
    """One row's Q-values. A dueling network has one more output, the state's value."""
    shift = 0.0
    if outputs.shape[1] > len(q):
        for action in range(len(q)):
            shift -= outputs[row, action] / len(q)
        shift += outputs[row, len(q)]
    for action in range(len(q)):
        q[action] = (outputs[row, action] + shift) * unit


@njit(cache=True, error_model="numpy")
def loss_gradient(
    outputs: np.ndarray,
    next_values: np.ndarray,
    next_choices: np.ndarray,
    masks: np.ndarray,
    action: np.ndarray,
    reward: np.ndarray,
    next_slot: np.ndarray,
    discount: np.ndarray,
    weight: np.ndarray,
    n_actions: int,
    unit: float,
    huber: bool,
    gradient: np.ndarray,
    errors: np.ndarray,
) -> float:
    """Add the mean loss's gradient by the outputs to `gradient`. Returns the largest |Q|, or NaN."""
    q = np.empty(n_actions)
    largest = 0.0
    for row in range(len(outputs)):
        target = reward[row] / unit
        if discount[row]:
            _combine(next_choices, row, 1.0, q)
            best = -1
            for candidate in range(n_actions):
                legal = masks.shape[1] == 0 or masks[next_slot[row], candidate]
                if legal and (best < 0 or q[candidate] > q[best]):
                    best = candidate
            if best >= 0:
                _combine(next_values, row, 1.0, q)
                target += discount[row] * q[best]
        _combine(outputs, row, 1.0, q)
        errors[row] = error = q[action[row]] - target
        if math.isnan(error):
            return math.nan
        largest = max(largest, abs(q[action[row]]))
        slope = (min(max(error, -1.0), 1.0) if huber else 2 * error) * weight[row] / len(outputs)
        gradient[row, action[row]] += slope
        if outputs.shape[1] > n_actions:
            for other in range(n_actions):
                gradient[row, other] -= slope / n_actions
            gradient[row, n_actions] += slope
    return largest
