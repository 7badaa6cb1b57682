"""Runs the checks that suit a name or a class."""

from collections.abc import Iterable
from typing import Any

from rlplug.api.descriptions import find_any
from rlplug.api.plugins import Sources, use_plugins
from rlplug.authoring.agent_checks import AgentChecks
from rlplug.authoring.env_checks import EnvChecks
from rlplug.authoring.findings import Report
from rlplug.authoring.strategy_checks import StrategyChecks
from rlplug.config.reader import listed_settings
from rlplug.config.run import RunConfig, merged_settings, object_name
from rlplug.contracts.agent import Agent
from rlplug.contracts.exploration import Exploration
from rlplug.errors import RlplugError


def check(target: Any, *, plugins: Sources = (), overrides: Iterable[str] = ()) -> Report:
    """Test an agent, a strategy or an environment, given as a name or a class, for common bugs.

    `overrides` set its options, as in "agent.learning_rate=0.1".
    """
    use_plugins(plugins)
    if isinstance(target, str):
        entry = find_any(target)
        kind, name = entry.kind, entry.name
    else:
        bases = {"agent": Agent, "exploration": Exploration}
        kind = next(
            (k for k, base in bases.items() if isinstance(target, type) and issubclass(target, base)), "env"
        )
        name = object_name(target)
    if kind not in ("agent", "exploration", "env"):
        raise RlplugError(f"{name} is a {kind}. There are checks for agents, strategies and environments.")
    overrides = [text if _names_its_owner(text) else f"{kind}.{text}" for text in listed_settings(overrides)]
    config = RunConfig.parse(merged_settings({"env": "", "agent": "", kind: target}, {}, overrides), "check")
    if kind == "agent":
        return Report(name, AgentChecks(config.agent, config.exploration).findings())
    if kind == "exploration" and config.exploration:
        return Report(name, StrategyChecks(config.exploration).findings())
    return Report(name, EnvChecks(config.env, config).findings())


def _names_its_owner(setting: str) -> bool:
    key = setting.partition("=")[0]
    return "." in key or key in RunConfig.model_fields
