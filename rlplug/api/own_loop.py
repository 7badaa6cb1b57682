"""Builds an agent for a user's own loop, and saves it as a run."""

from os import PathLike
from typing import Any
from weakref import WeakKeyDictionary

import gymnasium

from rlplug.api.plugins import Sources, use_plugins
from rlplug.config.reader import user_path
from rlplug.config.run import RunConfig, merged_settings
from rlplug.contracts.agent import Agent
from rlplug.envs.layers import Env
from rlplug.errors import RlplugError
from rlplug.plans.problems import Problems
from rlplug.plans.run_plan import RunPlan, modules_named_by
from rlplug.runs.folder import RunFolder
from rlplug.training.run import Run
from rlplug.training.saving import loop_statistics, save_from_own_loop
from rlplug.training.warm_start import warm_start

# Kept beside the agents, and not in them, so that an agent can be copied without its environment.
_made: WeakKeyDictionary[Agent, tuple[RunPlan, list[str], Env | None]] = WeakKeyDictionary()


def make_agent(agent: Any, env: Any, *, plugins: Sources = (), **settings: Any) -> Agent:
    """Build an agent for `env`, to drive from your own loop. `steps` sets its schedules' length.

    It is untrained, unless `init` names what to start from.
    """
    imports = use_plugins(plugins)
    run_config = RunConfig.parse(merged_settings(None, {"agent": agent, "env": env, **settings}), "config")
    plan = RunPlan.of(Problems.of(run_config.env, run_config), run_config, own_loop=True)
    built = plan.build_agent()
    if run_config.init:
        warm_start(plan, built)
    instance = run_config.env.target if isinstance(run_config.env.target, gymnasium.Env) else None
    _made[built] = plan, [*imports, *modules_named_by(run_config)], instance
    return built


def save(agent: Agent | Run, path: str | PathLike[str], *, env: Env | None = None) -> None:
    """Write an agent from `make_agent`, as it is now, to a new folder that `load`, `eval` and `init` take.

    `env` is the environment that your loop stepped, by default the one that `make_agent` was given. The
    statistics of its `NormalizeObservation` are saved with the agent.
    """
    if env is not None and (isinstance(agent, Run) or not isinstance(env, gymnasium.Env)):
        raise RlplugError(
            "save takes as env the gymnasium.Env that your own loop stepped, and none for a run."
        )
    if isinstance(agent, Run):
        return agent.save(path)
    if not isinstance(agent, Agent) or agent not in _made:
        raise RlplugError(
            "save takes an agent that rlplug.make_agent has built, or a run. For run.agent, give the run."
        )
    plan, imports, instance = _made[agent]
    statistics = loop_statistics(plan, agent, instance if env is None else env)
    folder = RunFolder(user_path(path, "The run's folder"))
    with folder.claimed():
        folder.require_free()
        save_from_own_loop(plan, agent, statistics, folder, plan.new_record(imports))
    return None
