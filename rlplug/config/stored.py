"""Writes a run's config as JSON values, from which its options come back with their types."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rlplug.config.run import Component, RunConfig, as_list, object_name
from rlplug.config.secrets import OptionPath, is_reference, with_variables
from rlplug.config.text import LeftOut
from rlplug.config.values import NotData, decode, encode

KINDS = {
    "env": "env",
    "eval_env": "env",
    "test_env": "env",
    "test_envs": "env",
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
    if isinstance(value, dict):
        return {name: _entry(item, (*path, name)) for name, item in value.items()}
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
        if any(
            is_left_out(entry.get("name")) or any(left_out_options(decode(entry)))
            for entry in entries_of(key, data[key])
        )
    ]


def entries_of(key: str, setting: Any) -> list[Any]:
    """Return the components, parsed or not, that the setting `key` holds."""
    if not setting:
        return []
    return [*setting.values()] if key == "test_envs" else as_list(setting)


def left_out_options(options: dict[str, Any]) -> Iterator[str]:
    return (name for name, value in options.items() if _holds_left_out(value))


def _holds_left_out(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_left_out, value.values() if isinstance(value, dict) else value))
    return isinstance(value, LeftOut)
