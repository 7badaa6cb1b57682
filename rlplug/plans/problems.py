"""The problems of a run: where it trains, where its choices are made, and where it is scored."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
from gymnasium.spaces import Box

from rlplug.config.run import Component, ProblemConfig
from rlplug.envs.problem import Problem
from rlplug.errors import RlplugError
from rlplug.registry.catalog import catalog
from rlplug.spaces.leaves import leaves
from rlplug.spaces.matching import check_spaces


@dataclass(frozen=True)
class Problems:
    """Without `eval_env` and `test_env`, all three are one."""

    training: Problem
    choosing: Problem
    scoring: Problem

    @classmethod
    def of(cls, env: Component, config: ProblemConfig) -> "Problems":
        training = Problem(env, config)
        choosing, scoring = (
            _held_out(training, variant, key, config) if variant else training
            for key, variant in (("eval_env", config.eval_env), ("test_env", config.test_env))
        )
        return cls(training, choosing, scoring)

    def __iter__(self) -> Iterator[Problem]:
        return iter(dict.fromkeys([self.training, self.choosing, self.scoring]))

    def data_digests(self) -> dict[str, str | None]:
        return {path: digest for problem in self for path, digest in problem.data.digests().items()}

    @contextmanager
    def watching_data(self) -> Iterator[None]:
        with ExitStack() as stack:
            for problem in self:
                stack.enter_context(problem.data.watching())
            yield


def _held_out(training: Problem, variant: Component, key: str, config: ProblemConfig) -> Problem:
    try:
        problem = Problem(training.builder.env.under(with_full_name(variant)), config)
        check_spaces(training, problem, problem.name)
        _check_action_bounds(training, problem)
        if training.masked and not problem.masked:
            raise RlplugError("The agent is trained with action masks, and this environment gives none.")
    except RlplugError as error:
        raise RlplugError(f"{key}: {error}") from None
    return problem


def with_full_name(variant: Component) -> Component:
    if not isinstance(variant.target, str):
        return variant
    return Component(catalog().unambiguous_name(catalog().find("env", variant.target)), variant.options)


def _check_action_bounds(training: Problem, other: Problem) -> None:
    """Observations' bounds may follow the data. Actions' may not, or the agent's would lie outside them."""
    for ours, theirs in zip(leaves(training.action_space), leaves(other.action_space)):
        if isinstance(ours.space, Box) and not all(
            np.array_equal(getattr(ours.space, end), getattr(theirs.space, end, ()))
            for end in ("low", "high")
        ):
            raise RlplugError(
                f"The agent's action_space is {training.action_space}, but that of {other.name} is "
                f"{other.action_space}."
            )
