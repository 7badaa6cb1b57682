"""The replay buffer, and the n-step transitions that it samples."""

from typing import Any, NamedTuple

import numpy as np

from rlplug import Task, Transition
from rlplug.kernels import lean, uniform
from rlplug_dqn import priorities
from rlplug_dqn.observations import ObservationStore, grown

# What a slot's `after` holds when it is not the slot of the next observation.
NOTHING_YET, TERMINATED = -1, -2


class Batch(NamedTuple):
    """A target is `reward + discount * value(next_slot)`. After a termination the discount is zero."""

    slot: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_slot: np.ndarray
    discount: np.ndarray
    weight: np.ndarray


class Replay:
    """A ring of slots. Each holds one observation, what was done there, and the slot that came after.

    So an observation is stored once, and an n-step return follows links that never leave its episode or
    its copy of the environment. Links point to newer slots only, which outlive the slots that name them.
    """

    def __init__(self, task: Task, capacity: int, rng: np.ndarray, prioritized: bool) -> None:
        self.capacity = capacity
        self.observations = ObservationStore(task)
        self.masks = np.zeros((0, task.n_actions if task.masked else 0), np.bool_)
        self.written = 0
        self._n_actions = task.n_actions
        self._action, self._reward = np.zeros(0, np.int64), np.zeros(0)
        self._after, self._strayed = np.zeros(0, np.int64), np.zeros(0, np.bool_)
        self._tree = priorities.new_tree(1 if prioritized else 0)
        self._rng, self._masked, self._prioritized = rng, task.masked, prioritized
        self._open: dict[int, tuple[Any, int]] = {}  # each copy's latest observation, and its slot's number

    def add(self, transition: Transition, strayed: bool = False) -> int:
        """Store a transition, and return its slot. An n-step return stops before a step that `strayed`."""
        obs, number = self._open.get(transition.env_index, (None, -self.capacity))
        slot = number % self.capacity
        goes_on = self.written - number < self.capacity and (
            obs is transition.obs or self.observations.holds(slot, transition.obs)
        )
        if not goes_on:
            slot = self._new_slot(transition.obs, transition.mask, -1)
        after = (
            TERMINATED
            if transition.terminated
            else self._new_slot(transition.next_obs, transition.next_mask, slot)
        )
        self._action[slot], self._reward[slot], self._after[slot] = (
            transition.action_index,
            transition.reward,
            after,
        )
        if strayed:
            self._strayed[slot] = True
        if self._prioritized:
            priorities.mark_new(self._tree, slot)
        if transition.terminated or transition.truncated:
            self._open.pop(transition.env_index, None)
        else:
            self._open[transition.env_index] = transition.next_obs, self.written - 1
        return slot

    def _new_slot(self, obs: Any, mask: Any, previous: int) -> int:
        slot = self.written % self.capacity
        if slot == len(self._after):
            self._grow()
        self.written += 1
        self.observations.put(slot, obs, previous)
        self._after[slot], self._strayed[slot] = NOTHING_YET, False
        if self._masked:
            self.masks[slot] = True if mask is None else mask
        if self._prioritized:
            priorities.assign(self._tree, slot, 0.0)
        return slot

    def _grow(self) -> None:
        size = min(self.capacity, max(1024, 2 * len(self._after)))
        self.observations.grow(size)
        self.masks, self._action = grown(self.masks, size), grown(self._action, size)
        self._reward, self._after = grown(self._reward, size), grown(self._after, size)
        self._strayed = grown(self._strayed, size)
        if self._prioritized:
            self._tree = priorities.grown_tree(self._tree, size)

    def sample(self, batch: Batch, n_steps: int, gamma: float, correction: float) -> None:
        """Fill `batch` with stored transitions, drawn at random."""
        if self._prioritized:
            priorities.draw(self._tree, self._rng, correction, batch.slot, batch.weight)
        filled = 0 if self._prioritized else min(self.written, self.capacity)
        _fill(
            self._action,
            self._reward,
            self._after,
            self._strayed,
            filled,
            self._rng,
            n_steps,
            gamma,
            *batch[:5],
        )

    def take(self, slots: list[int], n_steps: int, gamma: float) -> Batch:
        """The transitions that start at `slots`."""
        batch = new_batch(len(slots))
        batch.slot[:] = slots
        _fill(
            self._action, self._reward, self._after, self._strayed, 0, self._rng, n_steps, gamma, *batch[:5]
        )
        return batch

    def reprioritize(self, batch: Batch, errors: np.ndarray, exponent: float) -> None:
        priorities.update(self._tree, batch.slot, errors, exponent)

    def _columns(self) -> dict[str, np.ndarray]:
        return {
            "action": self._action,
            "reward": self._reward,
            "after": self._after,
            "strayed": self._strayed,
            "masks": self.masks,
        }

    def state_dict(self) -> dict[str, Any]:
        filled = min(self.written, self.capacity)
        return {
            "written": self.written,
            "rng": self._rng,
            "tree": self._tree,
            "observations": self.observations.state_dict(filled),
            **{name: column[:filled] for name, column in self._columns().items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.written, self._rng[:], self._open = state["written"], state["rng"], {}
        filled = min(self.written, self.capacity)
        if len(state["after"]) != filled:
            raise ValueError("the replay's length does not match its count")
        while len(self._after) < filled:
            self._grow()
        self._tree[:] = state["tree"]
        self.observations.load_state_dict(state["observations"])
        for name, column in self._columns().items():
            column[:filled] = state[name]
        # Kernels do not check their indices.
        in_range = (self._action >= 0) & (self._action < self._n_actions) & (self._after >= TERMINATED)
        if not (in_range & (self._after < filled)).all():
            raise ValueError("the replay holds an index outside its range")


def new_batch(size: int) -> Batch:
    slot, action, next_slot = np.zeros((3, size), np.int64)
    return Batch(slot, action, np.zeros(size), next_slot, np.zeros(size), np.ones(size))


@lean
def _fill(
    actions: np.ndarray,
    rewards: np.ndarray,
    after: np.ndarray,
    strayed: np.ndarray,
    draw_below: int,
    rng: np.ndarray,
    n_steps: int,
    gamma: float,
    slot: np.ndarray,
    action: np.ndarray,
    reward: np.ndarray,
    next_slot: np.ndarray,
    discount: np.ndarray,
) -> None:
    """Draw each slot uniformly if `draw_below` is set, then follow its links for up to `n_steps` steps."""
    for row in range(len(slot)):
        while draw_below:
            slot[row] = int(uniform(rng) * draw_below)
            if after[slot[row]] != NOTHING_YET:
                break
        here, total, weight = slot[row], 0.0, 1.0
        action[row] = actions[here]
        for taken in range(n_steps):
            # Bootstrap from here after a truncation, at the present, or if the agent explored here.
            if after[here] == NOTHING_YET or (taken and strayed[here]):
                break
            total += weight * rewards[here]
            if after[here] == TERMINATED:
                weight = 0.0
                break
            here, weight = after[here], weight * gamma
        reward[row], next_slot[row], discount[row] = total, here, weight
