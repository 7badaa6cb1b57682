"""Joins any agent that has Q-values to any exploration strategy."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rlplug.contracts.exploration import Choice, Exploration, KernelRule
from rlplug.contracts.task import Task
from rlplug.contracts.transition import Transition, Transitions
from rlplug.contracts.unbatching import Rows
from rlplug.errors import RlplugError
from rlplug.exploration.bonuses import QWithBonuses
from rlplug.seeding import stream_seed

if TYPE_CHECKING:
    from rlplug.exploration.batch_kernel import BatchKernel


class IllegalChoice(RlplugError):
    """A strategy chose what is no legal action."""


class KernelInputs(NamedTuple):
    """The strategy, as arguments for a compiled loop. It is provisional, as kernels are."""

    rule: tuple[Any, ...]
    """The kernel, its schedules' terms (options, 4), and the `options`, `memory` and `rng` that it takes."""
    needs_counts: bool
    largest_reward: np.ndarray
    """This holds the largest reward so far if the strategy sees Q in that unit, and is otherwise empty."""
    lookahead: tuple[Any, ...] | None
    """A `Lookahead`'s table and trail, each state's row in it, the weight's terms, and the discount."""


class Explorer:
    """The step count, a strategy for each parallel environment, and the bonuses that they all see."""

    def __init__(self, task: Task, strategy: type[Exploration], config: Any) -> None:
        self.step = 0
        self.acting_env = 0
        """The environment that `select` chooses for, where it is not told."""
        self.rng = np.random.default_rng(stream_seed(task.seed, "explorer"))
        self._task, self._strategy, self._config = task, strategy, config
        self._compiled = strategy.is_compiled()
        self._strategies: list[Exploration] = []
        self._rules: dict[int, KernelRule] = {}
        self._in_episode: set[int] = set()
        self._saved_memory: dict[int, Any] = {}
        self._rows = Rows(task)
        self._batch: BatchKernel | None = None
        self._all_legal = np.ones(task.n_actions, np.bool_)
        self._no_counts = np.zeros(task.n_actions)
        self.initial_q = self.strategy().initial_q()
        self.bonuses = QWithBonuses(task, self.strategy())
        self._shows_bonuses = self.bonuses.is_needed

    def strategy(self, env_index: int = 0) -> Exploration:
        while len(self._strategies) <= env_index:
            strategy = self._strategy(self._task, self._config)
            if strategy.rule:
                strategy.rule.rng[:] = self.rng.integers(2**64, dtype=np.uint64)
                if self._compiled:
                    self._rules[len(self._strategies)] = strategy.rule
            self._strategies.append(strategy)
        return self._strategies[env_index]

    @property
    def watches(self) -> bool:
        """Say whether `observe` has anything to do."""
        return not self._compiled or self._strategy.kernel_memory > 0 or self.bonuses.watches

    @property
    def watches_only_ends(self) -> bool:
        return self._compiled and self.watches and not self.bonuses.watches

    def defer_to_table(self, counts_of: Callable[[Any], np.ndarray]) -> bool:
        """Leave visit counts and the initial value to an agent's own table, which starts at `initial_q`.

        Return whether those high values now stand in for the strategy's planning ahead.
        """
        table_plans = self.bonuses.defer_to_table(counts_of)
        self._shows_bonuses = self.bonuses.is_needed
        return table_plans

    def kernel_inputs(self, observations: Iterable[Any]) -> KernelInputs:
        """Return what a compiled loop needs in place of `select`. `observations` has one for each of its states."""
        rule, bonuses = self._rules[0], self.bonuses
        arrays = None
        if lookahead := bonuses.lookahead:
            rows = np.array([*map(lookahead.counts.row, observations)])
            weight = tuple(map(float, bonuses.weight.terms))
            arrays = lookahead.counts.array, lookahead.trail(0), rows, weight, lookahead.discount
        return KernelInputs(
            (rule.kernel, rule.schedules, rule.options, rule.memory, rule.rng),
            self._strategy.needs_counts,
            np.array([bonuses.largest_reward] if bonuses.is_relative else [], np.float64),
            arrays,
        )

    def advance(self, steps: int, inputs: KernelInputs) -> None:
        """Count the steps that a compiled loop took with `inputs`."""
        self.step += steps
        self.bonuses.largest_reward = float(inputs.largest_reward.sum())

    def select(
        self, obs: Any, mask: Any, q_values: Callable[[Any], Any], env_index: int | None = None
    ) -> int:
        """Return the index of the action to take next."""
        if env_index is None:
            env_index = self.acting_env
        if mask is None:
            mask = self._all_legal
        counts = self._no_counts
        if self._shows_bonuses:
            counts, q_values = self.bonuses.arrive(obs, mask, q_values, self.step, env_index)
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
        if self._shows_bonuses:
            self.bonuses.depart(index, env_index)
        self.step += 1
        return index

    def select_batch(
        self, observations: list[Any], masks: list[Any], q: np.ndarray, env_indices: list[int]
    ) -> list[int]:
        """Return an index for each of these environments, whose Q-values are that row of `q`."""

        def of_this_env(obs: Any) -> np.ndarray:
            return q[row]

        indices = []
        for row, obs in enumerate(observations):
            indices.append(self.select(obs, masks[row], of_this_env, env_indices[row]))
        return indices

    def select_arrays(
        self, obs: Any, mask: np.ndarray | None, q: np.ndarray, env_index: np.ndarray
    ) -> np.ndarray:
        """Do as `select_batch` does, for a batch of arrays."""
        if self._is_bare_kernel:
            return self._select_compiled(mask, q, env_index)
        rows = self._rows
        observations, masks = rows.observations.split(obs), rows.masks(mask, len(env_index))
        return np.array(self.select_batch(observations, masks, q, env_index.tolist()))

    @property
    def _is_bare_kernel(self) -> bool:
        """Say whether the strategy is a kernel that sees only the Q-values, so that no observation matters to it."""
        return self._compiled and not (self._strategy.needs_counts or self.bonuses.adds_to_q)

    def _select_compiled(self, mask: np.ndarray | None, q: np.ndarray, env_index: np.ndarray) -> np.ndarray:
        # Compiled code checks no bounds.
        listed, values = env_index.tolist(), np.array(q, np.float64, order="C")
        if values.shape != (len(listed), len(self._all_legal)) or min(listed) < 0:
            raise RlplugError(
                f"Expected {len(self._all_legal)} Q-values for each of the environments {listed!r:.60}, "
                f"and got the shape {values.shape}."
            )
        if not self._batch or len(self._batch.memory) < max(max(listed) + 1, len(listed)):
            from rlplug.exploration.batch_kernel import BatchKernel

            self.strategy(max(*listed, len(listed) - 1))
            self._batch = BatchKernel([*self._rules.values()], len(self._all_legal))
        if self.bonuses.largest_reward:
            values *= 1 / self.bonuses.largest_reward
        indices, legal_rows = self._batch.select(values, mask, env_index, int(self.step))
        self.step += legal_rows
        if legal_rows < len(indices):
            raise self._illegal(
                int(indices[legal_rows]), self._all_legal if mask is None else mask[legal_rows]
            )
        return indices

    def _illegal(self, index: Any, mask: np.ndarray) -> IllegalChoice:
        return IllegalChoice(
            f"{self._strategy.__name__} chose {index!r} at step {self.step}, which is not the index of "
            f"a legal action. The mask is {mask.tolist()}."
        )

    def sampler(self, q_values: Callable[[Any], Any], rng: np.random.Generator) -> Callable[[Any, Any], int]:
        """Return a function from an observation and its mask to an index, which plays one episode as `select` would.

        A copy of the strategy chooses, drawing from `rng`, and no step or visit is counted.
        """
        strategy = self._strategy(self._task, self._config)
        strategy.load_state_dict(deepcopy(self.strategy().state_dict()))
        if strategy.rule:
            strategy.rule.rng[:] = rng.integers(2**64, dtype=np.uint64)
        strategy.reset()

        def select(obs: Any, mask: Any) -> int:
            mask = self._all_legal if mask is None else mask
            if len(mask) > len(self._all_legal):
                raise RlplugError(
                    f"A strategy samples among the {len(self._all_legal)} actions of its training, and this "
                    f"set has {len(mask)} rows. Play greedily there."
                )
            counts, values = self.bonuses.peek(obs, q_values, self.step)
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
        """Return how likely the strategy is to take each action here, as Expected SARSA needs."""
        mask = self._all_legal if mask is None else mask
        counts, q_values = self.bonuses.peek(obs, q_values, self.step)
        chances = np.where(
            mask, self.strategy(env_index).probabilities(self._choice(obs, mask, q_values, counts)), 0
        )
        return chances / chances.sum()

    def curves(self, q: Any = None, mask: Any = None) -> dict[str, float]:
        """Return the curve `exploration`, and with a state's Q-values the `entropy` of a choice there.

        Each is left out where it does not apply. The entropy is in nats, and takes up to 0.1 ms.
        """
        strategy, unit = self.strategy(), self.bonuses.reward_unit
        level = strategy.logged_exploration(self.step, unit)
        values = {} if level is None else {"exploration": level}
        # Only a bare kernel is sure to be unchanged by being asked.
        rule = self._rules.get(0)
        if q is None or not rule or strategy.needs_counts or self.bonuses.adds_to_q:
            return values
        mask, memory = self._all_legal if mask is None else mask, rule.memory.copy()
        rule.memory[:] = 0
        choice = self._choice(None, mask, lambda _: np.divide(q, unit), self._no_counts)
        with np.errstate(all="ignore"):  # values that have run away are the divergence guard's to report
            chances = strategy.probabilities(choice)[mask]
            chances = chances[chances > 0] / chances.sum()
        rule.memory[:] = memory
        return values | {"entropy": abs(float(chances @ np.log(chances)))}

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
        strategy = self.strategy(transition.env_index)
        self.bonuses.observe(transition, strategy, self.step)
        strategy.observe(transition)
        if transition.terminated or transition.truncated:
            self.end_episode(transition.env_index)

    def observe_arrays(self, transitions: Transitions) -> None:
        if not self._is_bare_kernel:
            for transition in self._rows.transitions(transitions):
                self.observe(transition)
            return
        if (bonuses := self.bonuses).is_relative:
            bonuses.largest_reward = max(bonuses.largest_reward, float(abs(transitions.reward).max()))
        for row in (transitions.terminated | transitions.truncated).nonzero()[0].tolist():
            self.end_episode(int(transitions.env_index[row]))

    def end_episode(self, env_index: int) -> None:
        """Do all that `observe` does for a strategy that is only a kernel."""
        self._in_episode.discard(env_index)
        if rule := self.strategy(env_index).rule:
            rule.memory[:] = 0

    @property
    def can_continue_episodes(self) -> bool:
        """Say whether a checkpoint within an episode holds all the strategy's state. `reset` may set up more."""
        return self._strategy.reset is Exploration.reset

    def continue_episode(self, env_index: int) -> None:
        """Note that this environment is in the episode that it was in when it was saved."""
        if rule := self.strategy(env_index).rule:
            rule.memory[:] = self._saved_memory.get(env_index, 0.0)

    def state_dict(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "rng": self.rng.bit_generator.state,
            **self.bonuses.state_dict(),
            "copies": [
                {"state": strategy.state_dict()}
                | ({"rng": strategy.rule.rng, "resume": strategy.rule.memory} if strategy.rule else {})
                for strategy in self._strategies
            ],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for env_index, saved in enumerate(state["copies"]):
            strategy = self.strategy(env_index)
            strategy.load_state_dict(saved["state"])
            if strategy.rule:
                strategy.rule.rng[:] = saved["rng"]
                self._saved_memory[env_index] = saved.get("resume", 0.0)
        self.step = state["step"]
        self.rng.bit_generator.state = state["rng"]
        self.bonuses.load_state_dict(state)
