"""Stable-Baselines3's algorithms as agents, and rlplug's agents for SB3's tools."""

import sys
from importlib import import_module
from typing import Any

from rlplug import Offer, hookimpl

_CORE = {
    "dqn": ("Dqn", "SB3's DQN. Exploration plugins can drive it."),
    "ppo": ("Ppo", "SB3's proximal policy optimisation."),
    "a2c": ("A2c", "SB3's advantage actor-critic."),
    "sac": ("Sac", "SB3's soft actor-critic, for continuous actions."),
    "td3": ("Td3", "SB3's twin delayed DDPG, for continuous actions."),
    "ddpg": ("Ddpg", "SB3's deep deterministic policy gradient, for continuous actions."),
}
_CONTRIB = {
    "maskable-ppo": ("MaskablePpo", "PPO that uses action masks."),
    "recurrent-ppo": ("RecurrentPpo", "PPO with an LSTM, for partial observations."),
    "qrdqn": ("QrDqn", "Quantile-regression DQN."),
    "trpo": ("Trpo", "Trust-region policy optimisation."),
    "tqc": ("Tqc", "Truncated quantile critics, for continuous actions."),
}
_PUBLIC = {"Sb3Agent": "agent", "as_sb3": "bridges", "from_sb3": "bridges"}


@hookimpl
def rlplug_agents() -> dict[str, Offer]:
    groups = [("algorithms", _CORE, None), ("contrib", _CONTRIB, {"sb3_contrib": "sb3-contrib"})]
    return {
        f"sb3-{name}": Offer(f"{__name__}.{module}:{cls}", summary, requires, automatic=False)
        for module, group, requires in groups
        for name, (cls, summary) in group.items()
    }


@hookimpl
def rlplug_as_agent(model: Any) -> Any:
    base = sys.modules.get("stable_baselines3.common.base_class")  # whoever has a model has imported it
    is_sb3 = base is not None and isinstance(model, base.BaseAlgorithm)
    return import_module(f"{__name__}.bridges").from_sb3(model) if is_sb3 else None


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:  # importing SB3 takes a second, so it waits until one of these is used
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_PUBLIC[name]}"), name)
