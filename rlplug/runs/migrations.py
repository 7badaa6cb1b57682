"""Brings what an earlier release has stored to today's format. An agent's plugin does so for the agent's own part."""

import re
from typing import Any

import numpy as np

from rlplug.config.secrets import OptionPath, Secret, hide_secrets, map_values, with_variables
from rlplug.config.stored import KINDS
from rlplug.config.text import Text
from rlplug.config.values import decode, encode
from rlplug.runs.tensors import RESUME

_AMBIGUOUS = re.compile(r"\W*(\d[\d\W]*|false|no|off)\W*", re.I)  # text that looks like a number or a flag


def migrate_record(data: dict[str, Any]) -> dict[str, Any]:
    """Migrate the content of `run.json`. Its `format` stays, since that tells the agent how to read its options."""
    if data["format"] < 2:
        data = _record_from_format_1(data)
    if data["format"] < 3:
        data = _record_from_format_2(data)
    return data


def migrate_checkpoint(tree: dict[str, Any], format: int) -> dict[str, Any]:
    if format < 2:
        tree = _checkpoint_from_format_1(tree)
    if format < 3:
        tree = _checkpoint_from_format_2(tree) | {"agent_format": format}
    return tree


def _record_from_format_1(data: dict[str, Any]) -> dict[str, Any]:
    """Format 1 left objects and text untagged, had no held-out problems, and scored every seed on the same episodes."""

    def tagged(value: Any, has_objects: bool) -> Any:
        if isinstance(value, list):
            return [tagged(item, has_objects) for item in value]
        if isinstance(value, dict):
            return {key: item if key == "name" else tagged(item, has_objects) for key, item in value.items()}
        if isinstance(value, str) and has_objects and re.fullmatch("<.+>", value):
            return {"$object": value}
        ambiguous = isinstance(value, str) and _AMBIGUOUS.fullmatch(value)
        return {"$text": value} if ambiguous else value

    config = {"eval_env": None, "test_env": None} | data["config"]
    for key in {"env", "wrappers", *data["python_objects"]}:
        config[key] = tagged(config[key], key in data["python_objects"])
    summary = data["summary"]
    if summary.get("status") in ("finished", "reached target") and "mean_return" not in summary:
        summary = summary | {"status": "trained"}
    return data | {"config": config, "summary": summary}


def _record_from_format_2(data: dict[str, Any]) -> dict[str, Any]:
    """Format 2 held secrets, knew an environment by its files and its registration, and could lack settings."""
    later = {"memory": False, "picks_row": True, "finite_horizon": False, "diagnose": True, "init": None}
    config, secrets = _config_from_format_2(later | data["config"])
    sources = {role: mark for role, mark in data["sources"].items() if not role.endswith("registration")}
    config |= {"test_envs": {}, "constraints": {}, "rank_by": "return"}
    return data | {"config": config, "secrets": secrets, "sources": sources}


def _config_from_format_2(data: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Give a config of format 1 or 2 as it is stored today, and the secrets that it held, by their variables.

    Those formats stored secrets, and passed on text within lists though it looked like a flag or a number.
    """
    secrets: dict[str, Any] = {}

    def upgraded_value(value: Any, path: OptionPath) -> Any:
        hidden = hide_secrets(str(value) if isinstance(value, Text) else value, path[1:])
        if isinstance(hidden, Secret):
            hidden = with_variables(hidden, path)
            secrets[hidden.variable] = hidden.value
            return hidden
        is_nested = "reset_options" in path or type(path[-1]) is int
        is_ambiguous = type(value) is str and _AMBIGUOUS.fullmatch(value)
        return Text(value) if is_ambiguous and is_nested and KINDS[path[0]] in ("env", "wrapper") else value

    def upgraded_entry(entry: Any, path: OptionPath) -> Any:
        if not isinstance(entry, dict):
            return entry and [upgraded_entry(item, (*path, index)) for index, item in enumerate(entry)]
        entry = dict(entry)
        for name in entry.keys() - {"name"}:
            option = decode(entry[name])
            if (changed := map_values(upgraded_value, option, (*path, name))) is not option:
                entry[name] = encode(changed)
        return entry

    return data | {key: upgraded_entry(data[key], (key,)) for key in KINDS if key in data}, secrets


def _checkpoint_from_format_1(tree: dict[str, Any]) -> dict[str, Any]:
    """Format 1 held no state of the environment and its wrappers, and called a run finished before it was scored."""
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
    """Format 2 left out what a task did not use, and stored the check of observations within the metrics."""
    trainer = dict(tree["session"])
    metrics = trainer.pop("curve")
    # Without squares and extremes, the bins' means are all that is known of the returns' spread.
    episodes, returns = metrics["episodes"].reshape(-1, 5).T[1:3]
    means = returns / episodes
    metrics = {
        "squares": episodes * means**2,
        "extremes": means,
        "actions": [],
        "observations": None,
    } | metrics
    trainer |= {"observations": metrics.pop("observations"), "metrics": metrics}
    if resume := trainer.get(RESUME):
        resume["envs"] = [saved and _env_from_format_2(saved) for saved in resume.pop("copies")]
    unused = {"memory": None, "picks_row": True, "started_from": None}
    return {key: part for key, part in tree.items() if key != "session"} | {
        "task": unused | {"multipliers": None, "reported_costs": []} | tree["task"],
        "spaces": [*map(_space_from_format_2, tree["spaces"])],
        "masks": _masks_from_format_2(tree["masks"]),
        "trainer": trainer,
        "explorer": tree["explorer"] and {"layers": 0} | tree["explorer"],  # visit counts could be all it had
    }


def _masks_from_format_2(known: dict[str, Any]) -> dict[str, Any]:
    """The known masks had no lengths if all were equally long."""
    flags, count = known["masks"].ravel(), len(known["keys"])
    return {"lengths": np.full(count, flags.size // max(count, 1))} | known | {"masks": flags}


def _space_from_format_2(space: dict[str, Any]) -> dict[str, Any]:
    """A Discrete space could lack its dtype."""
    if space["type"] in ("Tuple", "Dict"):
        return space | {"parts": [*map(_space_from_format_2, space["parts"])]}
    return {"dtype": "int64"} | space if space["type"] == "Discrete" else space


def _env_from_format_2(saved: dict[str, Any]) -> dict[str, Any]:
    """Format 2 stored each change to an environment's attributes as plain data."""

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

    unkept = [{"path": encode(name.split(".")), "needed": False} for name in saved["unkept"]]
    state = {"changes": [*map(change, saved["changes"])], "buffer": np.zeros(0, np.uint8), "unkept": unkept}
    return {
        "first_seed": saved["first_seed"],
        "state": state,
        "actions": saved["actions"],
        "obs": saved["obs"],
    }
