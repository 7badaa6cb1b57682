"""Reads YAML, TOML and JSON configs, and `key=value` settings, into plain data."""

import io
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from rlplug.config.secrets import hide_secrets
from rlplug.errors import RlplugError, short_path

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_VALUES = 100_000  # counted after YAML aliases are expanded

ConfigSource = str | PathLike[str] | Mapping[str, Any] | None


def user_path(given: Any, name: str) -> Path:
    """Return the absolute path that a user means, so that a later `os.chdir` cannot divert it.

    `~` is the home folder. `name` says in a message what the path was given as.
    """
    if not isinstance(given, str | PathLike):
        raise RlplugError(f"{name} should be a path, and not {given!r:.80}.")
    return Path(os.path.expanduser(given)).absolute()  # noqa: PTH111  unlike Path's, it takes any name after ~


def read_config(source: ConfigSource) -> dict[str, Any]:
    if source is None or isinstance(source, Mapping):
        return dict(source or {})
    path = short_path(user_path(source, "The config, unless it is a dict,"))
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise RlplugError(f"{path} is larger than {MAX_BYTES // 1024} KiB, the limit for a config.")
        text = content.decode("utf-8-sig")
    except OSError as error:
        raise RlplugError(f"Cannot read the config {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise RlplugError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    data = _parse(text, str(path), toml=path.suffix.lower() == ".toml")
    if not isinstance(data, dict):
        shown = hide_secrets(data)
        raise RlplugError(f"{path} should hold settings such as 'env: CartPole-v1', but holds {shown!r:.60}.")
    return data


def as_yaml(data: Mapping[str, Any]) -> str:
    """Write a config so that `read_config` gives it back."""
    from ruamel.yaml import YAML

    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    writer.default_flow_style = False
    writer.dump(data, text)
    return text.getvalue()


def listed_settings(overrides: Any) -> list[str]:
    """Check the argument `overrides`, and return it as a list."""
    is_listed = isinstance(overrides, Iterable) and not isinstance(overrides, str | Mapping)
    settings = list(overrides) if is_listed else []
    if not (is_listed and all(isinstance(setting, str) for setting in settings)):
        shown = hide_secrets(overrides)
        raise RlplugError(
            f'overrides is a list of settings, such as ["agent.n_envs=4"], and not {shown!r:.100}.'
        )
    return settings


def read_setting(setting: str) -> tuple[list[str], Any]:
    """Split `agent.learning_rate=0.1` into its key path and its value, which is read as YAML."""
    key, equals, text = setting.partition("=")
    path = key.strip().split(".")
    if not equals or not all(path):
        raise RlplugError(f"{hide_secrets(setting)!r} should look like agent.learning_rate=0.1.")
    return path, read_value(text, f"the setting {key}")


def read_value(text: str, origin: str) -> Any:
    """Read one value as YAML. `origin` says in messages where it is from."""
    return _parse(text, origin, toml=False)


def _parse(text: str, origin: str, *, toml: bool) -> Any:
    try:
        return _plain(tomllib.loads(text) if toml else _load_yaml(text, origin), origin, 0)
    except RecursionError:
        raise _too_deep(origin) from None
    except ValueError as error:  # TOML's errors, and values such as the date 2027-13-45
        raise RlplugError(f"Cannot read {origin}: {error}.") from None


def _load_yaml(text: str, origin: str) -> Any:
    from ruamel.yaml import YAML, YAMLError, events

    reader = YAML(typ="safe", pure=True)
    try:
        # The limits are checked on the stream of events, before aliases and merges can multiply anything.
        sizes: dict[str, int] = {}
        opened: list[tuple[str | None, int]] = []
        total = 0
        for event in reader.parse(text):
            total += sizes.get(event.anchor, 1) if isinstance(event, events.AliasEvent) else 1
            if isinstance(event, events.CollectionStartEvent):
                opened.append((event.anchor, total))
            elif isinstance(event, events.CollectionEndEvent):
                anchor, before = opened.pop()
                if anchor:
                    sizes[anchor] = total - before
            if len(opened) > MAX_DEPTH:
                raise _too_deep(origin)
            if total > MAX_VALUES:
                raise RlplugError(
                    f"{origin} expands to more than {MAX_VALUES:,} values, the limit for a config."
                )
        return reader.load(text)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        # An unquoted password may be what the parser took for an alias or a tag, or the value of a second key.
        problem = re.sub(
            r"(?<=alias) .*|(?<=the tag) .*| with value .*", "", str(getattr(error, "problem", error))
        )
        raise RlplugError(f"Cannot read {origin}{where}: {problem}.") from None
    except (TypeError, KeyError, IndexError, AttributeError, AssertionError) as error:
        # ruamel.yaml lets these escape for a tag on the wrong value, or a list used as a key.
        raise RlplugError(f"Cannot read {origin}: {error!r}.") from None


def _plain(value: Any, origin: str, depth: int) -> Any:
    """Copy `value`, so that an edit under one alias does not reach another."""
    if depth > MAX_DEPTH:
        raise _too_deep(origin)
    if isinstance(value, dict):
        return {key: _plain(item, origin, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item, origin, depth + 1) for item in value]
    return value


def _too_deep(origin: str) -> RlplugError:
    return RlplugError(f"{origin} is nested more than {MAX_DEPTH} levels deep, the limit for a config.")
