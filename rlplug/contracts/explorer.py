"""Joins any agent that has Q-values to any exploration strategy."""

from collections import defaultdict
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np

from rlplug.contracts.exploration import Choice, Exploration, KernelRule
from rlplug.contracts.seeding import stream_seed
from rlplug.contracts.task_facts import TaskFacts
from rlplug.contracts.transition import Transition
from rlplug.errors import RlplugError
from rlplug.spaces.cells import Cells
from rlplug.spaces.observations import Key, keys_from_array, keys_to_array


class IllegalChoice(RlplugError):
    """A strategy chose what is no legal action."""


class Explorer:
    """Owns the step count, the visit counts, and one strategy for each copy of the environment."""

    def __init__(self, task: TaskFacts, strategy: type[Exploration], config: Any) -> None:
        self.step = 0
        self.rng = np.random.default_rng(stream_seed(task.seed, "explorer"))
        self._task, self._strategy, self._config = task, strategy, config
        self._compiled = strategy.is_compiled()
        self._copies: list[Exploration] = []
        self._rules: dict[int, KernelRule] = {}
        self._in_episode: set[int] = set()
        self._saved_memory: dict[int, Any] = {}
        self._all_legal = np.ones(task.n_actions, np.bool_)
        self._no_counts = np.zeros(task.n_actions)
        self._counts: dict[Key, np.ndarray] = defaultdict(self._no_counts.copy)
        self.initial_q = self.strategy().initial_q()
        self._prior = self.initial_q
        counting = strategy.needs_counts or self._prior is not None
        self._cells = Cells(task.observations) if counting else None
        self._counts_of: Callable[[Any], np.ndarray] | None = None

    def strategy(self, env_index: int = 0) -> Exploration:
        while len(self._copies) <= env_index:
            copy = self._strategy(self._task, self._config)
            if copy.rule:
                copy.rule.rng[:] = self.rng.integers(2**64, dtype=np.uint64)
                if self._compiled:
                    self._rules[len(self._copies)] = copy.rule
            self._copies.append(copy)
        return self._copies[env_index]

    @property
    def rule(self) -> KernelRule | None:
        """What a compiled loop calls in place of `select`, if the strategy allows it."""
        return self._rules.get(0)

    @property
    def watches(self) -> bool:
        """Whether `observe` has anything to do."""
        return not self._compiled or self._strategy.kernel_memory > 0

    @property
    def watches_only_ends(self) -> bool:
        return self._compiled and self.watches

    def defer_to_table(self, counts_of: Callable[[Any], np.ndarray]) -> None:
        """For an agent that counts its own visits and starts its own table at `initial_q`."""
        self._counts_of = counts_of if self._strategy.needs_counts else None
        self._cells = self._prior = None

    def select(self, obs: Any, mask: Any, q_values: Callable[[Any], Any], env_index: int = 0) -> int:
        """The index of the action to take next."""
        if mask is None:
            mask = self._all_legal
        counts = self._no_counts
        if self._cells or self._counts_of:
            counts, q_values = self._counted(obs, q_values)
        if rule := self._rules.get(env_index):
            index = rule.select(q_values(obs), mask, counts, self.step)
        else:
            strategy = self.strategy(env_index)
            if env_index not in self._in_episode:
                self._in_episode.add(env_index)
                strategy.reset()
            index = strategy.select(self._choice(obs, mask, q_values, counts))
            index = int(index) if isinstance(index, np.integer) else index
        if not (isinstance(index, int) and 0 <= index < len(mask) and mask[index]):
            raise self._illegal(index, mask)
        if self._cells:
            counts[index] += 1
        self.step += 1
        return index

    def select_for_copies(self, observations: list[Any], masks: list[Any], q: np.ndarray) -> list[int]:
        """An index for each copy, whose Q-values are that row of `q`."""

        def of_this_copy(obs: Any) -> np.ndarray:
            return q[number]

        indices = []
        for number, obs in enumerate(observations):
            indices.append(self.select(obs, masks[number], of_this_copy, number))
        return indices

    def _illegal(self, index: Any, mask: np.ndarray) -> IllegalChoice:
        return IllegalChoice(
            f"{self._strategy.__name__} chose {index!r} at step {self.step}, which is not the index of "
            f"a legal action. The mask is {mask.tolist()}."
        )

    def sampler(self, q_values: Callable[[Any], Any], rng: np.random.Generator) -> Callable[[Any, Any], int]:
        """For one episode: from an observation and its mask to an index, as `select` would choose now.

        A copy of the strategy chooses, drawing from `rng`, and no step or visit is counted.
        """
        strategy = self._strategy(self._task, self._config)
        strategy.load_state_dict(deepcopy(self.strategy().state_dict()))
        if strategy.rule:
            strategy.rule.rng[:] = rng.integers(2**64, dtype=np.uint64)
        strategy.reset()

        def select(obs: Any, mask: Any) -> int:
            mask = self._all_legal if mask is None else mask
            counts = self._counts_of(obs) if self._counts_of else self._no_counts
            if self._cells and self._counts:  # before the first visit, even finding a cell would change them
                counts = self._counts.get(self._cells.of(obs), counts)
            values = q_values if self._prior is None else _with_prior(q_values, self._prior, counts)
            choice = self._choice(obs, mask, values, counts)
            choice.rng = rng
            index = strategy.select(choice)
            if not (isinstance(index, int | np.integer) and 0 <= index < len(mask) and mask[index]):
                raise self._illegal(index, mask)
            return int(index)

        return select

    def probabilities(
        self, obs: Any, mask: Any, q_values: Callable[[Any], Any], env_index: int = 0
    ) -> np.ndarray:
        """How likely the strategy is to take each action here, as Expected SARSA needs."""
        mask = self._all_legal if mask is None else mask
        counts, q_values = self._counted(obs, q_values)
        chances = np.where(
            mask, self.strategy(env_index).probabilities(self._choice(obs, mask, q_values, counts)), 0
        )
        return chances / chances.sum()

    def _counted(self, obs: Any, q_values: Callable[[Any], Any]) -> tuple[np.ndarray, Callable[[Any], Any]]:
        if not self._cells:
            return self._counts_of(obs) if self._counts_of else self._no_counts, q_values
        counts = self._counts[self._cells.of(obs)]
        return counts, q_values if self._prior is None else _with_prior(q_values, self._prior, counts)

    def _choice(
        self, obs: Any, mask: np.ndarray, q_values: Callable[[Any], Any], counts: np.ndarray
    ) -> Choice:
        return Choice(
            obs=obs,
            mask=mask.copy(),
            counted=counts.copy() if self._strategy.needs_counts else None,
            step=self.step,
            progress=min(1.0, self.step / max(self._task.steps, 1)),
            rng=self.rng,
            compute_q=lambda: np.array(q_values(obs), np.float64),
        )

    def observe(self, transition: Transition) -> None:
        self.strategy(transition.env_index).observe(transition)
        if transition.terminated or transition.truncated:
            self.end_episode(transition.env_index)

    def end_episode(self, env_index: int) -> None:
        """All that `observe` does for a strategy that is only a kernel."""
        self._in_episode.discard(env_index)
        if rule := self.strategy(env_index).rule:
            rule.memory[:] = 0

    @property
    def can_continue_episodes(self) -> bool:
        """Whether a checkpoint within an episode holds all of the strategy. What `reset` sets up need not be in it."""
        return self._strategy.reset is Exploration.reset

    def continue_episode(self, env_index: int) -> None:
        """This copy is in the episode that it was in when it was saved."""
        if rule := self.strategy(env_index).rule:
            rule.memory[:] = self._saved_memory.get(env_index, 0.0)

    def state_dict(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "rng": self.rng.bit_generator.state,
            "cells": keys_to_array(self._counts),
            "counts": np.array(list(self._counts.values())),
            "origin": self._cells.origin if self._cells else None,
            "copies": [
                {"state": copy.state_dict()}
                | ({"rng": copy.rule.rng, "resume": copy.rule.memory} if copy.rule else {})
                for copy in self._copies
            ],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for env_index, saved in enumerate(state["copies"]):
            copy = self.strategy(env_index)
            copy.load_state_dict(saved["state"])
            if copy.rule:
                copy.rule.rng[:] = saved["rng"]
                self._saved_memory[env_index] = saved.get("resume", 0.0)
        self.step = state["step"]
        self.rng.bit_generator.state = state["rng"]
        counts = np.array(state["counts"], np.float64).reshape(-1, len(self._no_counts))
        self._counts.update(zip(keys_from_array(state["cells"]), counts))
        if self._cells:
            self._cells.origin = state["origin"]


def _with_prior(q_values: Callable[[Any], Any], prior: float, counts: np.ndarray) -> Callable[[Any], Any]:
    # A network forgets high initial values everywhere after a few updates anywhere. So the initial
    # value counts as one visit to each cell, and fades only where the agent has really been.
    return lambda obs: (np.asarray(q_values(obs)) * counts + prior) / (counts + 1)
