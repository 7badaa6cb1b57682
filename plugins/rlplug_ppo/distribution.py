"""The policy's distribution: a masked softmax for each discrete dimension, and a Gaussian for each continuous one.

The actor's outputs are a logit for each category of each discrete dimension, and then the continuous means. A *draw*
is a float32 row: the chosen categories, the continuous values before they are clipped to [-1, 1], and, where the task
has masks, a flag for each category that was legal. `offsets` (discrete + 1,) has each dimension's first logit.
"""

import math
from itertools import pairwise
from typing import Any

import numpy as np
from numpy import ndarray

from rlplug import Task
from rlplug.kernels import FixedTypes, lean, normal, uniform
from rlplug.nn import Parameter

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
_NO_MASK = np.zeros(0, np.bool_)
GREEDY = np.zeros(0, np.uint64)
"""In place of a generator: take the likeliest action."""


class Distribution:
    """The distribution of a task's actions, given an actor's outputs."""

    def __init__(self, task: Task, log_std_init: float | list[float]) -> None:
        self._actions = actions = task.actions
        self._offsets = np.array(actions.offsets, np.int64)
        self._n_discrete, self._n_categories = len(actions.sizes), actions.offsets[-1]
        self._n_values = self._n_discrete + actions.n_numbers
        self.n_outputs = self._n_categories + actions.n_numbers
        self.draw_size = self._n_values + (self._n_categories if task.masked else 0)
        self.log_std = Parameter(np.full(actions.n_numbers, log_std_init))

    def draw(self, outputs: ndarray, row: int, mask: Any, rng: ndarray) -> tuple[Any, ndarray]:
        """Return the environment's action for one row of `outputs` (rows, n_outputs), and its draw."""
        actions, offsets = self._actions, self._offsets
        if outputs.shape[1] > self.n_outputs:  # a set has more rows than any in training
            offsets = np.array([0, outputs.shape[1]])
        if mask is None:
            draw, mask, listed = np.empty(self.draw_size, np.float32), _NO_MASK, False
        else:
            draw = np.empty(self._n_discrete + outputs.shape[1], np.float32)
            mask, listed = np.array(mask, np.bool_), actions.is_factored and not actions.is_by_entry(mask)
        category = _draw_one.call(outputs, row, offsets, self.log_std.flat, mask, listed, rng, draw)
        if actions.are_indices:
            return category, draw
        return actions.compose(draw[: self._n_discrete], draw[self._n_discrete : self._n_values]), draw

    def draw_batch(self, outputs: ndarray, mask: ndarray | None, rng: ndarray) -> tuple[Any, ndarray]:
        """Return a batch of actions, with one for each row of `outputs`, and their draws."""
        actions, draws = self._actions, np.empty((len(outputs), self.draw_size), np.float32)
        listed = mask is not None and actions.is_factored and not actions.is_by_entry(mask[0])
        masks = np.zeros((len(outputs), 0), np.bool_) if mask is None else np.array(mask, np.bool_, order="C")
        _draw_rows.call(outputs, self._offsets, self.log_std.flat, masks, listed, rng, draws)
        categories, continuous = draws[:, : self._n_discrete], draws[:, self._n_discrete : self._n_values]
        return actions.compose_batch(categories, continuous), draws

    def draw_of(self, action: Any, mask: Any) -> ndarray:
        """Return the draw for an action that something else chose."""
        categories, continuous = self._actions.split(action)
        flags = self._actions.entry_flags(mask).copy()
        flags[self._offsets[:-1] + categories] = True
        return np.concatenate([categories, continuous, flags], dtype=np.float32)[: self.draw_size]

    def leads_to(self, draw: ndarray, action: Any) -> bool:
        """Return whether `action` is the one that `draw` stands for."""
        categories, continuous = self._actions.split(action)
        drawn = draw[self._n_discrete : self._n_values].clip(-1, 1)
        return np.array_equal(draw[: self._n_discrete], categories) and np.allclose(
            drawn, continuous, atol=1e-3
        )

    def evaluate(self, outputs: ndarray, draws: ndarray, rows: ndarray) -> tuple[ndarray, float]:
        """Return the log-probability of each of `draws[rows]`, and the mean entropy. `outputs` has a row for each."""
        log_p, self._probs = np.empty(len(rows)), np.empty(outputs.shape, np.float32)
        return log_p, _evaluate.call(
            outputs, self._offsets, self.log_std.flat, draws, rows, self._probs, log_p
        )

    def backward(self, grad_log_p: ndarray, grad_entropy: float, draws: ndarray, rows: ndarray) -> ndarray:
        """Return the outputs' gradient, given those of the latest `evaluate`'s results. `log_std` gets its own."""
        log_std, grad_outputs = self.log_std, self._probs
        grad_log_std = np.empty(len(log_std.flat), np.float32)
        _backward.call(
            grad_log_p, grad_entropy, self._offsets, log_std.flat, draws, rows, grad_outputs, grad_log_std
        )
        if len(grad_log_std):
            log_std.backward(grad_log_std)
        return grad_outputs


def likeliest_action(actions: Any, outputs: ndarray, mask: ndarray | None) -> Any:
    """Return the greedy action for one row of the actor's outputs, in NumPy that an export can follow."""
    if actions.sizes and not actions.is_factored:  # which may pick among any number of rows
        return actions.compose([(outputs if mask is None else np.where(mask, outputs, -np.inf)).argmax()])
    is_listed = mask is not None and not actions.is_by_entry(mask)
    still_open: Any = mask  # of a listed mask, the actions that have the categories chosen so far
    categories = []
    for start, end in pairwise(actions.offsets):
        logits = outputs[start:end]
        if is_listed:
            still_open = still_open.reshape(end - start, -1)
            categories.append(np.where(still_open.any(axis=1), logits, -np.inf).argmax())
            still_open = still_open[categories[-1]]
        else:
            categories.append(
                (logits if mask is None else np.where(mask[start:end], logits, -np.inf)).argmax()
            )
    return actions.compose(categories, outputs[actions.offsets[-1] :])


