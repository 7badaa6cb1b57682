"""Reduces keys of `info` over an episode's steps, and reads each step's costs."""

import math
from collections.abc import Iterator, Mapping
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from rlplug.config.criteria import Criteria
from rlplug.errors import RlplugError, suggest

_MAX_KNOWN_KEYS = 1_000
_SCALARS = {float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_}


class EpisodeKpis(NamedTuple):
    """What an episode reported in `info`."""

    values: dict[str, float]
    """The value of each KPI that it reported. A word at its last step is `name=word`, with the value 1."""
    wrapped_return: float
    """The sum of its rewards after the wrappers, without any penalty for costs."""


class _Statistics:
    """The running statistics of one key in one episode. An array's entries count as so many values."""

    __slots__ = ("count", "key", "last", "max", "min", "sum")

    def __init__(self, key: str) -> None:
        self.key, self.count, self.sum, self.min, self.max = key, 0, 0.0, math.inf, -math.inf
        self.last: float | str | None = None

    @property
    def mean(self) -> float:
        return self.sum / self.count


class KpiAccumulator:
    """Accumulates the KPIs of one environment's episode."""

    def __init__(self, criteria: Criteria) -> None:
        self._criteria = criteria
        self._keys = [*dict.fromkeys([*criteria.limits, *(kpi.key for kpi in criteria.kpis)])]
        self._takes_words = {
            kpi.key for kpi in criteria.kpis if kpi.reduction == "last"
        } - criteria.limits.keys()
        self.missing = {*self._keys}
        """These keys have been in no step's `info` so far."""
        self.known_keys: set[str] = set()
        """The keys that `info` had while some were missing, among which to look for a near one."""
        self.begin_episode()

    def begin_episode(self) -> None:
        self._statistics, self._wrapped_return = [*map(_Statistics, self._keys)], 0.0

    def add(self, info: Mapping[str, Any], reward: float) -> list[float]:
        """Add a step, and give what it adds to each key's sum. The keys that have limits come first."""
        self._wrapped_return += reward
        amounts = []
        for own in self._statistics:
            value: Any = info.get(own.key)
            if type(value) in _SCALARS and math.isfinite(value):  # the usual case, in short
                if not own.count:
                    self.missing.discard(own.key)
                own.last = amount = float(value)
                own.count += 1
                own.sum += amount
                if amount < own.min:
                    own.min = amount
                if amount > own.max:
                    own.max = amount
            else:
                amount = self._add_any(own, value_at(info, own.key))
            amounts.append(amount)
        if self.missing and len(self.known_keys) < _MAX_KNOWN_KEYS:
            self.known_keys.update(_key_paths(info))
        return amounts

    def _add_any(self, own: _Statistics, value: Any) -> float:
        own.last = None
        if value is None:
            return 0.0
        self.missing.discard(own.key)
        if isinstance(value, str | Enum) and own.key in self._takes_words:
            own.last = value.name if isinstance(value, Enum) else value
            return 0.0
        numbers = _as_numbers(own.key, value, is_cost=own.key in self._criteria.limits)
        if not numbers:
            return 0.0
        amount = math.fsum(numbers)
        own.count, own.sum, own.last = own.count + len(numbers), own.sum + amount, amount / len(numbers)
        own.min, own.max = min(own.min, *numbers), max(own.max, *numbers)
        return amount

    def episode(self) -> EpisodeKpis:
        """Give the KPIs of the episode so far."""
        by_key, values = dict(zip(self._keys, self._statistics)), {}
        for name, key, reduction in self._criteria.kpis:
            own = by_key[key]
            if reduction == "last" and isinstance(own.last, str):
                values[f"{name}={own.last}"] = 1.0
            elif own.count:
                values[name] = getattr(own, reduction) or 0.0
        return EpisodeKpis(values, self._wrapped_return)

    def state_dict(self) -> dict[str, Any]:
        """Give the episode so far, as plain data."""
        reported = {
            own.key: [getattr(own, name) for name in own.__slots__] for own in self._statistics if own.count
        }
        return {"statistics": reported, "wrapped_return": self._wrapped_return}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.begin_episode()
        self._wrapped_return = state["wrapped_return"]
        self.missing -= state["statistics"].keys()
        for own in self._statistics:
            for name, value in zip(own.__slots__, state["statistics"].get(own.key, ())):
                setattr(own, name, value)


def value_at(info: Any, key: str) -> Any:
    """Give `info[key]`, or None. Dots lead into nested dicts and arrays, as in `zones.0.temperature`."""
    if isinstance(info, Mapping) and key in info:
        return info[key]
    parts = key.split(".")
    for length in range(1, len(parts) + 1):
        head, rest = ".".join(parts[:length]), ".".join(parts[length:])
        if isinstance(info, Mapping):
            inner = info.get(head, info.get(int(head)) if head.isdecimal() else None)
        elif isinstance(info, list | tuple) or (isinstance(info, np.ndarray) and info.ndim):
            inner = info[int(head)] if head.isdecimal() and int(head) < len(info) else None
        else:
            return None
        if inner is not None and (found := value_at(inner, rest) if rest else inner) is not None:
            return found
    return None


def _as_numbers(key: str, value: Any, *, is_cost: bool) -> list[float]:
    """Give the finite numbers in `value`. Any other stands for a missing reading, which a cost may not be."""
    if isinstance(value, Mapping):
        inner = ", ".join(_key_paths(value, f"{key}."))
        raise RlplugError(f"info[{key!r}] is a dict. Name one of its keys: {inner:.200}.")
    try:
        if isinstance(value, str):
            raise TypeError
        numbers = np.asarray(value, np.float64).ravel().tolist()
    except TypeError, ValueError:
        raise RlplugError(
            f"info[{key!r}] is {value!r:.60}. Name a key that holds numbers or, for the reduction last, a word."
        ) from None
    finite = [*filter(math.isfinite, numbers)]
    if is_cost and len(finite) < len(numbers):
        raise RlplugError(f"info[{key!r}] is {value!r:.60}, and a cost in constraints should be finite.")
    return finite


def _key_paths(info: Mapping[Any, Any], prefix: str = "") -> Iterator[str]:
    for key, value in info.items():
        if isinstance(value, dict) and prefix.count(".") < 8:
            yield from _key_paths(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}"


def missing_keys(accumulators: list[KpiAccumulator]) -> dict[str, str]:
    """Give each key that none of these has met, with a message that names the nearest ones."""
    known = set().union(*(own.known_keys for own in accumulators))
    missing = set.intersection(*(own.missing for own in accumulators)) if accumulators else set()
    # A key's own name may be near though its whole path is not.
    return {
        key: f"No step's info had the key {key!r}. "
        + (f"Did you mean {nested[0]}?" if nested else suggest(key, known) if known else "It had no keys.")
        for key in sorted(missing)
        for nested in [sorted(path for path in known if path.endswith(f".{key}"))]
    }
