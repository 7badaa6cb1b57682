"""DQN: act, remember, and now and then move Q towards its targets."""

import math
from typing import Any

import numpy as np
from numba import njit

from rlplug import Normalizer, QAgent, RlplugError, Schedule, Task, Training, Transition
from rlplug.kernels import LEAN, lean, new_rng
from rlplug_dqn.config import DqnConfig
from rlplug_dqn.networks import build_network, why_network_does_not_fit
from rlplug_dqn.observations import SingleInput, bytes_per_slot
from rlplug_dqn.replay import Batch, Replay, new_batch

_NORMALIZER_PERIOD = 256  # steps


class Dqn(QAgent):
    Config = DqnConfig  # type: ignore[assignment]
    config: DqnConfig
    default_exploration = "ez-greedy"
    search_space = {
        "learning_rate": [{"start": start, "end": 0} for start in (3e-4, 1e-3, 2e-3, 5e-3)],
        "tau": {"low": 0.005, "high": 0.2, "log": True},
        "n_steps": [1, 3, 5],
        "batch_size": [32, 64, 128],
    }

    @classmethod
    def unfit(cls, task: Task, config: DqnConfig) -> str | None:
        return super().unfit(task, config) or why_network_does_not_fit(task, config)

    def __init__(self, task: Task, config: DqnConfig) -> None:
        super().__init__(task, config)
        pixels = bool(task.observations.images)
        falling = Schedule(start=2.5e-4 if pixels else 3e-3, end=0, steps=max(task.steps, 1), fraction=None)
        self._learning_rate = (config.learning_rate or falling).function()
        self._correction = config.priority_correction.function()
        self._warm_up = (
            min(1000, task.steps // 10) if config.learning_starts is None else config.learning_starts
        )
        self.n_envs = config.n_envs
        self._period = config.train_freq * config.n_envs
        self._target_period, self._replays = config.target_update_interval, config.replay
        self._n_updates = self._period if config.gradient_steps == -1 else config.gradient_steps
        self._batch = new_batch(config.batch_size or (32 if pixels else 64))

        self._n_actions = task.n_actions
        self.normalizer = Normalizer(task.observations.n_numbers)
        self.network = build_network(task, config, len(self._batch.slot), self.normalizer, self.rng)
        # Each copy's latest observation takes a slot too, and a step writes up to two.
        capacity = (config.buffer_size if config.replay else 2 * self._period) + 2 * config.n_envs
        self.replay = Replay(task, capacity, new_rng(self.rng), config.prioritized)
        self._single = SingleInput(task)
        self._acts_with_target = config.act_with_target and config.target_network
        self._exploring_q = np.zeros(task.n_actions)
        self._cuts_returns = config.greedy_returns and config.n_steps > 1
        self._consulted: Any = None
        self._gradient, self._errors, self._scratch = np.empty(0), np.empty(0), np.empty(task.n_actions)
        self._latest: list[int] = []

        self.steps = self.updates = self._normalized = 0
        self._rewards_seen, self._reward_squares, self._unit = 0, 0.0, 1.0

    def q_values(self, obs: Any) -> np.ndarray:
        q = np.empty(self._n_actions)
        _combine(self.network.values(self._single.of(obs), self._acts_with_target), 0, self._unit, q)
        return q

    def exploring_q_values(self, obs: Any) -> np.ndarray:
        self._consulted = obs
        if self.updates:  # until then all actions tie, so that every strategy tries them evenly
            _combine(self.network.values(self._single.of(obs), False), 0, self._unit, self._exploring_q)
        return self._exploring_q

    def _strayed(self, transition: Transition) -> bool:
        """Whether the action was not the greedy one."""
        q = (
            self._exploring_q
            if self._consulted is transition.obs
            else self.exploring_q_values(transition.obs)
        )
        self._consulted = None  # equal integers are one object, and these values will be stale next time
        legal = q if transition.mask is None else q[np.asarray(transition.mask, np.bool_)]
        return q[transition.action_index] < max(legal.tolist())

    def learn(self, training: Training) -> None:
        device = self.config.device
        if device not in ("auto", "cpu") and device not in self.network.backend and training.step == 0:
            raise RlplugError(f"device = {device!r}, but torch finds no such device. Use auto or cpu.")
        stacked = training.envs()[0].has_wrapper_attr("stack_size")
        self.task.require_replay_memory(
            min(self.replay.capacity, self.task.steps), bytes_per_slot(self.task, stacked)
        )
        with self.network.threads():
            super().learn(training)

    def observe(self, transition: Transition) -> None:
        if not 0 <= transition.action_index < self._n_actions:  # tested here first, to spare a call
            self.task.actions.check_index(transition.action_index)
        slot = self.replay.add(transition, self._cuts_returns and self._strayed(transition))
        if not self._replays:
            self._latest = [*self._latest, slot][-self._period :]
        if reward := transition.reward:  # zeros are left out, so that sparse rewards are not blown up
            self._rewards_seen += 1
            self._reward_squares += reward * reward
        self.steps = steps = self.steps + 1
        if steps % self._period == 0 and steps > self._warm_up:
            self._update_scales()
            for _ in range(self._n_updates):
                self._update(self._next_batch())
        if steps % self._target_period == 0 and self.config.target_network and self.updates:
            self.network.move_target(self.config.tau)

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
        next_choices = (
            network.values(after, False) if config.double and config.target_network else next_values
        )
        outputs = network.values_to_learn(inputs(batch.slot))
        if len(outputs) != len(self._errors):
            self._gradient, self._errors = np.empty_like(outputs), np.empty(len(outputs))
        loss_gradient(
            outputs, next_values, next_choices, self.replay.masks, *batch[1:],
            self._unit, config.loss == "huber", self._scratch, self._gradient, self._errors,
        )  # fmt: skip
        network.step(self._gradient, self._learning_rate(self.steps))
        if config.prioritized:
            self.replay.reprioritize(batch, self._errors, config.priority_exponent)
        self.updates += 1

    def _update_scales(self) -> None:
        if self.config.scale_rewards and self._reward_squares:
            self._unit = math.sqrt(self._reward_squares / self._rewards_seen)
        written = self.replay.written
        due = min(_NORMALIZER_PERIOD, self.replay.capacity, self._normalized + 1)
        if written - self._normalized >= due and self.config.normalize and self.normalizer.affine.size:
            first = max(self._normalized, written - self.replay.capacity)
            self.normalizer.update(self.replay.observations.numbers_between(first, written))
            self._normalized = written

    def summary(self) -> dict[str, Any]:
        return {"updates": self.updates, "backend": self.network.backend}

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "updates": self.updates,
            "warm_up": self._warm_up,
            "rewards": {"count": self._rewards_seen, "squares": self._reward_squares, "unit": self._unit},
            "normalizer": self.normalizer.state_dict(),
            "image_axes": [layout.axes for _, layout in self.task.observations.images],
            "network": self.network.state_dict(),
            "resume": {
                "replay": self.replay.state_dict(),
                "latest": self._latest,
                "normalized": self._normalized,
            },
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps, self.updates, self._warm_up = state["steps"], state["updates"], state["warm_up"]
        self._rewards_seen, self._reward_squares, self._unit = (
            state["rewards"][k] for k in ("count", "squares", "unit")
        )
        self.normalizer.load_state_dict(state["normalizer"])
        self.network.load_state_dict(state["network"])
        if resume := state.get("resume"):
            self.replay.load_state_dict(resume["replay"])
            self._latest, self._normalized = resume["latest"], resume["normalized"]


@njit(inline="always", **LEAN)
def _combine(outputs: np.ndarray, row: int, unit: float, q: np.ndarray) -> None:
    """One row's Q-values. A dueling network has one more output, the state's value."""
    shift = 0.0
    if outputs.shape[1] > len(q):
        for action in range(len(q)):
            shift -= outputs[row, action] / len(q)
        shift += outputs[row, len(q)]
    for action in range(len(q)):
        q[action] = (outputs[row, action] + shift) * unit


@lean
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
    unit: float,
    huber: bool,
    q: np.ndarray,
    gradient: np.ndarray,
    errors: np.ndarray,
) -> None:
    """Give the mean loss's gradient by the outputs, and each row's error. `q` is room for one row."""
    n_actions = len(q)
    gradient[:] = 0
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
        slope = (min(max(error, -1.0), 1.0) if huber else 2 * error) * weight[row] / len(outputs)
        gradient[row, action[row]] += slope
        if outputs.shape[1] > n_actions:
            for other in range(n_actions):
                gradient[row, other] -= slope / n_actions
            gradient[row, n_actions] += slope
