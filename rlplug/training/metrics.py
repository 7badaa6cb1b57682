"""Accumulates a run's metrics: its episodes, validation returns, actions, `info` keys and logged values."""

import math
import re
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlplug.config.criteria import Kpi
from rlplug.diagnostics.returns import Returns, TrainingReturns
from rlplug.errors import RlplugError
from rlplug.runs.checkpoint import Checkpoint

COLUMNS = ("step", "episodes", "mean_return", "mean_length", "eval_return", "seconds", "reward_per_step")
_BINS = 500
_MAX_LOGGED_NAMES = 100
_MAX_INFO_NAMES = 50  # each word that a key takes has a curve, and there may be another in every episode
_INFO_PREFIX = "info/"
_STEPS_TO_SEEM_ENDLESS = 10_000
# A compiled loop cannot afford to count every action. So only a bin's first are counted, and of wide bins every fifth.
_ACTIONS_PER_BIN, _WIDE_BIN, _WIDE_BIN_PERIOD = 1_000, 10_000, 5
# Training's early and late episodes are those in these shares of its steps, and at least so many.
_EARLY, _LATE, _MIN_EPISODES = 0.02, 0.1, 10

Row = dict[str, Any]
Sums = dict[str, tuple[float, int]]
"""The sum and the count of the values under each name."""


@dataclass(slots=True)
class Bin:
    """The totals over one interval of steps. `step` and `seconds` say when its latest episode ended."""

    step: int = 0
    seconds: float = 0.0
    episodes: int = 0
    returns: float = 0.0
    squared_returns: float = 0.0
    lengths: int = 0
    actions: Sums = field(default_factory=dict)
    logged: Sums = field(default_factory=dict)
    logged_at: int = 0


