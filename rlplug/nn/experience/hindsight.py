"""This module has hindsight experience replay: steps are also replayed as if a later outcome had been their goal.

When an episode ends, each of its steps gets a few goals that were achieved from then on, with the reward and the
termination under each. So the environment's functions are called a few times for a step, however often it is
replayed, and only open episodes need their `info`.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy import ndarray
from pydantic import Field

from rlplug.config.options import Count, Options
from rlplug.config.values import decode, encode
from rlplug.contracts.goal_functions import (
    ACHIEVED,
    DESIRED,
    GoalFunctions,
    decoded_info,
    encoded_info,
    has_goals,
)
from rlplug.contracts.task import Task
from rlplug.contracts.transition import Demonstration, Transition
from rlplug.errors import RlplugError
from rlplug.kernels import lean, uniform
from rlplug.nn.experience.batches import Batch, Gatherer
from rlplug.nn.experience.columns import Columns
from rlplug.nn.experience.slots import Slots
from rlplug.nn.rewards import RewardScale
from rlplug.spaces.leaves import Leaf, leaves
from rlplug.spaces.observations import ObservationCoder

_LONGEST_SPAN = 1000  # steps. A longer episode is relabelled in parts, so that an endless one is too
# Rounding may put a rare step on the other side of a threshold. More disagreements than both of these are no rounding.
_TOLERATED_STEPS, _TOLERATED_SHARE = 10, 0.01


class HindsightOptions(Options):
    """These are the options of hindsight replay, for the `Config` of a deep agent that has a `Replay`."""

    when_not_stored = {"hindsight": False}

    hindsight: bool = Field(
        False,
        description="Also replay steps with goals that were achieved later. "
        "On if the environment has goals and compute_reward.",
    )
    n_sampled_goal: Count = Field(4, ge=1, le=100, description="How many such goals each step gets.")


def why_no_hindsight(task: Task) -> str | None:
    """Say why the task's steps cannot be relabelled, or return None if they can."""
    if reason := _why_goals_do_not_fit(task):
        return reason
    return found if isinstance(found := task.goal_functions(), str) else None


def _why_goals_do_not_fit(task: Task) -> str | None:
    if not has_goals(task.env_spaces.observation_space):
        return f"the observation is no Dict with {ACHIEVED} and {DESIRED}"
    if task.memory:
        return "it does not work with memory or finite_horizon"
    space: Any = task.observation_space
    coder = task.observations
    plain = {leaf.path for leaf in (*coder.numeric_leaves, *coder.categorical_leaves)}
    if any(leaf.path[0] in (ACHIEVED, DESIRED) and leaf.path not in plain for leaf in coder.leaves):
        return "a goal should be numbers or categories, and not an image or a set"
    achieved, desired = ([*map(_form, leaves(space[key]))] for key in (ACHIEVED, DESIRED))
    if achieved != desired:
        return f"{ACHIEVED} is {space[ACHIEVED]}, which cannot stand for a {DESIRED} of {space[DESIRED]}"
    return None


def _form(leaf: Leaf) -> tuple[Any, ...]:
    is_categorical = isinstance(leaf.space, spaces.Discrete | spaces.MultiDiscrete)
    return leaf.path, leaf.space if is_categorical else None, leaf.space.shape


def _first_column(parts: list[Leaf], key: str) -> int:
    """Return where the observation's entry `key` starts, when `parts` are joined. Those of one entry are adjacent."""
    start = 0
    for leaf in parts:
        if leaf.path[0] == key:
            break
        start += math.prod(leaf.space.shape)
    return start


class _Step(NamedTuple):
    """A step of an open episode, in a form that a checkpoint can hold."""

    number: int
    """How many slots had been written before its own."""
    achieved: Any
    info: Any
    agrees: bool
    """Whether the goal functions gave its real reward. If not, nothing says what it would get for another goal."""


