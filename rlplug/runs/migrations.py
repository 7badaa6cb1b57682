"""Brings what an earlier release has stored to today's format. An agent's plugin does so for the agent's own part."""

import re
from typing import Any

import numpy as np

from rlplug.config.stored import upgrade_config
from rlplug.config.values import encode
from rlplug.runs.tensors import RESUME


def migrate_record(data: dict[str, Any]) -> dict[str, Any]:
    """The content of `run.json`. Its `format` stays, since that tells the agent how to read its options."""
    if data["format"] < 2:
        data = _record_from_format_1(data)
    if data["format"] < 3:
        data = _record_from_format_2(data)
    return data


def migrate_checkpoint(tree: dict[str, Any], format: int) -> dict[str, Any]:
    if format < 2:
        tree = _checkpoint_from_format_1(tree)
    if format < 3:
        tree = _checkpoint_from_format_2(tree)
    return tree


def _record_from_format_1(data: dict[str, Any]) -> dict[str, Any]:
    """It left objects and text untagged, had no held-out problems, and scored every seed on the same episodes."""

    def tagged(value: Any, has_objects: bool) -> Any:
        if isinstance(value, list):
            return [tagged(item, has_objects) for item in value]
        if isinstance(value, dict):
            return {key: item if key == "name" else tagged(item, has_objects) for key, item in value.items()}
        if isinstance(value, str) and has_objects and re.fullmatch("<.+>", value):
            return {"$object": value}
        ambiguous = isinstance(value, str) and re.fullmatch(r"\W*(\d[\d\W]*|false|no|off)\W*", value, re.I)
        return {"$text": value} if ambiguous else value

    config = {"eval_env": None, "test_env": None} | data["config"]
    for key in {"env", "wrappers", *data["python_objects"]}:
        config[key] = tagged(config[key], key in data["python_objects"])
    summary = data["summary"]
    if summary.get("status") in ("finished", "reached target") and "mean_return" not in summary:
        summary = summary | {"status": "trained"}
    return data | {"config": config, "summary": summary}


def _record_from_format_2(data: dict[str, Any]) -> dict[str, Any]:
    """It held secrets, knew an environment by its files and its registration, and could lack the later settings."""
    later = {"memory": False, "finite_horizon": False, "diagnose": True, "init": None}
    config, secrets = upgrade_config(later | data["config"])
    sources = {role: mark for role, mark in data["sources"].items() if not role.endswith("registration")}
    return data | {"config": config, "secrets": secrets, "sources": sources}


def _checkpoint_from_format_1(tree: dict[str, Any]) -> dict[str, Any]:
    """It held no state of the environment and its wrappers, and called a run finished before it was scored."""
    status = tree["summary"]["status"]
    session = tree["session"] | {"reached_target": status == "reached target", "reward_range": [0.0, 0.0]}
    session["curve"] = session["curve"] | {"unfinished": np.zeros(0), "logged": []}
    if resume := session.get(RESUME):
        session[RESUME] = resume | {
            "copies": [],
            "globals": resume["globals"] | {"entropy": (session["step"], 0)},
        }
    summary = tree["summary"] | {"status": "trained" if status in ("finished", "reached target") else status}
    return tree | {"wrapper_statistics": [], "session": session, "summary": summary}


def _checkpoint_from_format_2(tree: dict[str, Any]) -> dict[str, Any]:
    """It stored each change to an environment's attributes as plain data."""

    def change(old: dict[str, Any]) -> dict[str, Any]:
        match old.get("value"):
            case None:
                value = ["start", old["alias_of"]]
            case ["value", data]:
                value = ["data", data]
            case ["floats", array]:
                value = ["data", array.tolist()]
            case [generator, state]:
                value = ["generator", generator, state]
        return {"path": old["path"], "in_place": old["in_place"], "value": value}

    def saved_env(old: dict[str, Any]) -> dict[str, Any]:
        unkept = [{"path": encode(name.split(".")), "needed": False} for name in old["unkept"]]
        state = {"changes": [*map(change, old["changes"])], "buffer": np.zeros(0, np.uint8), "unkept": unkept}
        return {"first_seed": old["first_seed"], "state": state, "actions": old["actions"], "obs": old["obs"]}

    session = tree["session"]
    if resume := session.get(RESUME):
        session = session | {
            RESUME: resume | {"copies": [old and saved_env(old) for old in resume["copies"]]}
        }
    return tree | {"session": session}
