"""Checks an exploration strategy for common bugs."""

import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rlplug.authoring.findings import CheckFailed, CheckResult, run_check
from rlplug.config.run import Component
from rlplug.config.schedule import with_fixed_schedules
from rlplug.contracts.task import Task
from rlplug.contracts.transition import Transition
from rlplug.errors import RlplugError
from rlplug.exploration.explorer import Explorer, IllegalChoice
from rlplug.plans.resolving import resolve
from rlplug.runs.tensors import read_state, write_state

_STEPS, _EPISODE, _ACTIONS = 600, 10, 4


class StrategyChecks:
    """These checks give a strategy random Q-values, and look at its choices."""

    def __init__(self, strategy: Component) -> None:
        self._cls = resolve("exploration", strategy.target).cls
        self._config = with_fixed_schedules(self._cls.Config.parse(strategy.options, "exploration"), _STEPS)

    def findings(self) -> list[CheckResult]:
        checks = {
            "legal choices": self._legal,
            "extreme values": self._extremes,
            "repeatable": self._repeats,
            "state round trip": self._survives_saving,
        }
        return [run_check(name, check) for name, check in checks.items()]

    def _explorer(self) -> Explorer:
        return Explorer(
            Task(spaces.Discrete(3), spaces.Discrete(_ACTIONS), steps=_STEPS), self._cls, self._config
        )

    def _choices(
        self, explorer: Explorer, steps: int, *, masked: bool = False, scale: float = 1.0
    ) -> list[int]:
        chosen = []
        for _ in range(steps):
            rng = np.random.default_rng(explorer.step)
            obs, q = int(rng.integers(3)), scale * rng.normal(size=_ACTIONS).round(1)
            mask = rng.permutation(_ACTIONS) <= rng.integers(_ACTIONS) if masked else None
            chosen.append(index := explorer.select(obs, mask, lambda _: q))  # noqa: B023  it is called at once
            ended = explorer.step % _EPISODE == 0
            step: Any = {"obs": obs, "next_obs": obs, "mask": mask, "action": index, "action_index": index}
            explorer.observe(Transition(**step, reward=float(q[index]), terminated=ended, truncated=False))
        return chosen

    def _legal(self) -> None:
        try:
            self._choices(self._explorer(), _STEPS, masked=True)
        except IllegalChoice as error:
            raise CheckFailed(f"{error} Probably it ignores choice.mask.") from None

    def _extremes(self) -> None:
        self._choices(self._explorer(), 1)  # a fault that any value shows is not about extremes
        for scale in (0.0, 1e-12, 1e4, 1e12):
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("error", RuntimeWarning)
                    self._choices(self._explorer(), _STEPS, scale=scale)
            except (RlplugError, ArithmeticError, ValueError, RuntimeWarning) as error:
                likely_cause = (
                    "exp overflows: subtract the largest Q first" if scale > 1 else "it divides by zero"
                )
                raise CheckFailed(
                    f"with Q-values of about {scale:g}: {str(error).rstrip('.')}. Probably {likely_cause}."
                ) from None

    def _repeats(self) -> None:
        if self._choices(self._explorer(), _STEPS) != self._choices(self._explorer(), _STEPS):
            raise CheckFailed("the same seed gave other choices. Probably it should draw from choice.rng.")

    def _survives_saving(self) -> None:
        unbroken, resumed = self._explorer(), self._explorer()
        self._choices(unbroken, _STEPS // 3)
        with tempfile.TemporaryDirectory() as folder:
            write_state(Path(folder, "state"), unbroken.state_dict(), resumable=True)
            resumed.load_state_dict(read_state(Path(folder, "state"), resumable=True))
        if self._choices(unbroken, _STEPS // 2) != self._choices(resumed, _STEPS // 2):
            raise CheckFailed(
                "it chooses otherwise after loading. Probably it keeps state that state_dict leaves out."
            )
