"""Reads what a policy is judged by: the KPIs of `info`, the limits of `constraints`, and `rank_by`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from rlplug.errors import suggest

REDUCTIONS = ("sum", "mean", "min", "max", "last")
RETURN, WRAPPED_RETURN = "return", "wrapped_return"
_MAX_KEYS = 40

InfoSetting = list[str] | dict[str, str | list[str] | None]
"""Keys of `info`, each with its reductions. A bare key has None."""


class Kpi(NamedTuple):
    """A key of `info`, reduced over an episode's steps."""

    name: str
    """This is the key for its first reduction, and `key:reduction` for any other."""
    key: str
    reduction: str

    @property
    def is_zero_if_absent(self) -> bool:
        """Say whether an episode that does not report the key counts as 0, rather than being left out."""
        return self.reduction in ("sum", "last")


@dataclass(frozen=True)
class Criteria:
    """The KPIs that a run measures, the limits on some of them, and what makes one policy better than another."""

    kpis: tuple[Kpi, ...] = ()
    limits: dict[str, float] = field(default_factory=dict)
    """The most that each key may add up to in an average episode."""
    ranked: str = RETURN
    """This is `return`, `wrapped_return` or a KPI's name."""
    sign: int = 1
    """It is -1 if less is better."""

    @classmethod
    def of(cls, info: InfoSetting, constraints: Mapping[str, float], rank_by: str) -> Self:
        """Combine the three settings. A key that only `constraints` or `rank_by` names is added up."""
        given = info if isinstance(info, dict) else dict.fromkeys(info)
        reductions = {
            key: [how] if isinstance(how, str) else [*(how or ("last", "sum"))] for key, how in given.items()
        }
        wanted = [(key, "sum") for key in constraints]
        ranked = rank_by.removeprefix("-")
        if ranks_by_kpi := ranked not in (RETURN, WRAPPED_RETURN):
            key, _, how = ranked.rpartition(":")
            if how not in REDUCTIONS or not key:
                key, how = ranked, reductions.get(ranked, ["sum"])[0]
                if len(choices := reductions.get(key, ())) > 1:
                    options = " or ".join(f"{rank_by}:{choice}" for choice in choices)
                    raise ValueError(f"info has several reductions of {key}, so rank_by should be {options}")
            wanted.append((key, how))
        for key, how in wanted:
            reductions.setdefault(key, []).append(how)
        kpis = {
            (key, how): Kpi(key if how == listed[0] else f"{key}:{how}", key, how)
            for key, listed in reductions.items()
            for how in listed
        }
        ranked = kpis[wanted[-1]].name if ranks_by_kpi else ranked
        return cls((*kpis.values(),), dict(constraints), ranked, -1 if rank_by.startswith("-") else 1)

    @classmethod
    def in_config(cls, config: Mapping[str, Any]) -> Self:
        """Read the criteria of a stored config, such as `run.config`."""
        return cls.of(config["info"], config["constraints"], config["rank_by"])

    def cost_name(self, key: str) -> str:
        """Give the name of the KPI that the limit on `key` holds for."""
        return next(kpi.name for kpi in self.kpis if (kpi.key, kpi.reduction) == (key, "sum"))

    def score(self, summary: Mapping[str, Any]) -> float | None:
        """Give what `rank_by` ranks an evaluation's summary by, with the sign that makes more better."""
        if self.ranked not in (RETURN, WRAPPED_RETURN):
            value = summary["info"].get(self.ranked)
        elif self.ranked == WRAPPED_RETURN and summary.get(WRAPPED_RETURN):
            value = summary[WRAPPED_RETURN]["mean"]
        else:
            value = summary["mean_return"]
        return None if value is None else self.sign * value


def parse_info(given: Any) -> InfoSetting:
    """Check the setting `info`. Bare keys stay a list, and nested keys are joined by dots."""
    found: dict[str, Any] = {}
    for entry in given if isinstance(given, list | tuple) else [given]:
        if not isinstance(entry, str | Mapping):
            raise ValueError("should list keys of info, or map each to a reduction, as in {energy: sum}")
        found |= {entry: None} if isinstance(entry, str) else dict(_flattened(entry))
    if len(found) > _MAX_KEYS:
        raise ValueError(f"has {len(found)} keys, and the limit is {_MAX_KEYS}")
    for key, how in found.items():
        found[key] = [*how] or None if isinstance(how, list | tuple) else how
        for word in how if isinstance(how, list | tuple) else [] if how is None else [how]:
            if word not in REDUCTIONS:
                raise ValueError(f"{word!r} is no reduction. {suggest(str(word), REDUCTIONS).rstrip('.')}")
    return found if any(found.values()) else [*found]


def parse_constraints(given: Any) -> dict[str, Any]:
    """Join nested keys by dots. Each limit is checked as a number afterwards."""
    if not isinstance(given, Mapping):
        raise ValueError("should map keys of info to their limits, as in {violations: 2}")
    return {key: limit for key, limit in _flattened(given) if limit is not None}


def parse_rank_by(given: Any) -> str:
    """Write `{min: energy}` as `-energy`, and `{max: comfort}` as `comfort`."""
    match given:
        case str() if given.removeprefix("-"):
            return given
        case {"min": str(name)} if name and len(given) == 1:
            return f"-{name}"
        case {"max": str(name)} if name and len(given) == 1:
            return name
    raise ValueError("should be return, wrapped_return or a key of info, or {min: KEY} if less is better")


def _flattened(mapping: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in mapping.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
