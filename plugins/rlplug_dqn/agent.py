"""DQN: act, remember, and now and then move Q towards its targets.

The network learns in units of a typical reward, so within an update all values and rewards are in those.
"""

import math

import numpy as np
from numba import njit
from numpy import ndarray

from rlplug import RlplugError, Task, Transition
from rlplug.nn import Batch, Inputs
from rlplug_dqn import warm_start
from rlplug_dqn.base import DqnBase

_DECAY_PERIOD = 32  # updates


class Dqn(DqnBase):
    """Deep Q-learning. A variant overrides `targets` or `loss_gradient`."""

    default_exploration = "ez-greedy"
    imitate = warm_start.imitate
    search_space = {
        "learning_rate": [{"start": start, "end": 0} for start in (3e-4, 1e-3, 2e-3, 5e-3)],
        "tau": {"low": 0.005, "high": 0.2, "log": True},
        "n_steps": [1, 3, 5],
        "batch_size": [32, 64, 128],
    }

    @classmethod
    def suitability(cls, task: Task) -> float:
        # Q-values share nothing between actions, so many combinations are better chosen entry by entry.
        return 2.0 if task.n_actions <= (64 if task.actions.is_factored else 1000) else 0.5

    def observe(self, transition: Transition) -> None:
        slot = self.replay.add(transition, None, self._cuts_returns and self._explored(transition))
        if not self._replays:
            self.latest = [*self.latest, slot][-self.period :]
        if self._scales_rewards:
            self.rewards.add(transition.reward)
        self.steps = steps = self.steps + 1

        if steps % self.period == 0 and steps > self.warm_up:
            self.rewards.refresh()
            if self.gamma_rises_until:
                self.replay.gamma = self._present_gamma()
            for _ in range(self._n_updates):
                self._update(self._next_batch())
        if self._target_period and steps % self._target_period == 0 and self.updates:
            self.target.follow(self.tau)

    def _next_batch(self) -> Batch:
        if not self._replays:
            return self.replay.take(self.latest, self.rewards.unit)
        correction = self.priority_correction(self.steps) if self._prioritized else 0.0
        return self.replay.sample(self.batch_size, self.rewards.unit, correction, reuse=True)

    def _update(self, batch: Batch) -> None:
        targets = self.targets(batch)
        if getattr(targets, "shape", None) != batch.reward.shape:
            raise RlplugError(
                f"targets should give an array of shape {batch.reward.shape}, and gave {targets!r:.200}."
            )
        q = self.head.q(self.network.forward(batch.obs))
        if self._prioritized:
            errors = np.empty(len(q), np.float32)
            _find_errors(q, batch.action, targets, errors)
            self.replay.reprioritize(batch, errors)
        if self.updates % self._log_period == 0:
            self._log_update(q, targets, batch)
        gradient = self.loss_gradient(q, targets, batch)
        self.network.backward(self.head.backward(gradient, len(q)))
        if self.lessons:
            warm_start.hold_to_lessons(self)
        self.optimiser.step(rate := self.learning_rate(self.steps))
        self.updates += 1
        if self._input_decay and self.updates % _DECAY_PERIOD == 0:
            self.network.shrink_inputs(math.exp(-_DECAY_PERIOD * self._input_decay * rate))

    def online_q(self, obs: Inputs, mask: ndarray | None = None) -> ndarray:
        """The online network's Q-values, (rows, actions). An action that `mask` forbids gets minus infinity."""
        return self.head.q(self.network(obs), mask)

    def target_q(self, obs: Inputs, mask: ndarray | None = None) -> ndarray:
        """Like `online_q`, by the target network if there is one."""
        network = self.target if self._target_period else self.network
        return self.head.q(network(obs), mask)

    def targets(self, batch: Batch) -> ndarray:
        """What the Q-value of each row's action should be, (rows,): r + γ Q̂(s′, the best action there)."""
        values = choices = self.target_q(batch.next_obs, batch.next_mask)
        if self._double:
            choices = self.online_q(batch.next_obs, batch.next_mask)
        targets = np.empty(len(values))
        _bootstrap(batch.reward, batch.discount, choices, values, targets)
        return targets

    def loss_gradient(self, q: ndarray, targets: ndarray, batch: Batch) -> ndarray:
        """The gradient of the batch's mean loss by `q`. Both are (rows, actions)."""
        gradient = np.zeros(q.shape, np.float32)
        _error_slopes(q, batch.action, targets, batch.weight, self._huber, gradient)
        return gradient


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
def _find_errors(q: ndarray, action: ndarray, targets: ndarray, errors: ndarray) -> None:
    """How far each row's Q-value is above its target. `q` is (rows, actions), and the rest (rows,)."""
    for row in range(len(q)):
        errors[row] = q[row, action[row]] - targets[row]


@_checked_kernel
def _error_slopes(
    q: ndarray, action: ndarray, targets: ndarray, weight: ndarray, huber: bool, gradient: ndarray
) -> None:
    """The slope of the squared or Huber loss. `q` and `gradient` are (rows, actions), and the rest (rows,)."""
    for row in range(len(q)):
        error = q[row, action[row]] - targets[row]
        slope = min(max(error, -1.0), 1.0) if huber else 2 * error
        gradient[row, action[row]] = slope * weight[row] / len(q)
