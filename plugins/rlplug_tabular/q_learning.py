"""Tabular Q-learning."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import numpy as np
from gymnasium import spaces
from pydantic import Field, ValidationInfo, field_validator

from rlplug import (
    Count,
    Demonstration,
    Exploration,
    Migratable,
    QAgent,
    RlplugError,
    Schedule,
    Task,
    Training,
    Transition,
    UnitSchedule,
    Update,
)
from rlplug.kernels import FixedTypes
from rlplug_tabular.bins import NEVER, Bins
from rlplug_tabular.env_loop import (
    CHOOSES,
    EVENT,
    PAUSES,
    PLAN_ROW,
    REWARD,
    ROW,
    STEP,
    TERMINATED,
    TRUNCATED,
    Stepper,
)
from rlplug_tabular.model_loop import compiled_loop
from rlplug_tabular.table import (
    BY_VISITS,
    COUNT,
    SETTLING,
    SQUARED_ERRORS,
    TERMINATIONS,
    TRACE_COLUMNS,
    VALUES,
    WIDE,
    QTable,
    update,
)
from rlplug_tabular.traced import all_keys, traced_best

COMPILED_STEPS = 20_000_000
_STEPS_FOR_OPTIMISM = 100  # for each state and action
_STEPS_FOR_A_CELL = 400  # for each action
_MOST_SETTLING_STEPS = 2_000_000
# In a run, and in steps. The compiled loop logs a quarter as often, so that either pays about 1% for it.
_LOGS, _LEAST_LOG_PERIOD = 100, 1_000
_ENV_STRIDE = 256
_COMPILED_STRIDE = 1 << 18  # about ten milliseconds, so that Ctrl-C and the progress bar stay prompt
_MOST_INHERITED_VISITS = (
    100  # after a warm start, so that the learning rate leaves room for a changed problem
)
_MOST_EXPORTED_RANDOM_ROWS = 200_000
_EVALUATION_SWEEPS = 1_000
_IMITATION_MARGIN = 0.1  # in units of the rewards' root mean square
# The compiled loop stands in for these, so a subclass that changes one gets the Python loop.
_LOOP_METHODS = ("observe", "explore", "q_values", "exploring_q_values")


class TabularQ(QAgent, Migratable):
    """This agent learns by Q-learning, and keeps a row of values for each state that it has seen."""

    class Config(QAgent.Config):
        learning_rate: UnitSchedule | Literal["visits"] = Field(
            "visits", description="A number, a schedule, or visits: it falls with N[s,a]."
        )
        exponent: Annotated[float, Field(gt=0, le=1)] | Literal["settling"] = Field(
            "settling",
            description="For visits: the rate is 1 / N[s,a]^exponent. 1 is the textbook's, and is slow. settling "
            "is like 0.5, but the rate of a much tried action falls to a plain average's as the budget runs out.",
        )
        initial_q: float | Literal["strategy", "random"] | list[list[float]] = Field(
            "strategy",
            description="A number, random (0 to 1), a row for each state, or strategy: the strategy's initial "
            "value, and 0 if it has none.",
        )
        double: bool = Field(False, description="Double Q-learning, which does not overrate noisy actions.")
        bins: Count = Field(10, ge=1, le=10**6, description="Bins for each continuous dimension.")
        fit_bins: bool = Field(
            True,
            description="Cells that follow the data replace bins that tell too little or too much apart.",
        )
        cells: Count = Field(250, ge=1, description="How many such cells. By default it follows the budget.")
        mean_rewards: bool = Field(
            True,
            description="Learn from an action's mean reward, in which a rare one has its true weight. By default it "
            "is on with the default learning rate.",
        )
        extrapolate: bool = Field(
            True,
            description="Where no episode terminates, remove the error that all values share at once. By default "
            "it is on with the default learning rate.",
        )
        trace: Count = Field(
            20, ge=0, le=10_000, description="How many first updates to keep for 'table --trace'."
        )

        when_not_stored = {"mean_rewards": False, "extrapolate": False}

        @field_validator("exponent", "initial_q", mode="before")
        @classmethod
        def _null_is_default(cls, given: Any, info: ValidationInfo) -> Any:
            return cls.model_fields[str(info.field_name)].default if given is None else given

        @field_validator("initial_q", mode="before")
        @classmethod
        def _array_is_table(cls, given: Any) -> Any:
            return given.tolist() if isinstance(given, np.ndarray) else given

    config: Config
    default_steps = 200_000
    keeps_table = True
    inherited_options = ("bins", "fit_bins", "double")
    search_space = {"exponent": ["settling", 0.3, 0.5, 0.7, 0.9], "double": [False, True]}

    @classmethod
    def suitability(cls, task: Task) -> float:
        n_observations = task.observations_count
        is_small = n_observations and n_observations * task.n_actions <= 20_000
        return 3.0 if task.has_model or is_small else 0.0

    @classmethod
    def default_strategy(cls, task: Task, config: Config) -> Any:
        # Optimism finds rewards that random actions miss, but pays only if it has the steps to fade.
        n_states = task.n_states or task.observations_count
        steps = task.steps or (COMPILED_STEPS if task.has_model else cls.default_steps)
        n_actions = task.actions.count  # None for actions that `unfit` will refuse
        steps_each = steps / (n_states * n_actions) if n_states and n_actions else 0
        if config.initial_q != "strategy" or steps_each < _STEPS_FOR_OPTIMISM:
            return cls.default_exploration
        return {"name": "optimistic", "epsilon": {"start": 0.3, "end": 0.05}}

    @classmethod
    def default_options(cls, task: Task, config: Config, source: Any) -> dict[str, Any]:
        # Who sets the rate gets the textbook's update.
        has_default_rate = (config.learning_rate, config.exponent) == ("visits", "settling")
        return {
            "cells": max(task.steps // (_STEPS_FOR_A_CELL * task.n_actions), 2 * config.bins),
            # Constraints keep changing the rewards, and a wide table would double in size.
            "mean_rewards": has_default_rate and task.multipliers is None and task.n_actions <= WIDE,
            "extrapolate": has_default_rate,
        }

    @classmethod
    def default_budget(cls, task: Task, strategy: type[Exploration] | None) -> int:
        return COMPILED_STEPS if task.has_model and strategy and strategy.is_compiled() else cls.default_steps

    @classmethod
    def unfit(cls, task: Task, config: Config) -> str | None:
        if task.observations.images:
            return "a table has no row for each image"
        if (reason := super().unfit(task, config)) or not isinstance(config.initial_q, list):
            return reason
        space = task.observation_space
        if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            return "a table for initial_q needs Discrete or MultiDiscrete observations"
        n_states = math.prod(_sizes(space))
        if len(config.initial_q) != n_states or any(len(row) != task.n_actions for row in config.initial_q):
            return f"initial_q should have {n_states} rows of {task.n_actions} values"
        return None

    def __init__(self, task: Task, config: Config) -> None:
        super().__init__(task, config)
        self.bins = Bins(task, config.bins, config.cells, config.fit_bins)
        self.key: Callable[[Any], Any] = self.bins.key
        self.table = QTable(task.n_actions, 1 + config.double, config.mean_rewards, self._initial_values())
        self._skips_unvisited = self.explorer.defer_to_table(self._visits)
        """This says whether a truncation in a state that was never acted in bootstraps from the state before it.

        Such a state may only ever come as time runs out, and then its high first value would never fade.
        """
        self._rate_terms = BY_VISITS, BY_VISITS, 0.0, 0.0
        if isinstance(rate := config.learning_rate, Schedule):
            self._rate_terms, self._rate = rate.terms, rate.function()
        self.steps = 0
        self.trace = np.zeros((config.trace, TRACE_COLUMNS))
        self._all_legal = np.ones(task.n_actions, np.bool_)
        self._loop = "env.step"
        self._is_in_core_loop = False
        self._latest_obs, self._latest_row = None, 0
        self._update = FixedTypes(update)
        self._gamma, self._double = config.gamma, config.double
        self._exponent = SETTLING if config.exponent == "settling" else config.exponent
        self._settling = task.steps, 1 / min(max(task.steps / 2, 1), _MOST_SETTLING_STEPS)
        """These are the step at which the `settling` rate has settled, and each step's share of the way there."""
        self._sums = np.zeros(TERMINATIONS + 1)
        """These are of the updates since the latest log, but the terminations are those of the whole run."""
        self._log_period = max(task.steps // _LOGS * (4 if task.has_model else 1), _LEAST_LOG_PERIOD)
        self._log_due = self._next_log()

    def _initial_values(self) -> Callable[[Any], Any]:
        given, wanted = self.config.initial_q, self.explorer.initial_q
        if given == "random":
            # Drawn from the key, so that the order in which states are met makes no difference.
            seed, n = self.task.seed, self.task.n_actions
            return lambda key: np.random.default_rng(
                [seed, *np.array(key, ndmin=1).astype(np.uint64)]
            ).random(n)
        if isinstance(given, list):
            space: Any = self.task.observation_space
            rows = np.reshape(given, (*_sizes(space), -1))
            return lambda key: rows[tuple(key - np.ravel(space.start).astype(np.int64))]
        return lambda key: (wanted or 0.0) if given == "strategy" else given

    def _row(self, obs: Any) -> int:
        key = self.key(obs)
        row = self.table.rows.get(key) or self.table.row(key)
        if self._is_in_core_loop:
            self._latest_obs, self._latest_row = obs, row
        return row

    def _visits(self, obs: Any) -> np.ndarray:
        row = self._latest_row if obs is self._latest_obs else self.table.rows.get(self.key(obs))
        return np.zeros(self.task.n_actions) if row is None else self.table.visits[row]

    def _visits_to(self, obs: Any) -> float:
        row = self.table.rows.get(self.key(obs))
        return 0.0 if row is None else self.table.visits[row].sum()

    def q_values(self, obs: Any) -> np.ndarray:
        return self.table.values(self.key(obs))

    def traced_act(self, obs: Any, mask: Any, graph: Any) -> Any:
        """Look up the best legal action of the observation's row, or of the initial values if it has none."""
        table, task, initial = self.table, self.task, self.config.initial_q
        keys = list(table.rows)
        if initial == "random" or isinstance(initial, list):  # each state begins with values of its own
            if (
                not isinstance(initial, list)
                and not 0 < (task.observations_count or 0) <= _MOST_EXPORTED_RANDOM_ROWS
            ):
                raise RlplugError(
                    "with initial_q: random, its graph would need a row for every possible observation, and "
                    f"there are more than {_MOST_EXPORTED_RANDOM_ROWS:,}. Train it with a number for initial_q."
                )
            keys = all_keys(task.observation_space, task.observations.leaves)
            unseen = np.zeros(task.n_actions)
        else:
            unseen = table.values(None)
        q = np.array([*map(table.values, keys), unseen])

        key = self.bins.traced_key(obs, graph, keys)
        return task.actions.action(traced_best(q, q.argmax(axis=1), graph.row(keys, key), mask))

    def exploring_q_values(self, obs: Any) -> np.ndarray:
        row = self._latest_row if obs is self._latest_obs else self._row(obs)
        return self.table.values(self.key(obs)) if self._double else self.table.q[row, 0]

    def observe(self, transition: Transition) -> None:
        obs, mask, table, steps = transition.obs, transition.next_mask, self.table, self.steps
        next_obs = transition.next_obs
        if transition.truncated and self._skips_unvisited and not self._visits_to(next_obs):
            next_obs, mask = obs, transition.mask
        if not self._is_in_core_loop:  # the transition is a user's own, and the kernel checks nothing
            self.task.actions.check_index(transition.action_index)
            mask = None if mask is None or transition.terminated else self.task.mask_for(obs, mask)
        row = self._latest_row if obs is self._latest_obs else self._row(obs)
        next_row = -1 if transition.terminated else self._row(next_obs)
        (_, last_rate, ramp, _), (budget, share) = self._rate_terms, self._settling
        self._update.call(
            table.q, table.visits, table.rewards, row, transition.action_index, float(transition.reward),
            next_row, self._all_legal if mask is None else mask,
            self._gamma, self._rate(steps) if steps < ramp else last_rate, self._exponent,
            (budget - steps) * share, self._sums, self.trace, steps,
        )  # fmt: skip
        self.steps = steps = steps + 1
        if steps == self._log_due:
            self._log_progress(row, transition.mask)
        if steps > self.bins.next_sample_step:
            self._refit_bins(obs)

    def _log_progress(self, row: int, mask: Any) -> None:
        """Log the updates since the last call. The latest was in `row`, under `mask`."""
        count, squares, values = self._sums[[COUNT, SQUARED_ERRORS, VALUES]].tolist()
        strategy = self.explorer.curves(self.table.q[row].mean(axis=0), mask)
        self.log(loss=squares / count, value=values / count, **strategy)
        if self.config.extrapolate:
            self.table.extrapolate(self._sums, self._gamma)
        self._sums[:TERMINATIONS], self._log_due = 0, self._next_log()

    def _next_log(self) -> int:
        due = (self.steps // self._log_period + 1) * self._log_period
        return self.task.steps if self.steps < self.task.steps < due else due

    def _refit_bins(self, obs: Any) -> None:
        if moves := self.bins.observe(obs, self.steps - 1):
            traced = self.trace[: self.steps, 0]
            traced[:] = self.table.rekey(moves)[traced.astype(np.intp)]
            self.key, self._latest_obs = self.bins.key, None

    def learn(self, training: Training) -> None:
        if (model := training.model) and not self.table.visits.any():
            self.bins.fit_once(map(model.observation, range(model.n_states)), are_all=True)
            self.key = self.bins.key
        overridden = any(getattr(type(self), name) is not getattr(TabularQ, name) for name in _LOOP_METHODS)
        is_compiled = self.explorer.strategy().is_compiled() and not overridden
        if is_compiled and training.model:
            self._loop = "compiled"
            self._learn_on_model(training)
            return
        if is_compiled and self.n_envs == 1 and self.bins.are_final and self.task.observations_count:
            self._learn_on_env(training)
            return
        # The monitor hands out copies, so within this loop the same object means the same observation.
        self._is_in_core_loop = True
        try:
            super().learn(training)
        finally:
            self._is_in_core_loop, self._latest_obs = False, None

    def _learn_on_env(self, training: Training) -> None:
        """Train through `env.step`, with one compiled call for each step."""
        env, explorer, table, key_of = training.envs()[0], self.explorer, self.table, self.key
        action_of = int if self.task.actions.are_indices else self.task.actions.action
        kernel = Stepper(self._kernel_settings(), explorer, table)
        news: Any = memoryview(kernel.news)  # which sets an item faster than the array does
        next_mask, known = kernel.next_mask, kernel.rows

        def choose(obs: Any) -> int:
            news[ROW], news[PLAN_ROW] = known.get(key := key_of(obs)) or kernel.add(key, obs)
            if env.mask is not None:
                next_mask[:] = env.mask
            news[EVENT], news[STEP] = CHOOSES, self.steps
            return kernel.step()

        obs = None
        while training.sync():
            steps, index = training.stride(min(_ENV_STRIDE, self._log_due - self.steps)), None
            for left in reversed(range(steps)):
                if index is None:
                    index = choose(env.reset()[0] if obs is None else obs)
                if index < 0:
                    raise self._illegal_choice()
                obs, news[REWARD], terminated, truncated, _ = env.step(action_of(index))
                self.steps = explorer.step = self.steps + 1
                if not terminated:
                    news[ROW], news[PLAN_ROW] = known.get(key := key_of(obs)) or kernel.add(key, obs)
                    if env.mask is not None:
                        next_mask[:] = env.mask
                if left and not (terminated or truncated):
                    index = kernel.step()
                    continue
                news[EVENT] = TERMINATED if terminated else TRUNCATED if truncated else PAUSES
                kernel.step()
                obs, index = None if terminated or truncated else obs, None
            explorer.advance(0, kernel.inputs)
            if self.steps == self._log_due:
                self._log_progress(*kernel.latest_choice())

    def _kernel_settings(self) -> tuple[Any, ...]:
        """Return the arguments that both compiled loops take after the table's arrays."""
        rate = self._rate_terms, self._exponent, self._settling
        return self._skips_unvisited, self._gamma, *rate, self._sums, self.trace

    def _illegal_choice(self) -> RlplugError:
        return RlplugError(
            f"The kernel of {type(self.explorer.strategy()).__name__} chose an illegal action."
        )

    def _learn_on_model(self, training: Training) -> None:
        """Train in the compiled loop, which samples the model in place of calling `env.step`."""
        model, explorer, table = training.model, self.explorer, self.table
        assert model is not None
        rows = np.array([table.row(self.key(model.observation(state))) for state in range(model.n_states)])
        masks = np.ones((model.n_states, model.n_actions), np.bool_) if model.mask is None else model.mask
        # The environment's own generator, drawn from as its `step` would, gives the very same episodes.
        generator = training.envs()[0].np_random
        arrays = (
            np.cumsum(model.start_probability), model.start_state, model.offsets, model.probability,
            model.next_state, model.reward, masks, rows,
        )  # fmt: skip
        choice = np.zeros(model.n_actions), np.zeros(model.n_actions), np.ones(model.n_actions, np.bool_)
        inputs = explorer.kernel_inputs(map(model.observation, range(model.n_states)))
        episode = np.array([-1.0, 0.0, 0.0, 0.0])  # its state, return and length, and the state before
        ends, returns, lengths = np.empty((3, _COMPILED_STRIDE))
        actions = np.empty(_COMPILED_STRIDE, np.int32)
        run = compiled_loop(plans=inputs.lookahead is not None)
        while training.sync():
            steps = training.stride(min(_COMPILED_STRIDE, self._log_due - self.steps))
            ended = run(
                *inputs.rule,
                choice, model.mask is not None, inputs.needs_counts, inputs.largest_reward, inputs.lookahead,
                arrays, generator, training.time_limit or -1,
                table.q, table.visits, table.rewards, *self._kernel_settings(),
                self.steps, steps, episode, ends, returns, lengths, actions,
            )  # fmt: skip
            if ended < 0 and not choice[2].any():
                raise RlplugError("The action mask of a state allows nothing, yet the episode goes on.")
            if ended < 0:
                raise self._illegal_choice()
            self.steps += steps
            explorer.advance(steps, inputs)
            training.record(
                steps, ends[:ended], returns[:ended], lengths[:ended], episode[1], actions[:steps]
            )
            if self.steps == self._log_due:
                self._log_progress(rows[int(episode[3])], masks[int(episode[3])])

    def rows(self) -> dict[Any, tuple[np.ndarray, np.ndarray]]:
        keys, rows = self.table.visited()
        return dict(zip(keys, zip(self.table.q[rows].mean(axis=1), self.table.visits[rows])))

    def first_updates(self) -> list[Update]:
        keys = list(self.table.rows)
        traced = self.trace[: self.steps].tolist()
        return [Update(keys[int(row)], int(action), *numbers) for row, action, *numbers in traced]

    def summary(self) -> dict[str, Any]:
        return {"updates": self.steps, "states": int(self.table.visits.any(axis=1).sum()), "loop": self._loop}

    def state_dict(self) -> dict[str, Any]:
        keys, trace = self.table.visited()[0], self.trace.copy()
        trace[: self.steps, 0] = [bisect_left(keys, traced.key) for traced in self.first_updates()]
        parts = {"table": self.table.state_dict(), "bins": self.bins.state_dict()}
        return {"steps": self.steps, **parts, "trace": trace, "sums": self._sums.copy()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps, self.trace[:] = state["steps"], state["trace"]
        self._sums[:], self._log_due = state["sums"], self._next_log()
        self.bins.load_state_dict(state["bins"])
        self.key = self.bins.key
        self.table.load_state_dict(
            state["table"], self.task.observations.keys_from_array(state["table"]["keys"])
        )

    @classmethod
    def migrate_options(cls, options: dict[str, Any], format: int, task: Task) -> dict[str, Any]:
        return {"fit_bins": False} | options  # the earliest runs did not fit their bins

    def migrate_state(self, state: dict[str, Any], format: int) -> dict[str, Any]:
        bins = self.bins.state_dict()
        if edges := state.get("bins", {}).get("edges"):
            bins |= {"edges": edges, "due": NEVER}
        sums = np.zeros_like(self._sums)
        sums[: VALUES + 1], sums[TERMINATIONS] = state.get("sums", 0), 1  # which were not counted
        return state | {"bins": bins, "sums": sums}

    def take_over(self, state: dict[str, Any]) -> None:
        table = state["table"] | {"rewards": 0}  # which may have changed
        self.load_state_dict(state | {"table": table, "steps": 0, "trace": 0, "sums": 0})
        np.minimum(self.table.visits, _MOST_INHERITED_VISITS, out=self.table.visits)

    def imitate(self, demonstrations: Sequence[Demonstration]) -> None:
        """Give the teacher's value to the action that it most often advises in a state, and less to the others."""
        self.bins.fit_once(step.obs for step in demonstrations)
        self.key, table = self.bins.key, self.table
        rows = np.array([table.row(self.key(step.obs)) for step in demonstrations])
        states, visited = np.unique(rows, return_inverse=True)
        advised = np.zeros((len(states), self.task.n_actions))
        np.add.at(advised, (visited, np.array([step.advice_index for step in demonstrations])), 1)
        advice = advised.argmax(axis=1)
        values = _teacher_values(demonstrations, visited, advice, self.config.gamma)

        rewards = np.array([step.reward for step in demonstrations])
        reward_rms = np.sqrt(np.mean(rewards[rewards != 0] ** 2)) if rewards.any() else 1.0
        is_other_action = np.arange(self.task.n_actions) != advice[:, None]
        q = values[:, None] - _IMITATION_MARGIN * reward_rms * is_other_action
        table.q[states] = q[:, None]
        table.visits[states] = np.minimum(advised, _MOST_INHERITED_VISITS)


def _teacher_values(
    demonstrations: Sequence[Demonstration], visited: np.ndarray, advice: np.ndarray, gamma: float
) -> np.ndarray:
    """Estimate each state's value under `advice` (states,). `visited` (steps,) has each step's state."""
    rewards, returns, actions, is_last = np.array(
        [
            (step.reward, step.later_return, step.action_index, step.terminated or step.truncated)
            for step in demonstrations
        ]
    ).T
    values = np.bincount(visited, returns) / np.bincount(visited)
    followed = actions == advice[visited]
    counts = np.bincount(visited, followed)
    for _ in range(_EVALUATION_SWEEPS):
        targets = np.where(is_last, returns, rewards + gamma * np.roll(values[visited], -1))
        before = values
        values = np.where(counts, np.bincount(visited, targets * followed) / np.maximum(counts, 1), values)
        if np.allclose(before, values):
            break
    return values


def _sizes(space: Any) -> list[int]:
    return [int(space.n)] if isinstance(space, spaces.Discrete) else space.nvec.ravel().tolist()
