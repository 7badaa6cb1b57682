"""Groups the problems on which a run is trained, validated and tested."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from rlplug.config.run import Component, ProblemConfig
from rlplug.envs.fingerprint import Changes, changes_since, fingerprint_of
from rlplug.envs.problem import Problem
from rlplug.errors import RlplugError
from rlplug.registry.catalog import catalog
from rlplug.runs.record import Fingerprint
from rlplug.spaces.leaves import leaves


@dataclass(frozen=True)
class Problems:
    """A run's three problems. Without `eval_env` and `test_env`, all three are the same object."""

    training: Problem
    validation: Problem
    test: Problem

    @classmethod
    def of(cls, env: Component, config: ProblemConfig) -> "Problems":
        training = Problem(env, config)
        validation, test = (
            held_out_problem(training, variant, key, config) if variant else training
            for key, variant in (("eval_env", config.eval_env), ("test_env", config.test_env))
        )
        return cls(training, validation, test)

    def with_gamma(self, gamma: float) -> "Problems":
        if gamma == self.training.gamma:
            return self
        changed = {problem: problem.with_gamma(gamma) for problem in self}
        return Problems(changed[self.training], changed[self.validation], changed[self.test])

    def __iter__(self) -> Iterator[Problem]:
        return iter(dict.fromkeys([self.training, self.validation, self.test]))

    @property
    def by_role(self) -> dict[str, Problem]:
        """Return the distinct problems, each under its key in the config."""
        held_out = {"eval_env": self.validation, "test_env": self.test}
        return {"env": self.training} | {
            key: found for key, found in held_out.items() if found is not self.training
        }

    def code(self) -> dict[str, Any]:
        """Return the classes and functions that build the environments, each under its role."""
        return {
            role: target
            for key, problem in self.by_role.items()
            for role, target in code_of(problem, key).items()
        }

    @cached_property
    def fingerprints(self) -> dict[str, Fingerprint]:
        """Return each problem's fingerprint. This plays a few steps, so no environment may be open."""
        return {role: fingerprint_of(problem) for role, problem in self.by_role.items()}

    def changes_since(
        self, stored: dict[str, Fingerprint], changed_by_training: Collection[str] = ()
    ) -> Changes:
        """Find how the environments differ from a stored run's, except in the attributes that training changed."""
        found = [
            changes_since(stored[role], self.fingerprints[role], problem, changed_by_training)
            for role, problem in self.by_role.items()
            if role in stored
        ]
        return Changes(
            [*dict.fromkeys(name for changes in found for name in changes.changed)],
            all(changes.repeats for changes in found),
            any(changes.is_another_problem for changes in found),
        )


def code_of(problem: Problem, key: str) -> dict[str, Any]:
    """Return the problem's class, factory and wrappers, each under its role. `key` is its key in the config."""
    builder = problem.builder
    factory = (
        {f"{key} factory": builder.creator}
        if builder.creator and not isinstance(builder.creator, type)
        else {}
    )
    wrappers = {f"wrapper {number}": cls for number, cls in enumerate(builder.wrapper_classes, 1)}
    return {key: problem.env_class} | factory | wrappers


def held_out_problem(training: Problem, variant: Component, key: str, config: ProblemConfig) -> Problem:
    """Build the problem that `eval_env` or `test_env` names, and check that the agent could act on it."""
    try:
        problem = Problem(training.builder.env.under(with_full_name(variant)), config)
        _check_action_bounds(training, problem)
        if training.masked and not problem.masked:
            raise RlplugError("The agent is trained with action masks, and this environment gives none.")
    except RlplugError as error:
        raise RlplugError(f"{key}: {error}") from None
    return problem


def with_full_name(variant: Component) -> Component:
    """Return the environment under a name that no other plugin's environment has."""
    if not isinstance(variant.target, str):
        return variant
    return Component(catalog().unambiguous_name(catalog().find("env", variant.target)), variant.options)


def _check_action_bounds(training: Problem, other: Problem) -> None:
    """Refuse a held-out environment whose actions have other bounds than in training."""
    for ours, theirs in zip(leaves(training.action_space), leaves(other.action_space)):
        if isinstance(ours.space, Box) and not all(
            np.array_equal(getattr(ours.space, end), getattr(theirs.space, end, ()))
            for end in ("low", "high")
        ):
            raise RlplugError(
                f"The agent's action_space is {training.action_space}, but that of {other.name} is "
                f"{other.action_space}."
            )
