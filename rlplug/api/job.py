"""One run, from a checked plan to its scores and its folder."""

from functools import cache, cached_property
from typing import Any

from rlplug.api.plan import Plan, Resolved, resolve
from rlplug.api.problem import Problem, lookup
from rlplug.api.provenance import registration_fingerprint, source_fingerprint, versions
from rlplug.api.run import Run
from rlplug.api.storage import agent_state, config_as_data, naming_damage, restore_agent
from rlplug.config.options import Options
from rlplug.config.run import Component, RunConfig
from rlplug.contracts.agent import Agent
from rlplug.envs.builder import Env
from rlplug.runs.checkpoint import check_storable
from rlplug.runs.folder import RunFolder
from rlplug.training.audience import Audience
from rlplug.training.curve import COLUMNS
from rlplug.training.session import Progress, Services, Session

_EVALUATIONS_FOR_TARGET = 20


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped the training. `run` holds what was learned, and is saved if it has a path."""

    def __init__(self, run: Run) -> None:
        super().__init__(f"stopped at step {run.steps:,}" + (f" and saved to {run.path}" if run.path else ""))
        self.run = run


class Job:
    """Building one checks everything that can be checked before training."""

    def __init__(self, problem: Problem, setup: RunConfig) -> None:
        self.problem = problem
        self.plan = plan = Plan(
            problem.task(setup.seed, setup.steps), problem.name, setup.agent, setup.exploration
        )
        self.strategy_name = plan.strategy.name if plan.strategy else None
        observers = [(resolve("observer", item.target), item.options) for item in setup.observers]
        self._observers = [
            (found, found.cls.Config.parse(options, found.name)) for found, options in observers
        ]
        self.steps = steps = setup.steps or plan.default_steps
        agent_options, strategy_options = plan.configs(steps)
        wants_evaluations = setup.target_return is not None and setup.eval_every is None
        changes = {
            "env": problem.recipe.env,
            "wrappers": problem.recipe.wrappers,
            "steps": steps,
            "eval_every": max(1, steps // _EVALUATIONS_FOR_TARGET) if wants_evaluations else setup.eval_every,
            "agent": _component(plan.agent, agent_options),
            "exploration": plan.strategy and strategy_options and _component(plan.strategy, strategy_options),
            "observers": [_component(*observer) for observer in self._observers],
        }
        self.setup = setup.model_copy(update=changes)
        self.config, self.python_objects = config_as_data(self.setup)

    @cached_property
    def provenance(self) -> dict[str, Any]:
        plan, recipe = self.plan, self.problem.recipe
        code = {"env": type(self.problem.env.unwrapped), "agent": plan.agent.source}
        code |= {f"wrapper {number}": cls for number, cls in enumerate(recipe.wrapper_classes, 1)}
        if plan.strategy:
            code["exploration"] = plan.strategy.source
        if not isinstance(recipe.creator, type) and recipe.instance is None:
            code["env factory"] = recipe.creator
        code |= {name: lookup(*key) for name, key in plan.looked_up.items()}
        sources = {role: source_fingerprint(target) for role, target in code.items()}
        return {
            "model": self.problem.fingerprint,
            "sources": {**sources, "registration": registration_fingerprint(self.problem.env)},
            "versions": versions(code.values()),
        }

    def new_record(self, imports: list[str]) -> dict[str, Any]:
        return {
            "config": self.config,
            "summary": {},
            "python_objects": self.python_objects,
            "imports": [*imports, *filter(None, [self.problem.recipe.module])],
            "resumes": [],
            **self.provenance,
        }

    def run(
        self,
        env: Env,
        folder: RunFolder | None = None,
        record: dict[str, Any] | None = None,
        *,
        saved: dict[str, Any] | None = None,
        stop_at: int | None = None,
        progress: Progress | None = None,
    ) -> Run:
        problem, setup, record = self.problem, self.setup, record or {}
        agent = self.plan.build(self.steps, setup.seed)
        problem.tell_masks(agent.task)
        if folder and saved:
            with naming_damage(folder.path):
                restore_agent(agent, saved)
        elif folder:
            check_storable(agent.state_dict())  # an agent that cannot be saved should say so before it trains
        eval_env = cache(lambda: problem.another_env("Evaluation during training"))
        if setup.eval_every:
            eval_env()
        if folder:
            folder.write_record(record)

        def save(name: str) -> None:
            assert folder
            state = {
                **agent_state(agent),
                "session": session.state_dict(),
                "summary": self._summary(agent, session),
            }
            if name == "best":
                folder.write_policy(name, state)
                return
            folder.write_last(session.step, state)
            folder.write_metrics(session.curve.rows(), COLUMNS)
            if session.status == "training":
                folder.write_record({**record, "summary": state["summary"]})

        audience = Audience({found.name: found.cls(options) for found, options in self._observers})
        audience.tell("start", self.config, folder.path if folder else None)
        services = Services(
            env_copy=lambda index, remote: problem.another_env("n_envs", remote=remote) if index else env,
            model=problem.model,
            time_limit=problem.time_limit,
            evaluate=lambda: (
                problem.player(agent, eval_env(), 0).evaluate(setup.eval_episodes or 1).mean_return
            ),
            save=save if folder else None,
            audience=audience,
            progress=progress,
            eval_every=setup.eval_every,
            target_return=setup.target_return,
            save_every=setup.checkpoint_seconds,
            stop_at=stop_at,
        )
        session = Session(agent, services, saved["session"] if saved else None)
        session.run()

        summary = self._summary(agent, session)
        try:
            if session.status != "interrupted":
                summary |= problem.score(agent, env, setup.eval_episodes, 0).summary()
        finally:
            summary["notes"] = [*_notes(summary, record), *audience.failures]
            if folder:
                folder.write_record({**record, "summary": summary})
        audience.tell("end", summary)
        path = folder.path if folder else None
        run = Run(agent, self.config, summary, session.curve.rows(), path, lambda: setup, problem.fingerprint)
        if session.status == "interrupted":
            raise Interrupted(run)
        return run

    def _summary(self, agent: Agent, session: Session) -> dict[str, Any]:
        episodes, training_return = session.curve.totals()
        heeds_masks = agent.uses_masks and not session.swapped_actions
        return {
            "env": self.problem.name,
            "agent": self.plan.agent.name,
            "exploration": self.strategy_name,
            "seed": self.setup.seed,
            "gamma": self.setup.gamma,
            "threshold": self.problem.recipe.reward_threshold,
            "status": session.status,
            "learns": agent.learns,
            "steps": session.step,
            "episodes": episodes,
            "seconds": session.curve.seconds,
            "training_return": training_return,
            "best": dict(zip(("return", "step"), session.best)) if session.best else None,
            "masks": ("used" if heeds_masks else "swapped") if self.problem.masked else None,
            "swapped_actions": session.swapped_actions,
            **agent.summary(),
        }


def _component(resolved: Resolved, options: Options) -> Component:
    return Component(resolved.stored_name or resolved.source, options.model_dump())


def _notes(summary: dict[str, Any], record: dict[str, Any]) -> list[str]:
    notes = []
    if summary.get("updates") == 0:
        notes.append("The agent made no update, so it has learned nothing: the run ended within its warm-up.")
    if summary["swapped_actions"]:
        notes.append(f"{summary['swapped_actions']:,} illegal actions were swapped for the next legal one.")
    if summary.get("capped"):
        notes.append(
            f"{summary['capped']} evaluation episodes were cut off, as the environment has no time limit."
        )
    for resume in record.get("resumes", ()):
        if resume["inexact"]:
            notes.append(
                f"Resumed at step {resume['step']:,} from fresh episodes, because {resume['inexact']}."
            )
        if resume["changed"]:
            notes.append(
                f"Before the resume at step {resume['step']:,}, this changed: {', '.join(resume['changed'])}."
            )
    return notes