class Hindsight:
    """This holds `n_goals` further goals for each of a replay's slots, and puts them into its batches."""

    def __init__(
        self,
        task: Task,
        store: Slots,
        n_goals: int,
        rng: np.random.Generator,
        reward_scale: RewardScale | None,
    ) -> None:
        if reason := _why_goals_do_not_fit(task):
            raise RlplugError(f"hindsight cannot relabel steps: {reason}.")
        if n_goals < 1:
            raise RlplugError(f"n_sampled_goal = {n_goals}, but it should be 1 or more.")
        self._find_functions, self._n_goals, self._reward_scale = task.goal_functions, n_goals, reward_scale
        self._rng = np.random.default_rng(rng.integers(2**63))
        space: Any = task.observation_space
        whole, self._coder = task.observations, ObservationCoder(space[DESIRED])
        self._first_number = _first_column(whole.numeric_leaves, DESIRED)
        self._first_achieved = _first_column(whole.numeric_leaves, ACHIEVED)
        self._first_code = _first_column(whole.categorical_leaves, DESIRED)
        self._code_shift = (
            whole.shifts[self._first_code] - self._coder.shifts[0] if self._coder.n_codes else 0
        )
        self.columns: Any = Columns(
            relabelled=((), np.bool_),
            numbers=((n_goals, self._coder.n_numbers), store.observations.encoder.dtype),
            codes=((n_goals, self._coder.n_codes), np.int32),
            reward=((n_goals,), np.float64),
            terminated=((n_goals,), np.bool_),
        )
        self._episodes: dict[int, list[_Step]] = {}
        self._steps = self._disagreements = 0

    @property
    def bytes_per_slot(self) -> int:
        columns = self.columns
        return 1 + self._n_goals * (
            9 + 4 * columns.codes.shape[2] + columns.numbers.itemsize * columns.numbers.shape[2]
        )

    def _functions(self) -> GoalFunctions:
        if isinstance(found := self._find_functions(), str):
            raise RlplugError(f"hindsight cannot relabel steps: {found}.")
        return found

    def note(self, store: Slots, slot: int, transition: Transition) -> None:
        """Take the transition that has just been stored in `slot`, and relabel its episode if that is over."""
        self.columns.relabelled[slot] = False
        number = store.written - 1 - (store.written - 1 - slot) % store.capacity
        episode = self._episodes.setdefault(int(transition.env_index), [])
        if episode and store.columns.after[episode[-1].number % store.capacity] != slot:
            self._relabel(store, episode)  # it was left unfinished
        info = encoded_info(transition.info)
        achieved = encode(transition.next_obs[ACHIEVED], keep_arrays=True)
        agrees = self._agrees(transition, float(store.columns.reward[slot]), decoded_info(info))
        episode.append(_Step(number, achieved, info, agrees))
        if transition.terminated or transition.truncated or len(episode) == _LONGEST_SPAN:
            self._relabel(store, episode)

    def _agrees(self, transition: Transition, reward: float, info: dict[str, Any]) -> bool:
        functions, is_taught = self._functions(), isinstance(transition, Demonstration)
        try:
            reason = functions.disagreement(transition.next_obs, reward, transition.terminated, info)
        except RlplugError as error:
            reason = str(error)
        if not is_taught:  # a teacher's log may lack `info`, or have rewards of its own
            self._steps += 1
            self._disagreements += reason is not None
            if reason and self._disagreements > max(_TOLERATED_STEPS, _TOLERATED_SHARE * self._steps):
                raise RlplugError(
                    f"hindsight cannot relabel {self._disagreements:,} of {self._steps:,} steps: {reason}. "
                    "To train without it, set agent.hindsight=false."
                )
        return reason is None

    def _relabel(self, store: Slots, episode: list[_Step]) -> None:
        """Give each step goals that it or a later one achieved, and empty `episode`."""
        steps = [step for step in episode if store.written - step.number <= store.capacity]
        episode.clear()
        rows = [row for row, step in enumerate(steps) if step.agrees]
        if not rows:
            return
        outcome, coder, columns = self._functions().outcome, self._coder, self.columns
        achieved = [decode(step.achieved) for step in steps]
        later = self._rng.integers(np.array(rows)[:, None], len(steps), (len(rows), self._n_goals))
        outcomes = []
        for row, goals in zip(rows, later.tolist()):
            info = decoded_info(steps[row].info)
            outcomes.append([outcome(achieved[row], achieved[goal], info) for goal in goals])
        slots = [steps[row].number % store.capacity for row in rows]
        rewards, columns.terminated[slots] = np.moveaxis(np.array(outcomes), 2, 0)
        columns.reward[slots], columns.relabelled[slots] = rewards, True
        if coder.n_numbers:
            columns.numbers[slots] = np.array([*map(coder.numbers, achieved)])[later]
        if coder.n_codes:
            columns.codes[slots] = np.array([*map(coder.codes, achieved)])[later] + self._code_shift
        if self._reward_scale:  # these may be the first rewards that tell it anything
            self._reward_scale.add_relabelled(rewards[:, 0])

    def gather(
        self, store: Slots, gatherer: Gatherer, rng: ndarray, reward_unit: float, gamma: float, n_steps: int
    ) -> Batch:
        """Do as `gatherer.gather` does, but give each row its real goal or one of its others, with equal chances.

        A row with another goal takes one step only, since the actions after it were chosen for the real one.
        """
        columns, chosen = self.columns, np.empty(gatherer.rows, np.int64)
        _choose(columns.relabelled, self._n_goals, rng, gatherer.batch.slot, chosen, gatherer.one_step)
        batch = gatherer.gather(reward_unit, gamma, n_steps)
        _put_goals(
            store.columns.reward, columns.reward, columns.terminated, columns.numbers, columns.codes,
            self._first_number, self._first_code, float(reward_unit), batch.slot, chosen, batch.reward,
            batch.discount, batch.obs.numbers, batch.next_obs.numbers, batch.obs.codes, batch.next_obs.codes,
        )  # fmt: skip
        return batch

    def with_achieved_goals(self, numbers: ndarray) -> ndarray:
        """Return observations' numbers with each achieved goal as the desired one, for a normalizer to see both."""
        size, result = self._coder.n_numbers, numbers.copy()
        result[:, self._first_number :][:, :size] = numbers[:, self._first_achieved :][:, :size]
        return result

    def state_dict(self, filled: int) -> dict[str, Any]:
        return {
            **self.columns.state_dict(filled),
            "episodes": [
                [env, [*map(list, steps)]] for env, steps in sorted(self._episodes.items()) if steps
            ],
            "rng": self._rng.bit_generator.state,
            "counts": [self._steps, self._disagreements],
        }

    def load_state_dict(self, state: dict[str, Any], filled: int) -> None:
        self.columns.load_state_dict(state, filled)
        self._episodes = {env: [_Step(*step) for step in steps] for env, steps in state["episodes"]}
        self._rng.bit_generator.state = state["rng"]
        self._steps, self._disagreements = state["counts"]
        codes = self.columns.codes[:filled][self.columns.relabelled[:filled]] - self._code_shift
        if ((codes < 0) | (codes >= self._coder.n_categories)).any():
            raise ValueError("a stored goal is outside its space")


