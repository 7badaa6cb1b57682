"""This module holds the exact model of a finite environment."""

import hashlib
import math
from array import array
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from rlplug.errors import RlplugError
from rlplug.mdp.outcomes import END, ModelTooLarge, Outcome

if TYPE_CHECKING:
    from rlplug.mdp.solver import Solution

MAX_STATES = 3_000_000
MAX_OUTCOMES = 60_000_000
_PAIRS_AT_ONCE = 64  # of a state and an action. Their outcomes are stored column by column, which is quicker
_BYTES_PER_STATE, _BYTES_PER_OUTCOME = 300, 20


def _same(state: Any) -> Any:
    return state


@dataclass(frozen=True, eq=False)
class Model:
    """A model holds every outcome of every action in every state, kept apart and in the environment's order.

    The outcomes of action `a` in state number `s` are the entries `offsets[i]:offsets[i + 1]`, where
    `i = s * n_actions + a`, of `probability`, `next_state` and `reward`. An outcome that terminates
    the episode has the next state -1.
    """

    states: Sequence[Any]
    n_actions: int
    start_state: np.ndarray
    start_probability: np.ndarray
    offsets: np.ndarray
    probability: np.ndarray
    next_state: np.ndarray
    reward: np.ndarray
    mask: np.ndarray | None = None
    observation_of: Callable[[Any], Any] = _same
    state_name: Callable[[Any], str] = str
    action_names: Sequence[str] | None = None
    grid: Sequence[str] | None = None
    """For a grid world this is its map, with one character for each state, row by row."""

    @property
    def n_states(self) -> int:
        return len(self.states)

    def observation(self, number: int) -> Any:
        return self.observation_of(self.states[number])

    def keyed(self, key: Callable[[Any], Any]) -> dict[Any, int]:
        """Return each state's number under the `key` of its observation. Of states that share a key, the last wins."""
        return {key(self.observation_of(state)): number for number, state in enumerate(self.states)}

    def solve(self, gamma: float, horizon: int | None = None) -> "Solution":
        """Return the optimal solution, with no time limit or within `horizon` steps."""
        from rlplug.mdp.solver import solve_model  # it imports numba, which a model alone does not need

        return solve_model(self, gamma, horizon)

    def fingerprint(self) -> str:
        """Return a digest that tells this model from another."""
        digest = hashlib.sha256()
        for part in (self.start_state, self.offsets, self.next_state):
            digest.update(part.data)
        for part in (self.start_probability, self.probability, self.reward):
            digest.update(part.astype("f4").data)  # coarse enough to agree between machines
        return digest.hexdigest()[:16]

    def can_end(self) -> bool:
        return bool((self.next_state == END).any())

    def value_bound(self, gamma: float) -> float:
        """Return a value that no state exceeds."""
        ends = self.next_state == END
        last, running = (float(self.reward[part].max(initial=0.0)) for part in (ends, ~ends))
        return last + running * (1 / (1 - gamma) if gamma < 1 else self.n_states)

    @classmethod
    def explore(
        cls,
        starts: Iterable[tuple[float, Any]],
        outcomes: Callable[[Any, int], Iterable[Outcome]],
        n_actions: int,
        *,
        states: Iterable[Hashable] = (),
        mask_of: Callable[[Any], Any] | None = None,
        max_states: int = MAX_STATES,
        **labels: Any,
    ) -> Self:
        """Build the model of all that can be reached. `outcomes` takes a state and an action index.

        `states` are numbered first, in their order, whether or not they can be reached.
        """
        found = _Numbering(states)
        starts = list(starts)
        _raise_if_malformed([(chance, state, 0, False) for chance, state in starts])
        start_pairs = [(float(chance), found[state]) for chance, state in starts]
        offsets, probability, next_state, reward = array("q", [0]), array("d"), array("i"), array("d")
        masks = bytearray()
        max_outcomes = MAX_OUTCOMES * max_states // MAX_STATES
        done, actions, stride = 0, range(n_actions), max(1, _PAIRS_AT_ONCE // n_actions)
        while batch := found.states[done : done + stride]:  # the list grows while it is walked
            if len(found) > max_states or len(reward) > max_outcomes:
                raise _too_large(len(found), len(reward) / max(done, 1), max_states, max_outcomes)
            listed: list[Outcome] = []
            done, before = done + len(batch), len(reward)
            for state in batch:
                if mask_of:
                    masks.extend(_flags(mask_of(state), n_actions, state))
                for action in actions:
                    listed += outcomes(state, action)
                    offsets.append(before + len(listed))
            try:
                chances, afters, payments, ends = zip(*listed, strict=True) if listed else [()] * 4
                probability.fromlist([*chances])
                reward.fromlist([*payments])
                next_state.fromlist([END if end else found[after] for after, end in zip(afters, ends)])
            except TypeError, ValueError:
                _raise_if_malformed(listed)
                raise
        model = cls(
            found.states,
            n_actions,
            np.array([number for _, number in start_pairs], np.int32),
            np.array([chance for chance, _ in start_pairs]),
            np.asarray(offsets),
            np.asarray(probability),
            np.asarray(next_state),
            np.asarray(reward),
            mask=None if mask_of is None else np.frombuffer(masks, np.bool_).reshape(-1, n_actions),
            **labels,
        )
        model._check()
        return model

    def _check(self) -> None:
        if not math.isclose(total := self.start_probability.sum(), 1, abs_tol=1e-6):
            raise RlplugError(f"The probabilities of the start states add up to {total:g}, not 1.")
        counts = np.diff(self.offsets)
        totals = np.zeros(len(counts))
        totals[counts > 0] = np.add.reduceat(self.probability, self.offsets[:-1][counts > 0])
        wrong = ~(np.abs(totals - 1) <= 1e-6)
        if self.mask is not None:
            wrong &= self.mask.ravel() | (counts > 0)  # an illegal action may have no outcomes
        if wrong.any():
            pair = int(wrong.argmax())
            raise RlplugError(f"The probabilities of {self._pair(pair)} add up to {totals[pair]:g}, not 1.")
        faults = {
            "a negative probability": self.probability < 0,
            "a reward that is not finite": ~np.isfinite(self.reward),
        }
        for fault, where in faults.items():
            if where.any():
                pair = int(np.searchsorted(self.offsets, where.argmax(), side="right")) - 1
                raise RlplugError(f"An outcome of {self._pair(pair)} has {fault}.")

    def _pair(self, pair: int) -> str:
        state, action = divmod(pair, self.n_actions)
        return f"action {action} in state {self.states[state]!r}"


class _Numbering(dict[Any, int]):
    """This mapping gives a state the next number when it is first looked up."""

    def __init__(self, states: Iterable[Hashable]) -> None:
        self.states = list(states)
        super().__init__((state, number) for number, state in enumerate(self.states))

    def __missing__(self, state: Any) -> int:
        self[state] = number = len(self.states)
        self.states.append(state)
        return number


def _raise_if_malformed(outcomes: list[Outcome]) -> None:
    for outcome in outcomes:
        try:
            chance, state, reward, _ = outcome
            array("d", [chance, reward])
        except TypeError, ValueError:
            raise RlplugError(
                "outcomes should give a list of (probability, next state, reward, terminated), "
                f"but one entry is {outcome!r:.120}."
            ) from None
        try:
            hash(state)
        except TypeError:
            raise RlplugError(
                f"The state {state!r:.120} cannot be hashed. Use tuples, not lists or arrays."
            ) from None


def _flags(mask: Any, n_actions: int, state: Any) -> list[bool]:
    given = list(mask)
    flags = [*map(bool, given)]
    if flags != given:  # a list of the legal actions, say
        raise RlplugError(
            f"The mask of state {state!r} is {mask!r:.120}, but it should hold a 1 or a 0 for each action."
        )
    if len(flags) != n_actions:
        raise RlplugError(f"The mask of state {state!r} has {len(flags)} flags for {n_actions} actions.")
    return flags


def _too_large(states: int, outcomes_each: float, max_states: int, max_outcomes: int) -> ModelTooLarge:
    gigabytes = states * (_BYTES_PER_STATE + outcomes_each * _BYTES_PER_OUTCOME) / 1e9
    return ModelTooLarge(
        f"The model is too large: it has at least {states:,} states with about {outcomes_each:.0f} outcomes "
        f"each, which would take {gigabytes:.1f} GB or more. "
        f"The limits are {max_states:,} states and {max_outcomes:,} outcomes."
    )
