"""Brings what `dqn` stored in runs of earlier formats up to date."""

from typing import Any


def options(stored: dict[str, Any], format: int) -> dict[str, Any]:
    if format <= 2:  # the earliest runs had no weight decay
        stored = {"input_decay": 0.0} | stored
    return stored


def state(stored: dict[str, Any], format: int) -> dict[str, Any]:
    if format == 1:
        stored = _split_into_parts(stored)
    if format <= 2:  # the earliest runs had neither
        stored = {"lessons": {}, "gamma_rises_until": 0} | stored
    return stored


def _split_into_parts(old: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept both networks and the optimiser under one key, and the replay under `resume`."""
    network = old["network"]
    parts = {
        **{name: old[name] for name in ("steps", "updates", "warm_up", "rewards")},
        "network": {"weights": network["online"], "normalizer": old["normalizer"]},
        "target": {"weights": network["target"]},
        "optimiser": {},
        "replay": {},
        "latest": [],
    }
    if resume := old.get("resume"):
        replay, tree = resume["replay"], resume["replay"]["tree"]
        changed = {
            "cut": replay["strayed"],
            "open": [],
            "normalized": resume["normalized"],
            "priorities": {"highest": tree[0], "leaves": tree[len(tree) // 2 :]} if len(tree) else None,
        }
        parts["replay"], parts["latest"] = {"resume": replay | changed}, resume["latest"]
        parts["optimiser"] = {"resume": [network["resume"]]}
    return parts
