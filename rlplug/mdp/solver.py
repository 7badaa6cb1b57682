"""This module finds a model's optimal values by value iteration, and the exact value of any policy."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rlplug.compiling import njit
from rlplug.errors import RlplugError
from rlplug.mdp.outcomes import END, NoFiniteValue

if TYPE_CHECKING:
    from rlplug.mdp.model import Model

TOLERANCE = 1e-9  # of a value, relative to the largest
MAX_SWEEPS = 100_000
_SLOW_WORK = 10**8  # outcomes swept, after which a linear solver is worth its import
_OPTIMISE = np.zeros((0, 0))


@dataclass(frozen=True, eq=False)
class Solution:
    """A solution holds Q*, V* and an optimal policy, with one row for each of `model.states`.

    `policy` holds action indices, and an illegal action's Q is -inf. With a `horizon`, all three
    are for an episode's first step.
    """

    model: Model
    gamma: float
    horizon: int | None
    q: np.ndarray
    values: np.ndarray
    policy: np.ndarray
    start_value: float

    def value_of(self, policy: Any) -> float:
        """Return the exact start value of a policy: an action index, or a row of probabilities, for each state."""
        weights = _weights(self.model, policy)
        _check_weights(self.model, weights)
        return start_value(self.model, _values(self.model, self.gamma, self.horizon, weights))


def solve_model(model: Model, gamma: float, horizon: int | None = None) -> Solution:
    ahead = _values(model, gamma, None if horizon is None else horizon - 1, _OPTIMISE)
    q = _q_values(_arrays(model), gamma, ahead)
    values = q.max(axis=1)
    values[values == -np.inf] = 0  # no action is legal there, so nothing follows
    is_undiscounted = gamma == 1 and horizon is None
    policy = _shortest_optimal_policy(model, q, values) if is_undiscounted else q.argmax(axis=1)
    return Solution(model, gamma, horizon, q, values, policy, start_value(model, values))


def policy_values(model: Model, policy: np.ndarray, gamma: float, horizon: int | None = None) -> np.ndarray:
    """Return each state's value under a policy: an action index, or a row of probabilities, for each state."""
    return _values(model, gamma, horizon, _weights(model, policy))


def _weights(model: Model, policy: Any) -> np.ndarray:
    """Return either form of a policy as probabilities (states, actions)."""
    policy = np.asarray(policy)
    if policy.shape not in ((model.n_states,), (model.n_states, model.n_actions)):
        raise RlplugError(f"The policy has shape {policy.shape}, but there are {model.n_states} states.")
    if policy.ndim == 2:
        return policy
    if (wrong := ~np.isin(policy, range(model.n_actions))).any():
        state = int(wrong.argmax())
        raise RlplugError(
            f"The policy gives {policy.tolist()[state]!r} in state {model.states[state]!r}, "
            f"but {model.n_actions} actions count from 0."
        )
    return _one_hot(model, policy.astype(np.intp))


def _check_weights(model: Model, weights: np.ndarray) -> None:
    """Refuse what is no policy. The sweeps would give it a value, and take an action without outcomes for an end."""
    possible = np.diff(model.offsets).reshape(weights.shape) > 0
    faults = {
        "are not probabilities that add up to 1": (weights < 0).any(axis=1)
        | ~np.isclose(weights.sum(axis=1), 1, atol=1e-4),
        "choose an illegal action, for which the model has no outcomes": ((weights > 0) & ~possible).any(
            axis=1
        ),
    }
    for fault, where in faults.items():
        if len(states := np.flatnonzero(where & possible.any(axis=1))):
            raise RlplugError(
                f"In state {model.states[states[0]]!r}, the policy's weights "
                f"{weights[states[0]].tolist()!s:.120} {fault}."
            )


def start_value(model: Model, values: np.ndarray) -> float:
    return float(model.start_probability @ values[model.start_state])


def _one_hot(model: Model, actions: np.ndarray) -> np.ndarray:
    weights = np.zeros((model.n_states, model.n_actions))
    weights[np.arange(model.n_states), actions] = 1
    return weights


def _arrays(model: Model) -> tuple[Any, ...]:
    """Return offsets (pairs + 1,), probability, next state and reward (outcomes,), and the mask (states, actions)."""
    legal = np.ones((model.n_states, model.n_actions), np.bool_) if model.mask is None else model.mask
    return model.offsets, model.probability, model.next_state, model.reward, legal


