"""Writes a run's config as JSON values, from which its options come back with their types."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from rlplug.config.run import Component, RunConfig, object_name
from rlplug.config.secrets import OptionPath, Secret, hide_secrets, is_reference, map_values, with_variables
from rlplug.config.text import LeftOut, Text
from rlplug.config.values import NotData, decode, encode

KINDS = {
    "env": "env",
    "eval_env": "env",
    "test_env": "env",
    "wrappers": "wrapper",
    "agent": "agent",
    "exploration": "exploration",
    "observers": "observer",
    "init": "agent",
}
"""These are the settings that name plugins, each with the kind that it names."""


def config_as_data(config: RunConfig) -> dict[str, Any]:
    """A secret becomes `{$env: NAME}`. A Python object is left out, and reads "<MyEnv>"."""
    return {key: _entry(value, (key,)) if key in KINDS else value for key, value in config}


def _entry(value: Any, path: OptionPath) -> Any:
    if not isinstance(value, Component):
        return value and [_entry(item, (*path, index)) for index, item in enumerate(value)]
    target = value.target
    named = {} if target is None else {"name": target if isinstance(target, str) else _left_out(target)}
    return named | {name: _option(option) for name, option in with_variables(value.options, path).items()}


def _option(value: Any) -> Any:
    try:
        return encode(value)
    except NotData, RecursionError:
        return encode(LeftOut(_left_out(value)))


def _left_out(target: Any) -> str:
    return f"<{object_name(target)}>"


def upgrade_config(data: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A config of format 1 or 2 as it is stored today, and the secrets that it held, by their variables.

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
        is_ambiguous = type(value) is str and re.fullmatch(r"\W*(\d[\d\W]*|false|no|off)\W*", value, re.I)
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


def same_data(first: Any, second: Any) -> bool:
    """Say whether two stored configs or states, or parts of them, are the same.

    Here NaN equals NaN, True is not 1, and one secret is as good as another.
    """
    if is_reference(first) and is_reference(second):
        return first.get("$like") == second.get("$like")
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(same_data(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(same_data, first, second))
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return np.array_equal(first, second, equal_nan=np.asarray(first).dtype.kind == "f")
    if isinstance(first, bool) != isinstance(second, bool):
        return False
    return first == second or (first != first and second != second)


def is_left_out(name: Any) -> bool:
    return isinstance(name, str) and name.startswith("<")


def keys_with_objects(data: dict[str, Any]) -> list[str]:
    """Return the settings of a stored config under which a Python object was left out."""
    return [
        key
        for key in sorted(KINDS)
        for entries in [data[key] if isinstance(data[key], list) else [data[key] or {}]]
        if any(is_left_out(entry.get("name")) or any(left_out_options(decode(entry))) for entry in entries)
    ]


def left_out_options(options: dict[str, Any]) -> Iterator[str]:
    return (name for name, value in options.items() if _holds_left_out(value))


def _holds_left_out(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_left_out, value.values() if isinstance(value, dict) else value))
    return isinstance(value, LeftOut)