@lean
def _draw(
    outputs: ndarray, row: int, offsets: ndarray, log_std: ndarray, mask: ndarray, listed: bool, rng: ndarray,
    draw: ndarray,
) -> int:  # fmt: skip
    """Fill `draw`, and give the last dimension's category. `mask` is empty, by dimension, or `listed` for each action.

    Under a listed mask, a category is legal if some legal action has it after the categories drawn so far.
    """
    n_discrete, logits = len(offsets) - 1, outputs[row]
    flags = draw[n_discrete + len(log_std) :]
    first, span, chosen = 0, len(mask), 0  # the part of a listed mask that is still open
    for dim in range(n_discrete):
        start, end = offsets[dim], offsets[dim + 1]
        span //= end - start
        best, chosen = -np.inf, -1
        for category in range(start, end):
            legal = not len(mask) or (not listed and mask[category])
            if listed:
                for action in range(first + (category - start) * span, first + (category - start + 1) * span):
                    legal |= mask[action]
            if len(flags):
                flags[category] = legal
            if legal:  # with Gumbel's noise, the highest score is a draw from the softmax
                score = logits[category] - (math.log(-math.log1p(-uniform(rng))) if len(rng) else 0.0)
                if score > best or chosen < 0:
                    best, chosen = score, category - start
        draw[dim] = chosen
        first += chosen * span
    for dim in range(len(log_std)):
        noise = math.exp(log_std[dim]) * normal(rng) if len(rng) else 0.0
        draw[n_discrete + dim] = logits[offsets[-1] + dim] + noise
    return chosen


_draw_one = FixedTypes(_draw)


@FixedTypes
@lean
def _draw_rows(
    outputs: ndarray, offsets: ndarray, log_std: ndarray, masks: ndarray, listed: bool, rng: ndarray,
    draws: ndarray,
) -> None:  # fmt: skip
    """Do as `_draw` does for each row of `outputs`, `masks` and `draws`."""
    for row in range(len(outputs)):
        _draw(outputs, row, offsets, log_std, masks[row], listed, rng, draws[row])


@FixedTypes
@lean
def _evaluate(
    outputs: ndarray, offsets: ndarray, log_std: ndarray, draws: ndarray, rows: ndarray, probs: ndarray,
    log_p: ndarray,
) -> float:  # fmt: skip
    """Fill `log_p` (rows,), and give the mean entropy.

    `probs`, like `outputs`, takes each category's probability and each continuous value's distance from its mean, in
    deviations.
    """
    n_discrete, entropy = len(offsets) - 1, 0.0
    for row in range(len(rows)):
        draw, logits, log_p[row] = draws[rows[row]], outputs[row], 0.0
        flags = draw[n_discrete + len(log_std) :]
        for dim in range(n_discrete):
            start, end = offsets[dim], offsets[dim + 1]
            highest, total, weighted = np.float32(-np.inf), np.float32(0), np.float32(0)
            for category in range(start, end):
                if not len(flags) or flags[category]:
                    highest = max(highest, logits[category])
            for category in range(start, end):
                gap = logits[category] - highest
                probs[row, category] = odds = (
                    np.exp(gap) if not len(flags) or flags[category] else np.float32(0)
                )
                total += odds
                weighted += odds * gap
            for category in range(start, end):
                probs[row, category] /= total
            log_total = np.log(total)
            log_p[row] += logits[start + int(draw[dim])] - highest - log_total
            entropy += (log_total - weighted / total) / len(rows)
    for dim in range(len(log_std)):
        column, sharpness = offsets[-1] + dim, math.exp(-log_std[dim])
        for row in range(len(rows)):
            probs[row, column] = z = (draws[rows[row], n_discrete + dim] - outputs[row, column]) * sharpness
            log_p[row] -= 0.5 * z * z + log_std[dim] + _LOG_ROOT_TWO_PI
        entropy += 0.5 + _LOG_ROOT_TWO_PI + log_std[dim]
    return entropy


@FixedTypes
@lean
def _backward(
    grad_log_p: ndarray, grad_entropy: float, offsets: ndarray, log_std: ndarray, draws: ndarray, rows: ndarray,
    probs: ndarray, grad_log_std: ndarray,
) -> None:  # fmt: skip
    """Turn `_evaluate`'s `probs` into the gradient by the outputs, and fill `grad_log_std` (continuous,)."""
    for row in range(len(rows)):
        for dim in range(len(offsets) - 1):
            start, end = offsets[dim], offsets[dim + 1]
            entropy = 0.0
            if grad_entropy:
                for category in range(start, end):
                    entropy -= probs[row, category] * _safe_log(probs[row, category])
            for category in range(start, end):
                factor = grad_log_p[row]
                if grad_entropy:
                    factor += grad_entropy / len(rows) * (_safe_log(probs[row, category]) + entropy)
                probs[row, category] *= -factor
            probs[row, start + int(draws[rows[row], dim])] += grad_log_p[row]
    for dim in range(len(log_std)):
        column, sharpness, total = offsets[-1] + dim, math.exp(-log_std[dim]), grad_entropy
        for row in range(len(rows)):
            z = probs[row, column]
            probs[row, column] = grad_log_p[row] * z * sharpness
            total += grad_log_p[row] * (z * z - 1)
        grad_log_std[dim] = total


@lean
def _safe_log(prob: np.float32) -> np.float32:
    """Finite at zero too, where it is only ever multiplied by zero."""
    return np.log(max(prob, np.float32(1e-30))) if prob else prob