def _values(model: Model, gamma: float, horizon: int | None, weights: np.ndarray) -> np.ndarray:
    arrays, gamma = _arrays(model), float(gamma)
    weights = np.ascontiguousarray(weights, np.float64)
    values = np.zeros(model.n_states)
    if horizon is not None:
        for _ in range(horizon):
            if _sweep(arrays, gamma, weights, values.copy(), values, False) == 0:
                break
        return values
    if gamma < 1:  # from a lower bound, a sweep in the right direction carries a reward all the way
        _sweep(arrays, 0.0, weights, values, values, False)
        values[:] = min(0.0, values.min()) / (1 - gamma)
    elif not weights.size and model.reward.min() < 0 < model.reward.max():
        # An action that waits for free would keep a value that a sweep saw before its later costs.
        # So the sweeps start from a lower bound here too: the optimum of the costs alone.
        with suppress(NoFiniteValue):
            values = _values(replace(model, reward=np.minimum(model.reward, 0)), gamma, None, weights)
    precision, size = TOLERANCE * max(1 - gamma, 1e-3), len(model.reward)
    next_solve, last_change, solves = min(_SLOW_WORK // size, MAX_SWEEPS // 10), np.inf, 0
    for sweep in range(1, MAX_SWEEPS if gamma < 1 else max(2_000, min(MAX_SWEEPS, 10**9 // size))):
        change = _sweep(arrays, gamma, weights, values, values, sweep % 2 == 1)
        if change <= precision * np.abs(values).max():
            return values
        if sweep % 8:
            continue
        # Where the process keeps cycling, sweeps are slow, and the current policy's equations are solved
        # directly. Ever more sweeps come between, so that this cannot hold up a model that it does not help.
        if gamma < 1 and sweep >= next_solve and change > 0.8 * last_change:
            policy = weights if weights.size else _one_hot(model, _q_values(arrays, gamma, values).argmax(1))
            values = _solved_linearly(model, gamma, policy, values)
            solves += 1
            next_solve = sweep + solves**2 // 2
        last_change = change
    raise NoFiniteValue(
        f"The values do not settle at gamma = {gamma:g}: some episodes never end. "
        "Lower gamma, or solve within the time limit."
    )


def _solved_linearly(model: Model, gamma: float, weights: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """Return better values of a policy than `guess`, or `guess` if the linear solver broke down."""
    from scipy import sparse
    from scipy.sparse.linalg import bicgstab

    n = model.n_states
    rows, columns, chances, rewards = _chain(_arrays(model), weights)
    system = sparse.eye_array(n, format="csr") - gamma * sparse.csr_array((chances, columns, rows), (n, n))
    residual = rewards - system @ guess
    scale = np.abs(residual).max() or 1.0  # bicgstab's test for a breakdown is absolute
    with np.errstate(all="ignore"):
        values = guess + scale * bicgstab(system, residual / scale, rtol=1e-4, maxiter=40)[0]
        return values if np.abs(rewards - system @ values).max() < scale else guess


def _shortest_optimal_policy(model: Model, q: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return an optimal policy that ends episodes soon. Undiscounted, an action that only waits ties with the best."""
    optimal = q >= values[:, None] - 1e-7 * np.abs(values).max()
    ending = (model.next_state == END).astype(np.float64)
    hurried = replace(model, reward=ending, mask=optimal)
    return solve_model(hurried, 0.999).policy


@njit(cache=True, inline="always")
def _backup(arrays: Any, gamma: float, values: np.ndarray, pair: int) -> float:
    """Return the Bellman backup of one state-action pair, given `values` (states,) for what follows."""
    offsets, probability, next_state, reward, _ = arrays
    total = 0.0
    for outcome in range(offsets[pair], offsets[pair + 1]):
        after = next_state[outcome]
        total += probability[outcome] * (reward[outcome] + (0.0 if after == END else gamma * values[after]))
    return total


@njit(cache=True, _nrt=False)  # it allocates nothing, and reference counts would double its time
def _sweep(
    arrays: Any, gamma: float, weights: np.ndarray, source: np.ndarray, values: np.ndarray, backwards: bool
) -> float:
    """Back up `source` into `values`, both (states,): under `weights` (states, actions), or by the best action."""
    legal = arrays[4]
    n_states, n_actions = legal.shape
    change = 0.0
    for turn in range(n_states):
        state = n_states - 1 - turn if backwards else turn
        value = 0.0 if weights.size else -np.inf
        for action in range(n_actions):
            if weights.size:
                if weights[state, action]:
                    value += weights[state, action] * _backup(
                        arrays, gamma, source, state * n_actions + action
                    )
            elif legal[state, action]:
                value = max(value, _backup(arrays, gamma, source, state * n_actions + action))
        if value == -np.inf:  # no action is legal here
            value = 0.0
        change = max(change, abs(value - values[state]))
        values[state] = value
    return change


@njit(cache=True)
def _q_values(arrays: Any, gamma: float, values: np.ndarray) -> np.ndarray:
    """Return the Q-values (states, actions) that `values` (states,) give. An illegal action's is minus infinity."""
    legal = arrays[4]
    q = np.full(legal.shape, -np.inf)
    for state in range(legal.shape[0]):
        for action in range(legal.shape[1]):
            if legal[state, action]:
                q[state, action] = _backup(arrays, gamma, values, state * legal.shape[1] + action)
    return q


@njit(cache=True)
def _chain(arrays: Any, weights: np.ndarray) -> Any:
    """Return the Markov chain of the policy `weights` (states, actions): a CSR matrix's parts, and the rewards."""
    offsets, probability, next_state, reward, _ = arrays
    n_states, n_actions = weights.shape
    rows, rewards = np.zeros(n_states + 1, np.int32), np.zeros(n_states)
    columns, chances = np.empty(len(reward), np.int32), np.empty(len(reward))
    size = 0
    for state in range(n_states):
        for action in range(n_actions):
            pair = state * n_actions + action
            for outcome in range(offsets[pair], offsets[pair + 1] if weights[state, action] else 0):
                chance = weights[state, action] * probability[outcome]
                rewards[state] += chance * reward[outcome]
                if next_state[outcome] != END:
                    columns[size], chances[size] = next_state[outcome], chance
                    size += 1
        rows[state + 1] = size
    return rows, columns[:size], chances[:size], rewards
