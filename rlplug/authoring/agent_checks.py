"""Checks of an agent."""

import tempfile
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from rlplug.api.loading import load
from rlplug.api.own_loop import make_agent
from rlplug.api.training import train
from rlplug.authoring.action_probes import Aim, Amounts, Entries
from rlplug.authoring.findings import Fault, Finding, Skip, finding
from rlplug.authoring.probes import GAMMA, QUESTIONS, STATES, Corridor, Probe, Question, as_index
from rlplug.authoring.sameness import same
from rlplug.config.run import Component
from rlplug.contracts.task import Task
from rlplug.errors import RlplugError
from rlplug.plans.resolving import resolve
from rlplug.training.run import Run

_SHORT = 400
BUDGETS = (3_000, 30_000)
"""The steps on a probe. A slow learner gets the second before it is blamed."""


class AgentChecks:
    """Trains an agent on probes, and looks at what it has learned."""

    def __init__(self, agent: Component, exploration: Any) -> None:
        self._cls = resolve("agent", agent.target).cls
        agent = Component(agent.target, self._cls.check_options | agent.options)
        self._settings: Any = {"agent": agent, "exploration": exploration, "gamma": GAMMA, "eval_episodes": 0}
        config, probe = self._cls.Config.parse(agent.options, "agent"), Probe()
        self._config = config
        discrete = not self._cls.unfit(Task(probe.observation_space, probe.action_space), config)
        self._env: Any = partial(Probe, continuous=not discrete, masked=discrete and self._cls.uses_masks)
        if not discrete and self._cls.unfit(Task(probe.observation_space, self._env().action_space), config):
            self._env = Corridor
        make_agent(env=self._env, **self._settings)  # bad options are the caller's mistake, not a finding

    def findings(self) -> list[Finding]:
        checks: dict[str, Any] = {
            name: partial(self._answers, question) for name, question in QUESTIONS.items()
        }
        checks |= {
            "continuous actions": partial(self._hits, Amounts),
            "factored actions": partial(self._hits, Entries),
            "masks in choices": self._chooses_legally,
            "repeatable": self._repeats,
            "act leaves training alone": self._acts_harmlessly,
            "state round trip": self._survives_saving,
        }
        return [finding(name, check) for name, check in checks.items()]

    def _train(self, steps: int, **settings: Any) -> Run:
        return train(env=self._env, steps=steps, **self._settings, **settings)

    @cached_property
    def _trained(self) -> Run:
        for steps in BUDGETS:
            run = self._train(steps)
            if not any(
                self._wrong_in(run, question) for question in QUESTIONS.values() if self._applies(question)
            ):
                break
        return run

    @cached_property
    def _short(self) -> Run:
        return self._train(_SHORT)

    def _mask(self, state: str) -> Any:
        return None if self._env is Corridor else self._env().info(state).get("action_mask")

    def _applies(self, question: Question) -> bool:
        needs_mask = "before the mask" in question.answers
        return (
            self._cls.learns
            and self._env is not Corridor
            and not (needs_mask and self._mask("masked") is None)
        )

    def _wrong_in(self, run: Run, question: Question) -> list[str]:
        def choice(state: str) -> int:
            return as_index(
                run.agent.policy(np.random.default_rng(0))(STATES.index(state), self._mask(state))
            )

        return [state for state, best in question.answers.items() if choice(state) != best]

    def _answers(self, question: Question) -> None:
        if not self._applies(question):
            raise Skip("it does not use masks" if self._cls.learns else "it does not learn")
        if wrong := self._wrong_in(self._trained, question):
            state, agent = wrong[0], self._trained.agent
            values = (
                f" Its Q-values there are {np.round(agent.q_values(STATES.index(state)), 2)}."
                if hasattr(agent, "q_values")
                else ""
            )
            raise Fault(
                f"after {self._trained.steps:,} steps it does not take action {question.answers[state]} in the probe "
                f"state {state!r}.{values} Probably {question.suspicion}."
            )

    def _hits(self, kind: type[Aim]) -> None:
        probe = kind()
        if not self._cls.learns:
            raise Skip("it does not learn")
        if self._cls.unfit(Task(probe.observation_space, probe.action_space), self._config):
            raise Skip("it does not take them")
        for steps in (1_000, *BUDGETS):
            agent = train(env=kind, steps=steps, **self._settings).agent
            chosen = [agent.policy(np.random.default_rng(0))(state, None) for state in range(2)]
            wrong = [state for state in range(2) if not probe.misses(state, chosen[state]).max() <= 1]
            if not wrong:
                return
        raise Fault(
            f"after {steps:,} steps it takes {chosen[wrong[0]]} in {probe.action_space}, where "
            f"{probe.best[wrong[0]]} pays most. Probably {probe.suspicion}."
        )

    def _chooses_legally(self) -> None:
        if (mask := self._mask("masked")) is None:
            raise Skip("it does not use masks")
        if swapped := self._short.summary["swapped_actions"]:
            raise Fault(f"it chose {swapped} illegal actions in training. Probably explore ignores the mask.")
        if any(as_index(self._short.agent.act(STATES.index("masked"), mask)) == 0 for _ in range(20)):
            raise Fault("act chose an illegal action. Probably it ignores the mask.")

    def _repeats(self) -> None:
        if not same(_outcome(self._short), _outcome(self._train(_SHORT))):
            raise Fault(
                "the same seed gave two results. Probably a generator is unseeded: draw from self.rng."
            )

    def _acts_harmlessly(self) -> None:
        try:
            self._repeats()
        except Fault:
            raise Skip("it is not repeatable") from None
        if not same(_outcome(self._short), _outcome(self._train(_SHORT, eval_every=_SHORT // 8))):
            raise Fault(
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
                raise Fault(f"its saved state does not load: {error.__cause__ or error!r}") from None
        if not same(self._behaviour(run.agent), self._behaviour(loaded.agent)):
            raise Fault("it behaves otherwise after loading. Probably state_dict leaves something out.")

    def _behaviour(self, agent: Any) -> list[Any]:
        policy = agent.policy(np.random.default_rng(0))
        actions = [policy(obs, self._mask(state)) for obs, state in enumerate(STATES)]
        return [actions, [*map(agent.q_values, range(len(STATES)))] if hasattr(agent, "q_values") else None]


def _outcome(run: Run) -> Any:
    curve = [(row["step"], row["mean_return"]) for row in run.metrics if row["episodes"]]
    agent: Any = run.agent
    return curve, [*map(agent.q_values, range(len(STATES)))] if hasattr(agent, "q_values") else None
