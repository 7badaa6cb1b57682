"""This module has the kitchen's dynamics, which the whole family shares. One step is one minute.

A state is a tuple: the owner, each dish, then the fly and the minute if the options have them. Each part
moves by itself, so a minute's outcomes are all the combinations of the parts' moves.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from operator import add, getitem
from typing import Any

from rlplug_breakfast.options import KitchenOptions

State = tuple[int, ...]
Moves = list[tuple[float, int]]

ASLEEP = NOT_STARTED = NO_FLY = 0
BEDROOM = 3  # the stages of the walk from which the owner can still fall back into bed
FLY_PLACES = ("none", "at the window", "circling", "on the counter")
FLY_ON_COUNTER = len(FLY_PLACES) - 1
_CACHED_STATES = 250_000
_CACHED_PAIRS = 1_000  # more would slow Python's garbage collector by more than they save


def _moves(*moves: tuple[float, int]) -> Moves:
    return [move for move in moves if move[0] > 0]


def _columns(moves: Moves) -> tuple[Any, ...]:
    """Return the probabilities, and the values that they lead to."""
    return tuple(zip(*moves))


@lru_cache(1024)
def _joint(chances: tuple[tuple[float, ...], ...]) -> list[tuple[float]]:
    """Return the probability of each combination of the parts' moves, as the start of an outcome."""
    return [(math.prod(combination),) for combination in product(*chances)]


@dataclass(frozen=True)
class Dish:
    """A dish's stage counts the minutes since it was started, up to `cold`. One more is `ruined`."""

    name: str
    minutes: int
    cooling: int
    ruin_chance: float
    ruin_stage: int
    """At this stage it shows whether the dish is ruined."""

    @property
    def cold(self) -> int:
        return self.minutes + self.cooling

    @property
    def ruined(self) -> int:
        return self.cold + 1

    def heat(self, stage: int) -> float | None:
        """Return the heat, from 1 when fresh to 0 when cold, or None unless the dish is ready."""
        return (self.cold - stage) / self.cooling if self.minutes <= stage <= self.cold else None

    def moves(self, stage: int, started: bool) -> Moves:
        if stage in (NOT_STARTED, self.ruined):
            if not started:
                return [(1.0, stage)]
            stage = 0
        ruin = self.ruin_chance if stage + 1 == self.ruin_stage else 0.0
        return _moves((1 - ruin, min(stage + 1, self.cold)), (ruin, self.ruined))

    def describe(self, stage: int) -> str:
        if stage in (NOT_STARTED, self.ruined):
            return "not started" if stage == NOT_STARTED else "burnt" if self.name == "toast" else "gone off"
        heat = self.heat(stage)
        return f"cooking {stage}/{self.minutes}" if heat is None else f"{heat:.0%} hot" if heat else "cold"