class Metrics:
    """A run's metrics, in bins of equal width that divide its `budget` of steps."""

    def __init__(self, budget: int, kpis: Sequence[Kpi] = ()) -> None:
        self._width = max(1, -(-budget // _BINS))
        self._skipped_if_absent = {_INFO_PREFIX + kpi.name for kpi in kpis if not kpi.is_zero_if_absent}
        self._bins: defaultdict[int, Bin] = defaultdict(Bin)
        self.clock = Clock()
        self.has_episodes = False
        self._lowest, self._highest = math.inf, -math.inf
        self._validations: list[tuple[int, float, float]] = []
        """The step, the mean return and the seconds of each validation."""
        self._reward_rates: list[tuple[int, float, float]] = []
        """The step, the reward per step and the seconds, which stand in for episodes until one has ended."""
        self._rate_since: tuple[int, float] | None = None
        self._checked_names: set[str] = set()
        self._logged_names: set[str] = set()
        self._action_names: set[str] = set()
        self._info_names: list[str] = []

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Metrics":
        metrics = cls(checkpoint.task["steps"])
        metrics.load_state_dict(checkpoint.trainer.metrics)
        return metrics

    def _bin(self, step: int) -> Bin:
        return self._bins[(step - 1) // self._width]

    def next_bin_edge(self, step: int) -> int:
        """Give the step at which the bin after `step` ends."""
        return (step // self._width + 1) * self._width

    # Adding.

    def add_episode(
        self, step: int, episode_return: float, length: int, kpis: dict[str, float] | None
    ) -> None:
        if not self._lowest <= episode_return <= self._highest:
            self._widen_range(np.array([episode_return]))
        bin = self._add_episodes(step, 1, episode_return, episode_return * episode_return, length)
        if kpis is not None:
            self._add_info(step, kpis, earlier=bin.episodes - 1)

    def add_episodes(self, ends: np.ndarray, returns: np.ndarray, lengths: np.ndarray) -> None:
        """Add a batch of episodes, which ended at the rising steps `ends`."""
        self._widen_range(returns)
        first = 0
        while first < len(ends):
            after = int(ends.searchsorted(self.next_bin_edge(int(ends[first]) - 1), "right"))
            part = returns[first:after]
            totals = float(part.sum()), float(part.dot(part)), int(lengths[first:after].sum())
            self._add_episodes(int(ends[after - 1]), after - first, *totals)
            first = after

    def _add_episodes(self, step: int, episodes: int, returns: float, squares: float, lengths: int) -> Bin:
        if not self.has_episodes:
            self._forget_unfinished()
            self.has_episodes = True
        bin = self._bin(step)
        bin.step, bin.seconds = step, self.clock.seconds
        bin.episodes += episodes
        bin.returns += returns
        bin.squared_returns += squares
        bin.lengths += lengths
        return bin

    def _widen_range(self, returns: np.ndarray) -> None:
        self._lowest = float(returns.min(initial=self._lowest))
        self._highest = float(returns.max(initial=self._highest))

    def add_unfinished(self, step: int, total_reward: float, kpis: dict[str, float]) -> None:
        """Add the rewards and the KPIs so far, while no episode has ended."""
        since, reward_before = self._rate_since = self._rate_since or (step, total_reward)
        if step >= self.next_bin_edge(since):
            rate = (total_reward - reward_before) / (step - since)
            self._reward_rates.append((step, rate, self.clock.seconds))
            self._add_info(step, kpis, earlier=0)
            self._rate_since = step, total_reward

    def _forget_unfinished(self) -> None:
        for bin in self._bins.values():
            bin.logged = {name: sums for name, sums in bin.logged.items() if name not in self._info_names}
        self._logged_names.difference_update(self._info_names)
        self._reward_rates, self._info_names = [], []

    def _add_info(self, step: int, kpis: dict[str, float], earlier: int) -> None:
        """A sum or a last value counts as 0 in an episode that lacks it, and so in the bin's `earlier` episodes too."""
        values = {_INFO_PREFIX + name: value for name, value in kpis.items()}
        for name in values:
            if name not in self._info_names and ("=" not in name or len(self._info_names) < _MAX_INFO_NAMES):
                self._info_names.append(name)
                self._logged_names.add(name)
                _add(self._logged(step), name, 0.0, 0 if name in self._skipped_if_absent else earlier)
        for name in self._info_names:
            if name in values or name not in self._skipped_if_absent:
                _add(self._logged(step), name, values.get(name, 0.0), 1)

    def add_validation(self, step: int, mean_return: float, seconds: float) -> None:
        self._validations.append((step, mean_return, seconds))

    def add_actions(self, step: int, actions: Any, totals_of: Callable[[Any], Mapping[str, float]]) -> None:
        """Add the `actions` that follow `step`. `totals_of` sums the statistics of a slice of them."""
        end = step + len(actions)
        period = self._width * (_WIDE_BIN_PERIOD if self._width > _WIDE_BIN else 1)
        for edge in range(step // period * period, end, period):
            first, last = max(edge, step), min(edge + min(self._width, _ACTIONS_PER_BIN), end)
            if first < last:
                sums, totals = self._bin(last).actions, totals_of(actions[first - step : last - step])
                self._action_names.update(totals)
                for name, total in totals.items():
                    _add(sums, name, total, last - first)

    def log(self, step: int, values: Mapping[str, Any]) -> None:
        """Add what an agent or a strategy logs."""
        sums = self._logged(step or 1)
        for name, value in values.items():
            if name not in self._checked_names:
                self._check_name(name)
            total, count = sums.get(name, (0.0, 0))  # as in `_add`, whose call costs too much here
            try:
                sums[name] = total + float(value), count + 1
            except TypeError, ValueError:
                raise RlplugError(f"log takes a number for each name, and {name} is {value!r:.60}.") from None

    def add_values(self, step: int, values: Mapping[str, float]) -> None:
        """Add the core's own values, whose names may hold any key of `info`."""
        self._logged_names.update(values)
        for name, value in values.items():
            _add(self._logged(step), name, value, 1)

    def _logged(self, step: int) -> Sums:
        bin = self._bins[(step - 1) // self._width]
        if step > bin.logged_at:
            bin.logged_at = step
        return bin.logged

    def _check_name(self, name: str) -> None:
        if name in COLUMNS or not re.fullmatch(r"[A-Za-z][\w./-]*", name):
            raise RlplugError(
                f"Cannot log {name!r}. A name starts with a letter, has no spaces, and is none of "
                f"{', '.join(COLUMNS)}."
            )
        if len(self._checked_names) >= _MAX_LOGGED_NAMES:
            raise RlplugError(f"Cannot log {name!r}: a run may log {_MAX_LOGGED_NAMES} names.")
        self._checked_names.add(name)
        self._logged_names.add(name)

    # Reading.

    @property
    def last_validated(self) -> int:
        return self._validations[-1][0] if self._validations else 0

    def _episode_bins(self) -> list[Bin]:
        return [bin for _, bin in sorted(self._bins.items()) if bin.episodes]

    def totals(self, last_bins: int = 0) -> tuple[int, float | None]:
        """Give the number of episodes and their mean return, in the last bins or by default in all."""
        bins = self._episode_bins()[-last_bins:]
        episodes = sum(bin.episodes for bin in bins)
        return episodes, sum(bin.returns for bin in bins) / episodes if episodes else None

    def returns(self) -> TrainingReturns | None:
        """Describe training's returns. Until an episode has ended, each bin's reward per step stands for one."""
        bins, lowest, highest = self._episode_bins(), self._lowest, self._highest
        if rates := [rate for _, rate, _ in self._reward_rates]:
            bins = [Bin(episodes=1, returns=rate, squared_returns=rate * rate, lengths=1) for rate in rates]
            lowest, highest = min(rates), max(rates)
        if not bins:
            return None
        (early, _), (late, late_length) = _first_returns(bins, _EARLY), _first_returns(bins[::-1], _LATE)
        return TrainingReturns(sum(bin.episodes for bin in bins), early, late, late_length, lowest, highest)

    def complete_until(self, step: int) -> int:
        """Return the step up to which no row can change any more."""
        if self._reward_rates and step < _STEPS_TO_SEEM_ENDLESS:
            return 0
        return (step - 1) // self._width * self._width  # more may yet be logged at `step` itself

    @property
    def columns(self) -> list[str]:
        return [*COLUMNS, *dict.fromkeys(_sorted(self._logged_names) + _sorted(self._action_names))]

    def rows(self, after: int = 0, until: int | None = None) -> list[Row]:
        """Give a row for each validation, and for each bin that has episodes, a reward rate or logged values.

        Actions make no row of their own, so each row has those since the row before.
        """
        blank: Row = dict.fromkeys(self.columns) | {"episodes": 0}
        rates = {
            (step - 1) // self._width: (step, rate, seconds) for step, rate, seconds in self._reward_rates
        }
        if until is None:
            until = sys.maxsize
        first, last = after // self._width, min(max([0, *self._bins, *rates]), (until - 1) // self._width)
        while first and not self._own_columns(first - 1, rates):
            first -= 1
        rows, actions = [], Sums()
        for number in range(first, last + 1):
            bin = self._bins.get(number, _EMPTY)
            for name, (total, count) in bin.actions.items():
                _add(actions, name, total, count)
            if own := self._own_columns(number, rates):
                rows.append(blank | own | _means(actions) | _means(bin.logged))
                actions = {}
        for step, mean_return, seconds in self._validations:
            if after < step <= until:
                rows.append(blank | {"step": step, "eval_return": mean_return, "seconds": round(seconds, 4)})
        return sorted((row for row in rows if after < row["step"] <= until), key=lambda row: row["step"])

    def _own_columns(self, number: int, rates: dict[int, tuple[int, float, float]]) -> Row:
        """Give a bin's values for `COLUMNS`, or none if it makes no row."""
        bin = self._bins.get(number, _EMPTY)
        if bin.episodes:
            return {
                "step": bin.step,
                "episodes": bin.episodes,
                "mean_return": bin.returns / bin.episodes,
                "mean_length": bin.lengths / bin.episodes,
                "seconds": round(bin.seconds, 4),
                "reward_per_step": bin.returns / bin.lengths,
            }
        if number in rates:
            step, rate, seconds = rates[number]
            return {"step": step, "seconds": round(seconds, 4), "reward_per_step": rate}
        return {"step": bin.logged_at} if bin.logged else {}

    # Saving.

    def state_dict(self) -> dict[str, Any]:
        bins = self._episode_bins()
        logged = [(bin.logged_at, bin.logged) for _, bin in sorted(self._bins.items())]
        actions = [
            (bin.step or number * self._width + 1, bin.actions) for number, bin in sorted(self._bins.items())
        ]
        return {
            "episodes": np.array([(b.step, b.episodes, b.returns, b.lengths, b.seconds) for b in bins]),
            "squares": np.array([bin.squared_returns for bin in bins]),
            "extremes": np.array([self._lowest, self._highest] if bins else []),
            "evaluations": np.array(self._validations),
            "unfinished": np.array(self._reward_rates),
            "logged": _tables(self._logged_names, logged),
            "actions": _tables(self._action_names, actions),
            "seconds": self.clock.seconds,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """All is binned anew, so a run that is extended to a larger budget has no more rows."""
        self._widen_range(state["extremes"])
        for stored, squares in zip(state["episodes"].tolist(), state["squares"].tolist(), strict=True):
            step, episodes, returns, lengths, seconds = stored
            self._add_episodes(int(step), int(episodes), returns, squares, int(lengths)).seconds = seconds
        self._validations = [(int(step), mean, at) for step, mean, at in state["evaluations"].tolist()]
        self._reward_rates = [(int(step), rate, at) for step, rate, at in state["unfinished"].tolist()]
        for name, table in state["logged"]:
            self._logged_names.add(name)
            for step, count, total in table.tolist():
                _add(self._logged(int(step)), name, total, int(count))
        for name, table in state["actions"]:
            self._action_names.add(name)
            for step, count, total in table.tolist():
                _add(self._bin(int(step)).actions, name, total, int(count))
        self._info_names = [name for name, _ in state["logged"] if name.startswith(_INFO_PREFIX)]
        self.clock.leave_out(-state["seconds"])


_EMPTY = Bin()


def _add(sums: Sums, name: str, total: float, count: int) -> None:
    total_before, count_before = sums.get(name, (0.0, 0))
    sums[name] = total_before + total, count_before + count


def _means(sums: Sums) -> dict[str, float]:
    return {name: total / count for name, (total, count) in sums.items()}


def _tables(names: set[str], sums_at: list[tuple[int, Sums]]) -> list[Any]:
    """Give each name with its table, whose rows hold a step, a count and a total."""
    return [
        [
            name,
            np.array([(step, sums[name][1], sums[name][0]) for step, sums in sums_at if name in sums], float),
        ]
        for name in _sorted(names)
    ]


def _sorted(names: Iterable[str]) -> list[str]:
    """Sort alphabetically, but with 2 before 10."""
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name))


def _first_returns(bins: list[Bin], share: float) -> tuple[Returns, float]:
    """Give the returns and the mean length of the episodes in this share of the steps, and in at most half."""
    steps, first = sum(bin.lengths for bin in bins), Bin()
    for bin in bins:
        first.episodes += bin.episodes
        first.returns += bin.returns
        first.squared_returns += bin.squared_returns
        first.lengths += bin.lengths
        if first.lengths >= steps * (share if first.episodes >= _MIN_EPISODES else 0.5):
            break
    return Returns.of_sums(
        first.episodes, first.returns, first.squared_returns
    ), first.lengths / first.episodes


class Clock:
    """Measures the seconds that are spent on training itself."""

    def __init__(self) -> None:
        self._began = time.perf_counter()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._began

    def leave_out(self, seconds: float) -> None:
        self._began += seconds

    @contextmanager
    def stopped(self) -> Iterator[None]:
        began = self.seconds
        yield
        self.leave_out(self.seconds - began)

    @contextmanager
    def leaving_out_compilation(self) -> Iterator[None]:
        """Leave out numba's compiling, by which a worker's first run would seem slower than its others."""
        if "numba" not in sys.modules:
            yield
            return
        from numba.core import event

        leave_out, starts = self.leave_out, []

        class Stopwatch(event.Listener):
            """Times numba's outermost compilations."""

            def on_start(self, event: Any) -> None:
                starts.append(time.perf_counter())

            def on_end(self, event: Any) -> None:
                if len(starts) == 1:
                    leave_out(time.perf_counter() - starts[0])
                del starts[-1:]

        with event.install_listener("numba:compiler_lock", Stopwatch()):
            yield
