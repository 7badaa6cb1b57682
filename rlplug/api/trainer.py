"""Trains one agent."""

from collections.abc import Iterable
from contextlib import nullcontext
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

from rlplug.api.offers import Sources, use_plugins
from rlplug.api.plan import Plan, Resolved
from rlplug.api.problem import Problem
from rlplug.api.recipes import Env
from rlplug.api.run import Run
from rlplug.api.storage import config_as_data, save
from rlplug.config.options import Options
from rlplug.config.reader import ConfigSource
from rlplug.config.run import Component, RunConfig, merged_settings
from rlplug.contracts.seeding import own_global_generators, stream_seed
from rlplug.runs.folder import CHECKPOINT, METRICS, RECORD, claimed, fresh_folder
from rlplug.training.session import Progress, Session

Out = str | PathLike[str] | bool | None


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped the training. `run` holds what was learned until then, and is saved if it has a path."""

    def __init__(self, run: Run) -> None:
        super().__init__(f"stopped at step {run.steps:,}" + (f" and saved to {run.path}" if run.path else ""))
        self.run = run


def train(
    config: ConfigSource = None,
    *,
    out: Out = None,
    plugins: Sources = (),
    overrides: Iterable[str] = (),
    progress: Progress | None = None,
    **settings: Any,
) -> Run:
    """Train an agent and evaluate it.

    `settings` are the keys of a config, such as `env`, `agent`, `exploration`, `steps` and `seed`. They
    are laid over `config`, a file or a dict, and `overrides` such as "agent.gamma=0.9" over both.
    `out` is a folder to save to, or True for a fresh one under `runs/`.
    """
    imports = use_plugins(plugins)
    setup = RunConfig.parse(merged_settings(config, settings, overrides), "config")
    with Problem(setup.env, setup) as problem:
        plan = Plan(problem.task(setup.seed), problem.name, setup.agent, setup.exploration)
        if out is True:
            out = fresh_folder(Path("runs"), problem.name, plan.agent.name)
        return train_plan(problem, problem.env, plan, setup, Path(out).expanduser() if out else None, imports, progress)


def train_plan(
    problem: Problem,
    env: Env,
    plan: Plan,
    setup: RunConfig,
    path: Path | None,
    imports: list[str],
    progress: Progress | None,
) -> Run:
    steps = setup.steps or plan.default_steps
    with claimed(path, RECORD, [CHECKPOINT, METRICS]) if path else nullcontext():
        agent = plan.build(steps, setup.seed)
        if path:
            agent.state_dict()  # an agent that cannot be saved should say so before it trains
        eval_env = cache(lambda: problem.another_env("eval_every"))
        if setup.eval_every:
            eval_env()
        session = Session(
            agent,
            lambda index: problem.another_env("n_envs") if index else env,
            model=problem.model,
            time_limit=problem.time_limit,
            eval_every=setup.eval_every,
            evaluate=lambda: problem.player(agent, eval_env(), 0).evaluate(setup.eval_episodes or 1).mean_return,
            progress=progress,
        )
        with own_global_generators(stream_seed(setup.seed, "globals")):
            session.run()

        metrics = session.curve.rows()
        summary = {
            "env": problem.name,
            "agent": plan.agent.name,
            "exploration": plan.strategy.name if plan.strategy else None,
            "seed": setup.seed,
            "gamma": setup.gamma,
            "steps": session.step,
            "episodes": sum(row["episodes"] or 0 for row in metrics),
            "seconds": session.curve.seconds,
            "interrupted": session.interrupted,
            "masks": ("used" if agent.uses_masks else "swapped") if problem.masked else None,
            "swapped_actions": session.swapped_actions,
            **agent.summary(),
        }
        resolved = _resolved_config(setup, problem, plan, steps)
        data, objects = config_as_data(resolved)
        run = Run(agent, data, summary, metrics, path, lambda: resolved, problem.fingerprint)
        try:
            if not session.interrupted:
                summary |= problem.score(agent, env, setup.eval_episodes, 0).summary()
        finally:  # what was learned is kept even if the evaluation fails
            if path:
                save(run, path, objects, [*imports, *filter(None, [problem.recipe.module])])
    if session.interrupted:
        raise Interrupted(run)
    return run


def _resolved_config(setup: RunConfig, problem: Problem, plan: Plan, steps: int) -> RunConfig:
    def component(resolved: Resolved, options: Options) -> Component:
        return Component(resolved.stored_name or resolved.cls, options.model_dump(mode="json"))

    agent_options, strategy_options = plan.configs(steps)
    changes = {
        "env": problem.recipe.env,
        "wrappers": problem.recipe.wrappers,
        "steps": steps,
        "agent": component(plan.agent, agent_options),
        "exploration": plan.strategy and strategy_options and component(plan.strategy, strategy_options),
    }
    return setup.model_copy(update=changes)
