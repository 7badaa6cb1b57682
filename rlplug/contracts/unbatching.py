"""Hands the rows of a batch, one at a time, to an agent or a strategy that takes single steps."""

from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any

import numpy as np

from rlplug.contracts.step_loop import Learner
from rlplug.contracts.task import Task
from rlplug.contracts.transition import Transition, Transitions
from rlplug.spaces.batches import Batcher
from rlplug.spaces.masks import ListedMask

ChooseAll = Callable[[list[Any], list[Any], list[int]], list[tuple[Any, int]]]
"""A function from the observations, masks and indices of several environments to their actions and those indices."""


def overrides_below(agent: Any, batched: str, *singles: str) -> bool:
    """Say whether one of the methods `singles` is defined in a subclass of the class that defines `batched`."""
    for base in type(agent).__mro__:
        if batched in vars(base):
            return False
        if not vars(base).keys().isdisjoint(singles):
            return True
    return False


class Rows:
    """Splits batches into values that own their data, in the types that a single environment's monitor gives."""

    def __init__(self, task: Task) -> None:
        self.observations, self.actions = Batcher(task.observation_space), Batcher(task.action_space)
        actions = task.actions
        self._mask_type = ListedMask if actions.is_factored and actions.count == actions.offsets[-1] else None

    def masks(self, mask: np.ndarray | None, rows: int) -> list[Any]:
        if mask is None:
            return [None] * rows
        masks = [*map(np.array, mask)]
        return [row.view(self._mask_type) for row in masks] if self._mask_type else masks

    def transitions(
        self,
        batch: Transitions,
        observations: list[Any] | None = None,
        masks: list[Any] | None = None,
        chosen: list[tuple[Any, int]] | None = None,
    ) -> Iterator[Transition]:
        """Yield each row. The other arguments are those parts of the batch that are split already."""
        rows = len(batch)
        for row in zip(
            observations or self.observations.split(batch.obs),
            masks or self.masks(batch.mask, rows),
            chosen or zip(self.actions.split(batch.action), batch.action_index.tolist()),
            batch.reward.tolist(),
            self.observations.split(batch.next_obs),
            self.masks(batch.next_mask, rows),
            batch.terminated.tolist(),
            batch.truncated.tolist(),
            batch.env_index.tolist(),
            repeat(None) if batch.costs is None else map(np.array, batch.costs),
            repeat(None) if batch.info is None else batch.info,
        ):
            made = object.__new__(Transition)  # setting the slots takes a third of the time of a call
            (
                made.obs, made.mask, (made.action, made.action_index), made.reward, made.next_obs, made.next_mask,
                made.terminated, made.truncated, made.env_index, made.costs, made.info,
            ) = row  # fmt: skip
            yield made


class Unbatched:
    """The array methods of an agent that has none."""

    def __init__(self, task: Task, choose: ChooseAll, learner: Learner) -> None:
        self._rows, self._choose, self._learner = Rows(task), choose, learner
        self._shown: tuple[list[Any], list[Any], list[tuple[Any, int]]] = [], [], []

    def explore_arrays(self, obs: Any, mask: np.ndarray | None, env_index: np.ndarray) -> Any:
        rows = self._rows
        observations, masks = rows.observations.split(obs), rows.masks(mask, len(env_index))
        chosen = self._choose(observations, masks, env_index.tolist())
        self._shown = observations, masks, chosen
        return rows.actions.stack([action for action, _ in chosen])

    def observe_arrays(self, transitions: Transitions) -> None:
        observe, end_episode = self._learner
        for transition in self._rows.transitions(transitions, *self._shown):
            observe(transition)
            if end_episode and (transition.terminated or transition.truncated):
                end_episode(transition.env_index)