class Kitchen:
    """A kitchen holds the transition and reward rules for one set of options."""

    def __init__(self, options: KitchenOptions) -> None:
        self.options = options
        ruin = {
            "coffee": (0.0, 0),
            "toast": (options.burn_chance, options.toast_minutes),
            "eggs": (options.bad_egg_chance, min(2, options.eggs_minutes)),
        }
        self.dishes = [
            Dish(name, getattr(options, f"{name}_minutes"), getattr(options, f"{name}_cooling"), *ruin[name])
            for name in options.dishes
        ]
        self.at_table = max(1, round(options.walk_minutes * (1 - options.dawdle_chance)))
        self.has_fly, self.has_clock = options.fly_chance > 0, options.leaves_at is not None

        # Action number i + 1 works on part number i of the state.
        self.action_names = ["wait", "wake", *options.dishes, *["swat"] * self.has_fly]
        parts: list[tuple[int, Any]] = [(self.at_table + 1, self._owner_moves)]
        parts += [(dish.ruined + (dish.ruin_chance > 0), dish.moves) for dish in self.dishes]
        if self.has_fly:
            parts.append((len(FLY_PLACES), self._fly_moves))
        if options.leaves_at:
            parts.append((options.leaves_at + 1, lambda minute, _: [(1.0, minute + 1)]))
        self.sizes = [size for size, _ in parts]
        self._idle = [[_columns(moves(value, False)) for value in range(size)] for size, moves in parts]
        self._worked = [[_columns(moves(value, True)) for value in range(size)] for size, moves in parts]
        self._heats = [[dish.heat(stage) for stage in range(dish.ruined + 1)] for dish in self.dishes]
        self._arrivals: dict[State, tuple[State, float, bool]] = {}
        self._cache: dict[tuple[State, int], list[Any]] = {}

    def __deepcopy__(self, memo: Any) -> "Kitchen":
        return self  # nothing in it changes but the caches

    def _owner_moves(self, stage: int, woken: bool) -> Moves:
        if stage in (ASLEEP, self.at_table):
            return [(1.0, stage or int(woken))]
        doze = self.options.doze_chance if stage <= BEDROOM else 0.0
        dawdle = (1 - doze) * self.options.dawdle_chance
        return _moves((1 - doze - dawdle, stage + 1), (dawdle, stage), (doze, ASLEEP))

    def _fly_moves(self, place: int, swatted: bool) -> Moves:
        if place == NO_FLY:
            return _moves((1 - self.options.fly_chance, NO_FLY), (self.options.fly_chance, 1))
        alive = self.options.miss_chance if swatted else 1.0
        return _moves((1 - alive, NO_FLY), (alive, min(place + 1, FLY_ON_COUNTER)))

    def fly(self, state: State) -> int:
        return state[1 + len(self.dishes)] if self.has_fly else NO_FLY

    def has_effect(self, state: State, action: int) -> bool:
        part = action - 1
        return action > 0 and self._worked[part][state[part]] != self._idle[part][state[part]]

    def outcomes(self, state: State, action: int) -> list[Any]:
        if not self.has_effect(state, action):
            action = 0
        outcomes = self._cache.get((state, action))
        if outcomes is None:
            moves = [*map(getitem, self._idle, state)]
            if action:
                moves[action - 1] = self._worked[action - 1][state[action - 1]]
            chances, values = zip(*moves)
            arrivals = [self._arrivals.get(after) or self._arrive(after) for after in product(*values)]
            if len(self._cache) >= _CACHED_PAIRS:
                self._cache.clear()
            outcomes = self._cache[state, action] = [*map(add, _joint(chances), arrivals)]
        return outcomes

    def _arrive(self, state: State) -> tuple[State, float, bool]:
        if len(self._arrivals) >= _CACHED_STATES:
            self._arrivals.clear()
        arrival = self._arrivals[state] = state, *self._payoff(state)
        return arrival

    def _payoff(self, state: State) -> tuple[float, bool]:
        """Return the reward for reaching `state`, and whether the episode terminates there."""
        options, owner = self.options, state[0]
        reward = options.sleep_reward if owner == ASLEEP else 0.0
        if self.has_fly and self.fly(state) == FLY_ON_COUNTER:
            reward -= options.fly_cost
        if owner == self.at_table:
            heats: Any = [heat[stage] for heat, stage in zip(self._heats, state[1:])]
            if None not in heats:
                return reward + options.dish_reward * sum(heats), True
            reward -= options.waiting_cost
        if self.has_clock and state[-1] == options.leaves_at:
            return reward - options.hunger_cost, True
        return reward, False

    def is_served(self, state: State) -> bool:
        ready = all(dish.heat(stage) is not None for dish, stage in zip(self.dishes, state[1:]))
        return ready and state[0] == self.at_table

    def describe(self, state: State) -> dict[str, str]:
        resting = {ASLEEP: "asleep", self.at_table: "at table"}
        owner = resting.get(state[0], f"walking {state[0]}/{self.at_table}")
        words = {"owner": owner, **{dish.name: dish.describe(s) for dish, s in zip(self.dishes, state[1:])}}
        if self.has_fly:
            words["fly"] = FLY_PLACES[self.fly(state)]
        if self.has_clock:
            words["minute"] = f"{state[-1]}/{self.options.leaves_at}"
        return words
