"""Turns the state that `dqn` saved in runs of format 1 into the layout of the toolkit's parts."""

from typing import Any


def is_format1(state: dict[str, Any]) -> bool:
    return "online" in state["network"]


def upgraded(old: dict[str, Any]) -> dict[str, Any]:
    network = old["network"]
    state = {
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
        state["replay"], state["latest"] = {"resume": replay | changed}, resume["latest"]
        state["optimiser"] = {"resume": [network["resume"]]}
    return state
