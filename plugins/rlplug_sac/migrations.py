"""Brings what `sac` stored in runs of earlier formats up to date."""

from typing import Any

from rlplug import Task


def options(stored: dict[str, Any], format: int, task: Task) -> dict[str, Any]:
    if format <= 2:
        stored = {"actor_net_arch": stored.get("net_arch")} | stored
        stored.pop("first_gamma", None)  # the discount rose from it to `gamma` once an episode had terminated
        if task.is_warm:  # such a run ignored the option
            stored["caution"] = 0.0
    return stored


def state(stored: dict[str, Any], format: int) -> dict[str, Any]:
    if format <= 2:
        critic_optimiser, actor_optimiser = stored["optimisers"]
        stored = {
            "lessons": {},
            **stored,
            "target_actor": stored["slow_actor"],
            "target_critics": stored["targets"],
            "critic_optimiser": critic_optimiser,
            "actor_optimiser": actor_optimiser,
        }
    return stored
