"""Gives each observation the key of its row: by the bins that its space declares, or by cells that follow the data."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from rlplug import Task
from rlplug_tabular.tree import Node, centred_ranks, grow, leaf_of, traced_leaf, variance_within

NEVER = 2**62
_UNBOUNDED = 1e6  # environments often write a huge number for "no bound"
_FITTED_SAMPLES, _FITTED_VALUES, _LEAST_SAMPLES = 4096, 1 << 18, 256
_SAMPLES_PER_CELL = 8
_STEPS_PER_ROW = 10  # with fewer, a row for each observation teaches little
_COARSE = 1 / 4  # the share of a dimension's variance that two equally full bins leave
_CLEARLY_BETTER = 1.5
_GOLDEN = (math.sqrt(5) - 1) / 2


class Bins:
    """The keys start as the space declares them: `count` bins for a real number, and its own for a whole one.

    Where samples show that those tell too little apart, or far more than the budget can fill, all Boxes together get
    the `cells` of a tree. It is grown anew if the observations move, until half the budget is spent.
    """

    def __init__(self, task: Task, count: int, cells: int, is_fitted: bool) -> None:
        self._leaves, self._count, self._cells, self._budget = (
            task.observations.leaves,
            count,
            cells,
            task.steps,
        )
        self._declared_key = task.observations.keyer(count)
        self._boxes = [leaf for leaf in self._leaves if isinstance(leaf.space, spaces.Box)]
        self._others = [leaf for leaf in self._leaves if not isinstance(leaf.space, spaces.Box)]
        self._width = sum(math.prod(leaf.space.shape) for leaf in self._boxes)
        self._fitted = min(max(_FITTED_VALUES // max(self._width, 1), _LEAST_SAMPLES), _FITTED_SAMPLES)
        """A tree is grown on this many samples. They thin out, so that the latest span most of the steps so far."""
        self._tree: list[Node] = []
        self._edges: dict[int, ndarray] = {}
        """Runs of release 0.2 have edges of their own for some dimensions."""
        self.key: Callable[[Any], Any] = self._declared_key
        self.next_sample_step = 0 if is_fitted and self._boxes else NEVER
        """This is the step whose observation `observe` needs next."""
        self._samples: list[ndarray] = []
        """Each has the values of the Boxes, and then those of the other parts."""
        self._keys: list[Any] = []

    @property
    def are_final(self) -> bool:
        return self.next_sample_step == NEVER

    def observe(self, obs: Any, step: int) -> list[tuple[Any, Any]] | None:
        """Take a sample. If that changes the keys, return the old and the new key of each sample."""
        self._sample(obs)
        taken, old, moves = len(self._samples), self._keys, None
        # Uneven gaps, so that the samples do not fall on the same step of each episode.
        self.next_sample_step = step + 1 + int(4 * step / self._fitted * (taken * _GOLDEN % 1))
        is_last = 2 * step >= self._budget
        is_due = is_last or taken == self._fitted // 8 or taken % (self._fitted // 2) == 0
        if is_due and self._fit(min(taken, self._fitted)):
            moves = [*zip(old, self._keys)]
        if is_last:
            self._stop_sampling()
        return moves

    def fit_once(self, observations: Iterable[Any], *, are_all: bool = False) -> None:
        """Fit the keys to observations that are known in advance, and keep them from then on."""
        if not self.are_final:
            for obs in observations:
                self._sample(obs)
            self._fit(len(self._samples), are_all)
            self._stop_sampling()

    def _sample(self, obs: Any) -> None:
        self._samples.append(np.array(_flat(self._boxes + self._others, obs), np.float64))
        self._keys.append(self.key(obs))

    def _stop_sampling(self) -> None:
        self._samples, self._keys, self.next_sample_step = [], [], NEVER

    def _fit(self, latest: int, are_all: bool = False) -> bool:
        """Grow a tree on the latest samples, and return whether it takes the place of the present keys."""
        width, stride = self._width, 1 if are_all else math.ceil(latest / self._fitted)
        samples, keys = np.array(self._samples[-latest::stride]), self._keys[-latest::stride]
        values = samples[:, :width]
        ranks = centred_ranks(values)
        if not self._tree and self._declared_keys_serve(samples, ranks, keys, are_all):
            return False
        affordable = self._cells // len(np.unique(samples[:, width:], axis=0))
        n_leaves = len(samples) if are_all else min(affordable, len(samples) // _SAMPLES_PER_CELL)
        tree = grow(values, ranks, max(n_leaves, self._count), self._count)
        new = [(leaf_of(tree, row), *map(int, row[width:])) for row in map(ndarray.tolist, self._samples)]
        before, after = (variance_within(ranks, cells).sum() for cells in (keys, new[-latest::stride]))
        # A tree that was grown on fewer samples has missed the rare ones, which would spoil their cells' values.
        if len(self._samples) > self._fitted and self._tree and before <= _CLEARLY_BETTER * after:
            return False
        self._tree, self._edges, self._keys, self.key = tree, {}, new, self._key_by_tree
        return True

    def _declared_keys_serve(self, samples: ndarray, ranks: ndarray, keys: list[Any], are_all: bool) -> bool:
        counts = Counter(keys)
        if len(counts) == len(
            np.unique(samples, axis=0)
        ):  # they lose nothing, so it is enough that they recur
            equal_pairs = sum(count * (count - 1) for count in counts.values())
            return are_all or equal_pairs * self._budget >= _STEPS_PER_ROW * len(keys) * (len(keys) - 1)
        bounds = [np.abs([leaf.space.low, leaf.space.high], dtype=np.float64).max() for leaf in self._boxes]
        are_fine = (variance_within(ranks, keys) <= _COARSE * ranks.var(axis=0) + 1e-12).all()
        return bool(max(bounds) < _UNBOUNDED and are_fine and (are_all or len(counts) <= self._cells))

    def _key_by_tree(self, obs: Any) -> tuple[int, ...]:
        return leaf_of(self._tree, _flat(self._boxes, obs)), *_flat(self._others, obs)

    def _key_by_edges(self, obs: Any) -> tuple[int, ...]:
        indices, values = [*self._declared_key(obs)], _flat(self._leaves, obs)  # type: ignore[misc]
        for dim, edges in self._edges.items():
            indices[dim] = bisect_right(edges, values[dim])
        return tuple(indices)

    def traced_key(self, obs: Any, graph: Any, keys: list[Any]) -> Any:
        """Do as `key` does, in operations that export can follow. `keys` are those that matter."""
        if self._tree:
            values = np.concatenate([np.ravel(leaf.of(obs)) for leaf in self._boxes])
            others = [np.ravel(leaf.of(obs)).astype(np.int64) for leaf in self._others]
            return np.concatenate([traced_leaf(self._tree, values), *others])
        key = graph.key(obs, self._count, keys)
        if self._edges:
            flat = [value for leaf in self._leaves for value in leaf.of(obs).ravel()]
            for dim, edges in self._edges.items():
                key[dim] = np.searchsorted(edges, flat[dim], side="right")
        return key

    def state_dict(self) -> dict[str, Any]:
        return {
            "tree": np.array(self._tree, np.float64),
            "edges": [[*item] for item in sorted(self._edges.items())],
            "due": self.next_sample_step,
            "samples": np.array(self._samples, np.float64),
            "keys": np.array(self._keys, np.int64),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._tree = [
            Node(int(dim), threshold, int(child)) for dim, threshold, child in state["tree"].tolist()
        ]
        if any(node.child < number for number, node in enumerate(self._tree)):
            raise ValueError("the stored tree has a cycle")
        self._edges = {dim: np.array(edges) for dim, edges in state["edges"]}
        self.key = (
            self._key_by_tree if self._tree else self._key_by_edges if self._edges else self._declared_key
        )
        self.next_sample_step, self._samples = state["due"], [*np.array(state["samples"])]
        self._keys = [*map(tuple, state["keys"].tolist())]


def _flat(leaves: list[Any], obs: Any) -> list[Any]:
    return [value for leaf in leaves for value in np.asarray(leaf.of(obs)).ravel().tolist()]
