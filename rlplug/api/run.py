"""A trained agent, together with the problem that it was trained on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlplug.api.problem import Problem
from rlplug.api.recipes import Env, Recipe
from rlplug.config.run import RunConfig
from rlplug.contracts.agent import Agent
from rlplug.errors import RlplugError
from rlplug.training.curve import Row
from rlplug.training.evaluation import Evaluation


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

    def recipe(self) -> Recipe:
        setup = self._setup()
        return Recipe(setup.env, setup.wrappers)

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

    def evaluate(self, episodes: int = 100, seed: int = 0, max_steps: int | None = None) -> Evaluation:
        check_episodes(episodes, seed)
        with self.problem() as problem:
            return problem.score(self.agent, problem.env, episodes, seed, max_steps)


def check_episodes(episodes: int, seed: int) -> None:
    if episodes < 1 or seed < 0:
        raise RlplugError(
            f"episodes should be 1 or more, and seed 0 or more. They are {episodes} and {seed}."
        )
