"""A trained agent, together with the problem that it was trained on."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlplug.api.problem import Problem
from rlplug.config.reader import read_setting
from rlplug.config.run import RunConfig, merged_settings
from rlplug.contracts.agent import Agent
from rlplug.envs.builder import Env, EnvBuilder
from rlplug.errors import RlplugError
from rlplug.scoring.evaluation import Evaluation
from rlplug.spaces.outline import check_spaces
from rlplug.training.curve import Row

_SCORING_KEYS = ("env", "wrappers", "info")


@dataclass(eq=False)
class Run:
    agent: Agent = field(repr=False)
    config: dict[str, Any] = field(repr=False)
    """The fully resolved config."""
    summary: dict[str, Any]
    metrics: list[Row] = field(repr=False)
    path: Path | None
    _setup: Callable[[], RunConfig] = field(repr=False)
    _fingerprint: str | None = field(repr=False)

    @property
    def steps(self) -> int:
        """The steps that were really taken."""
        return self.summary["steps"]

    def make_env(self, **options: Any) -> Env:
        """The run's environment, with its options and wrappers."""
        return self.recipe().build(**options)

    def recipe(self) -> EnvBuilder:
        setup = self._setup()
        return EnvBuilder(setup.env, setup.wrappers)

    def problem(self, **options: Any) -> Problem:
        setup = self._setup()
        problem = Problem(setup.env, setup, **options)
        if self._fingerprint and problem.model and problem.fingerprint != self._fingerprint:
            raise RlplugError(
                f"{problem.name} is not the problem that this run was trained on: its code has changed, or it "
                "is drawn at random when it is built. To score the agent on it all the same, call "
                "rlplug.evaluate(run.agent, env)."
            )
        return problem

    def evaluate(
        self,
        episodes: int = 100,
        seed: int = 0,
        max_steps: int | None = None,
        *,
        overrides: Iterable[str] = (),
    ) -> Evaluation:
        """Score the agent on the run's problem, or on a variant of it that `overrides` such as "env.size=9" give."""
        check_episodes(episodes, seed)
        overrides = list(overrides)
        with self._variant(overrides) if overrides else self.problem() as problem:
            check_spaces(self.agent.task, problem.env, problem.name)
            return problem.score(self.agent, problem.env, episodes, seed, max_steps)

    def _variant(self, overrides: list[str]) -> Problem:
        for setting in overrides:
            if read_setting(setting)[0][0] not in _SCORING_KEYS:
                raise RlplugError(f"Cannot apply {setting!r}: scoring takes only {', '.join(_SCORING_KEYS)}.")
        setup = RunConfig.parse(merged_settings(dict(self._setup()), {}, overrides), "config")
        return Problem(setup.env, setup)


def check_episodes(episodes: int, seed: int) -> None:
    if episodes < 1 or seed < 0:
        raise RlplugError(
            f"episodes should be 1 or more, and seed 0 or more. They are {episodes} and {seed}."
        )
