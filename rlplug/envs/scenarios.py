"""Passes the option `reset_options` to an environment's `reset`, as one scenario or as several in turn."""

import copy
import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Wrapper

from rlplug.envs.layers import Env
from rlplug.errors import RlplugError
from rlplug.seeding import stream_seed

MAX_SCENARIOS = 1_000_000


def listed_scenarios(given: Any, owner: str) -> list[dict[str, Any]]:
    """Return the scenarios of a mapping or a list of mappings. A mapping's `sweep` spreads it into several."""
    if given is None:
        return []
    entries = given if isinstance(given, list | tuple) else [given]
    if not entries or not all(isinstance(entry, Mapping) for entry in entries):
        raise RlplugError(
            f"{owner}: reset_options = {given!r:.80}: should be options for reset, such as {{day: 0}}, "
            "or a list of those."
        )
    scenarios: list[dict[str, Any]] = []
    for entry in entries:
        fixed = {key: value for key, value in entry.items() if key != "sweep"}
        sweep = _sweep(entry.get("sweep", {}), owner)
        if len(scenarios) + math.prod(map(len, sweep.values())) > MAX_SCENARIOS:
            raise RlplugError(f"{owner}: reset_options has more than {MAX_SCENARIOS:,} scenarios, the limit.")
        scenarios += [fixed | dict(zip(sweep, values)) for values in itertools.product(*sweep.values())]
    return scenarios


def _sweep(given: Any, owner: str) -> dict[str, Any]:
    if isinstance(given, Mapping):
        sweep = {key: range(values) if type(values) is int else values for key, values in given.items()}
        if all(isinstance(values, list | tuple | range) and values for values in sweep.values()):
            return sweep
    raise RlplugError(
        f"{owner}: a sweep of reset_options gives each option a list, or a count from 0 up, "
        "as in {sweep: {day: 31}}."
    )


class Scenarios(Wrapper[Any, Any, Any, Any]):
    """Gives each reset one of the scenarios: a random one, or the one whose number is `turn`."""

    def __init__(self, env: Env, scenarios: list[dict[str, Any]]) -> None:
        super().__init__(env)
        self.turn: int | None = None
        self._scenarios = scenarios
        self._rng = np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self._rng = np.random.default_rng(stream_seed(seed, "scenarios"))
        number = self._rng.integers(len(self._scenarios)) if self.turn is None else self.turn
        scenario = copy.deepcopy(self._scenarios[number % len(self._scenarios)])  # reset may pop from it
        return self.env.reset(seed=seed, options=scenario | (options or {}))
