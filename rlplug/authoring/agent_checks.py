"""Checks an agent for common bugs."""

import tempfile
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from rlplug.api.loading import load
from rlplug.api.own_loop import make_agent
from rlplug.api.training import resume, train
from rlplug.authoring.findings import CheckFailed, CheckResult, Skip, run_check
from rlplug.authoring.probes import (
    EXPECTATIONS,
    GAMMA,
    STATES,
    ActionProbe,
    BoxProbe,
    Corridor,
    Expectation,
    MultiDiscreteProbe,
    Probe,
    as_index,
)
from rlplug.authoring.sameness import same
from rlplug.config.run import Component
from rlplug.contracts.task import Task
from rlplug.errors import RlplugError
from rlplug.plans.resolving import resolve
from rlplug.training.run import Run

_SHORT = 400
_STOP = 293  # a prime, so that a rollout is likely to be partly filled
BUDGETS = (3_000, 30_000)
"""An agent trains on a probe for the first number of steps and, if it fails, for the second."""


class AgentChecks:
    """These checks train an agent on probe environments, and look at what it has learned."""

    def __init__(self, agent: Component, exploration: Any) -> None:
        self._cls = resolve("agent", agent.target).cls
        agent = Component(agent.target, self._cls.check_options | agent.options)
        self._settings: Any = {"agent": agent, "exploration": exploration, "gamma": GAMMA, "eval_episodes": 0}
        self._config = self._cls.Config.parse(agent.options, "agent")
        discrete = self._fits(Probe())
        self._env: Any = partial(Probe, continuous=not discrete, masked=discrete and self._cls.uses_masks)
        if not discrete and not self._fits(self._env()):
            self._env = Corridor
        make_agent(env=self._env, **self._settings)  # bad options are the caller's mistake, not a finding

    def findings(self) -> list[CheckResult]:
        checks: dict[str, Any] = {
            name: partial(self._meets, expected) for name, expected in EXPECTATIONS.items()
        }
        checks |= {
            "continuous actions": partial(self._hits_targets, BoxProbe),
            "factored actions": partial(self._hits_targets, MultiDiscreteProbe),
            "masks in choices": self._chooses_legally,
            "repeatable": self._repeats,
            "act leaves training alone": self._act_has_no_side_effects,
            "state round trip": self._survives_saving,
            "resumes exactly": self._resumes_exactly,
        }
        return [run_check(name, check) for name, check in checks.items()]

    def _fits(self, env: Any) -> bool:
        return not self._cls.unfit(Task(env.observation_space, env.action_space), self._config)

    def _train(self, steps: int, **settings: Any) -> Run:
        return train(env=self._env, steps=steps, **self._settings, **settings)

    @cached_property
    def _trained(self) -> Run:
        for steps in BUDGETS:
            run = self._train(steps)
            if not any(
                self._wrong_states(run, expected)
                for expected in EXPECTATIONS.values()
                if self._applies(expected)
            ):
                break
        return run

    @cached_property
    def _short(self) -> Run:
        return self._train(_SHORT)

    @cached_property
    def _short_again(self) -> Run:
        return self._train(_SHORT)

    @cached_property
    def _is_repeatable(self) -> bool:
        return same(_outcome(self._short), _outcome(self._short_again))

    def _mask(self, state: str) -> Any:
        return None if self._env is Corridor else self._env().info(state).get("action_mask")

    def _applies(self, expected: Expectation) -> bool:
        needs_mask = "before the mask" in expected.best_actions
        return (
            self._cls.learns
            and self._env is not Corridor
            and not (needs_mask and self._mask("masked") is None)
        )

    def _wrong_states(self, run: Run, expected: Expectation) -> list[str]:
        def choice(state: str) -> int:
            policy = run.agent.policy(np.random.default_rng(0))
            return as_index(policy(STATES.index(state), self._mask(state)))

        return [state for state, best in expected.best_actions.items() if choice(state) != best]

    def _meets(self, expected: Expectation) -> None:
        if not self._applies(expected):
            raise Skip("it does not use masks" if self._cls.learns else "it does not learn")
        if wrong := self._wrong_states(self._trained, expected):
            state, agent = wrong[0], self._trained.agent
            values = (
                f" Its Q-values there are {np.round(agent.q_values(STATES.index(state)), 2)}."
                if hasattr(agent, "q_values")
                else ""
            )
            raise CheckFailed(
                f"after {self._trained.steps:,} steps it does not take action {expected.best_actions[state]} "
                f"in the probe state {state!r}.{values} Probably {expected.likely_cause}."
            )

    def _hits_targets(self, kind: type[ActionProbe]) -> None:
        probe = kind()
        if not self._cls.learns:
            raise Skip("it does not learn")
        if not self._fits(probe):
            raise Skip("it does not take them")
        for steps in (1_000, *BUDGETS):
            agent = train(env=kind, steps=steps, **self._settings).agent
            chosen = [agent.policy(np.random.default_rng(0))(state, None) for state in range(2)]
            wrong = [state for state in range(2) if not probe.errors(state, chosen[state]).max() <= 1]
            if not wrong:
                return
        raise CheckFailed(
            f"after {steps:,} steps it takes {chosen[wrong[0]]} in {probe.action_space}, where "
            f"{probe.targets[wrong[0]]} is best. Probably {probe.likely_cause}."
        )

    def _chooses_legally(self) -> None:
        if (mask := self._mask("masked")) is None:
            raise Skip("it does not use masks")
        if swapped := self._short.summary["swapped_actions"]:
            raise CheckFailed(
                f"it chose {swapped} illegal actions in training. Probably explore ignores the mask."
            )
        if any(as_index(self._short.agent.act(STATES.index("masked"), mask)) == 0 for _ in range(20)):
            raise CheckFailed("act chose an illegal action. Probably it ignores the mask.")

    def _repeats(self) -> None:
        if not self._is_repeatable:
            raise CheckFailed(
                "the same seed gave two results. Probably a generator is unseeded: draw from self.rng."
            )

    def _act_has_no_side_effects(self) -> None:
        if not self._is_repeatable:
            raise Skip("it is not repeatable")
        if not same(_outcome(self._short), _outcome(self._train(_SHORT, eval_every=_SHORT // 8))):
            raise CheckFailed(
                "evaluating changed what it learned. Probably act draws from self.rng, or counts visits."
            )

    def _survives_saving(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            run = self._train(_SHORT, out=Path(folder, "run"))
            try:
                loaded = load(
                    Path(folder, "run"),
                    agent=self._settings["agent"],
                    exploration=self._settings["exploration"],
                )
            except RlplugError as error:
                raise CheckFailed(f"its saved state does not load: {error.__cause__ or error!r}") from None
        if not same(self._behaviour(run.agent), self._behaviour(loaded.agent)):
            raise CheckFailed("it behaves otherwise after loading. Probably state_dict leaves something out.")

    def _resumes_exactly(self) -> None:
        if not (self._cls.learns and self._short.agent.resumes_exactly):
            raise Skip("it does not claim to" if self._cls.learns else "it does not learn")
        if not same(_learned(self._short), _learned(self._short_again)):
            raise Skip("it is not repeatable")
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "run")
            self._train(_SHORT, out=path, stop_at=_STOP)
            resumed = resume(
                path, env=self._env, agent=self._settings["agent"], exploration=self._settings["exploration"]
            )
        if not same(_learned(self._short), _learned(resumed)):
            raise CheckFailed(
                "a run that was stopped and resumed differs from an unbroken one. Probably state_dict, or a "
                "DeepAgent's saved, leaves out something that training needs, such as an optimiser, a buffer "
                "or a count. If that is meant, set resumes_exactly = False."
            )

    def _behaviour(self, agent: Any) -> list[Any]:
        policy = agent.policy(np.random.default_rng(0))
        actions = [policy(obs, self._mask(state)) for obs, state in enumerate(STATES)]
        return [actions, _q_table(agent)]


def _outcome(run: Run) -> Any:
    curve = [(row["step"], row["mean_return"]) for row in run.metrics if row["episodes"]]
    return curve, _q_table(run.agent)


def _learned(run: Run) -> Any:
    return _outcome(run), _without_resume(run.agent.state_dict())


def _without_resume(state: Any) -> Any:
    """Leave out what only training needs, since a loaded buffer may hold the same steps in another layout."""
    if isinstance(state, dict):
        return {key: _without_resume(value) for key, value in state.items() if key != "resume"}
    return [*map(_without_resume, state)] if isinstance(state, list | tuple) else state


def _q_table(agent: Any) -> list[Any] | None:
    return [*map(agent.q_values, range(len(STATES)))] if hasattr(agent, "q_values") else None
