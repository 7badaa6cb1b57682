"""Defines the functions that need no run: they build an environment, evaluate a policy and solve a problem."""

from collections.abc import Iterable
from os import PathLike
from typing import TYPE_CHECKING, Any

from rlplug.api.plugins import Sources, use_plugins
from rlplug.config.criteria import InfoSetting
from rlplug.config.run import Component, Named, ProblemConfig, RunConfig, merged_settings
from rlplug.contracts.agent import Agent
from rlplug.envs.builder import EnvBuilder
from rlplug.envs.layers import Env
from rlplug.envs.problem import Problem
from rlplug.errors import RlplugError
from rlplug.evaluation.evaluator import EvaluationOptions, Evaluator
from rlplug.evaluation.result import Evaluation
from rlplug.mdp.model import MAX_STATES
from rlplug.plans.agent_plan import AgentPlan
from rlplug.spaces.matching import check_playable
from rlplug.training.run import Run

if TYPE_CHECKING:
    from rlplug.mdp.solver import Solution


class _EnvConfig(ProblemConfig):
    """A config that names an environment and no agent."""

    env: Named


def _env_config(overrides: Iterable[str] = (), **settings: Any) -> _EnvConfig:
    return _EnvConfig.parse(merged_settings(None, settings, overrides), "config")


def make_env(env: Any, *, wrappers: Any = None, plugins: Sources = (), **options: Any) -> Env:
    """Build an environment as a run would. `options` go to its constructor."""
    use_plugins(plugins)
    run_config = _env_config(env=env, wrappers=wrappers)
    return EnvBuilder(run_config.env.under(Component(None, options)), run_config.wrappers).build()


def evaluate(
    agent: Any,
    env: Any,
    episodes: int = 100,
    seed: int = 0,
    *,
    wrappers: Any = None,
    masks: str | None = None,
    picks_row: bool | None = None,
    gamma: float | None = None,
    max_steps: int | None = None,
    info: InfoSetting | None = None,
    constraints: dict[str, float] | None = None,
    sample: bool = False,
    record: str | PathLike[str] | None = None,
    plugins: Sources = (),
) -> Evaluation:
    """Score an agent, or a function `policy(obs, mask)`, on `env`. `sample` draws the agent's actions.

    `record` is a new folder, in which the episodes are kept as a Minari dataset.
    """
    asked = EvaluationOptions.parse({"episodes": episodes, "seed": seed, "max_steps": max_steps}, "evaluate")
    episodes, seed, max_steps = asked.episodes, asked.seed, asked.max_steps
    if isinstance(agent, Run):
        raise RlplugError(
            "evaluate takes an agent, such as run.agent. For its own problem, call run.evaluate()."
        )
    use_plugins(plugins)
    problem = problem_for(agent, env, {}, wrappers=wrappers, masks=masks, picks_row=picks_row, gamma=gamma)
    if not isinstance(agent, Agent):
        config = RunConfig.parse({"env": env, "agent": agent}, "evaluate")
        agent = AgentPlan(lambda cls: problem.task(seed), problem.name, config.agent, None).build(1, seed)
    criteria = _env_config(env=env, info=info, constraints=constraints).criteria
    return Evaluator(
        agent, problem, seed, max_steps=max_steps, sample=sample, criteria=criteria, record=record
    ).score(episodes)


def problem_for(agent: Any, env: Any, build_options: dict[str, Any], **settings: Any) -> Problem:
    """Make a problem of `env`, with the discount, masks and kind of time limit that the agent was trained on."""
    if isinstance(agent, Agent):
        task = agent.task
        usual = {"gamma": task.gamma, "masks": task.masks, "picks_row": task.picks_row}
        usual["finite_horizon"] = bool(task.memory and task.memory.settings.horizon)
        settings = usual | {key: value for key, value in settings.items() if value is not None}
    run_config = _env_config(env=env, **settings)
    problem = Problem(run_config.env, run_config, **build_options)
    if isinstance(agent, Agent):
        check_playable(agent.task, problem, problem.name)
    return problem


def solve(
    env: Any,
    gamma: float | None = None,
    *,
    within_limit: bool = False,
    wrappers: Any = None,
    masks: str | None = None,
    plugins: Sources = (),
    overrides: Iterable[str] = (),
) -> "Solution":
    """Compute Q*, V* and the optimal policy of an environment that has an exact model.

    By default the time limit is ignored and gamma is 0.99. With `within_limit`, episodes end at the
    limit, if there is one, and gamma defaults to 1.
    """
    if gamma is None and within_limit:
        gamma = 1.0
    use_plugins(plugins)
    run_config = _env_config(overrides, env=env, wrappers=wrappers, masks=masks, gamma=gamma)
    problem = Problem(run_config.env, run_config, max_states=MAX_STATES)
    return problem.require_model().solve(problem.gamma, problem.time_limit if within_limit else None)
