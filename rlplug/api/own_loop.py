"""An agent for a user's own loop: built, and saved as a run."""

from os import PathLike
from typing import Any
from weakref import WeakKeyDictionary

from rlplug.api.offers import Sources, use_plugins
from rlplug.config.reader import user_path
from rlplug.config.run import RunConfig, merged_settings
from rlplug.contracts.agent import Agent
from rlplug.errors import RlplugError
from rlplug.plans.problems import Problems
from rlplug.plans.run_plan import RunPlan, modules_named_by
from rlplug.runs.folder import RunFolder
from rlplug.training.own_loop import save_as_run
from rlplug.training.run import Run
from rlplug.training.warm_start import warm_start

# Kept beside the agents, and not in them, so that an agent can be copied without its environment.
_made: WeakKeyDictionary[Agent, tuple[RunPlan, list[str]]] = WeakKeyDictionary()


def make_agent(agent: Any, env: Any, *, plugins: Sources = (), **settings: Any) -> Agent:
    """Build an agent for `env`, to drive from your own loop. `steps` sets its schedules' length.

    It is untrained, unless `init` names what to start from.
    """
    imports = use_plugins(plugins)
    setup = RunConfig.parse(merged_settings(None, {"agent": agent, "env": env, **settings}), "config")
    plan = RunPlan.of(Problems.of(setup.env, setup), setup, own_loop=True)
    built = plan.build_agent()
    if setup.init:
        warm_start(plan, built)
    _made[built] = plan, [*imports, *modules_named_by(setup)]
    return built


def save(agent: Agent | Run, path: str | PathLike[str]) -> None:
    """Write an agent from `make_agent`, as it is now, to a new folder that `load`, `eval` and `init` take."""
    if isinstance(agent, Run):
        return agent.save(path)
    if not isinstance(agent, Agent) or agent not in _made:
        raise RlplugError(
            "save takes an agent that rlplug.make_agent has built, or a run. For run.agent, give the run."
        )
    plan, imports = _made[agent]
    folder = RunFolder(user_path(path, "The run's folder"))
    with folder.claimed():
        folder.require_free()
        save_as_run(plan, agent, folder, plan.new_record(imports))
    return None