@lean
def _choose(
    relabelled: ndarray, n_goals: int, rng: ndarray, slots: ndarray, chosen: ndarray, one_step: ndarray
) -> None:
    """Draw for each of `slots` which goal it gets, or -1 for its real one. The last three arrays are (rows,)."""
    for row in range(len(slots)):
        chosen[row] = int(uniform(rng) * (n_goals + 1)) - 1 if relabelled[slots[row]] else -1
        one_step[row] = chosen[row] >= 0


@lean
def _put_goals(
    real_rewards: ndarray, goal_rewards: ndarray, terminated: ndarray, goal_numbers: ndarray, goal_codes: ndarray,
    first_number: int, first_code: int, reward_unit: float, slots: ndarray, chosen: ndarray, rewards: ndarray,
    discounts: ndarray, numbers: ndarray, next_numbers: ndarray, codes: ndarray, next_codes: ndarray,
) -> None:  # fmt: skip
    """Put the `chosen` goals into a batch. The first five arrays have a row for each slot."""
    for row in range(len(slots)):
        slot, goal = slots[row], chosen[row]
        if goal < 0:
            continue
        rewards[row] += (goal_rewards[slot, goal] - real_rewards[slot]) / reward_unit  # its penalty stays
        if terminated[slot, goal]:
            discounts[row] = 0.0
        for i in range(goal_numbers.shape[2]):
            numbers[row, first_number + i] = next_numbers[row, first_number + i] = goal_numbers[slot, goal, i]
        for i in range(goal_codes.shape[2]):
            codes[row, first_code + i] = next_codes[row, first_code + i] = goal_codes[slot, goal, i]
