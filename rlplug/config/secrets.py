"""Finds the options whose values are never stored or shown: `{$env: NAME}`, and keys, tokens and passwords.

A config holds a `Secret` in their place from the moment it is parsed until a constructor is called.
"""

import copy
import os
import re
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from rlplug.config.text import LeftOut, Text
from rlplug.errors import MASK, RlplugError, redact_from_messages

type OptionPath = tuple[Any, ...]
"""A path is the keys and indices that lead to a value within nested options."""

# These patterns are matched against names in snake case.
_SERVICE = "api|app|access|auth|bearer|client|consumer|encryption|licen[cs]e|private|refresh|secret|session"
_CREDENTIAL = rf"password|passwd|passphrase|(?:{_SERVICE})_?(?:key|token|secret)"
_IS_CREDENTIAL = re.compile(rf"(?:{_CREDENTIAL})_?\d*$")
_HOLDS_CREDENTIALS = re.compile(
    rf"(?:{_CREDENTIAL})s?(?![a-z])|(?<![a-z])(?:secrets?|credentials?|auth|authorization|cookie|pwd|pass)_?\d*$"
)
_DESCRIBES = re.compile(r"_(?:file|path|dir|folder|name|type|env|var|header|url|uri)$")
_KEY_OR_TOKEN = re.compile(r"(?:^|([a-z0-9]+)_)(key|token)_?\d*$")
_ORDINARY_KEYS = re.compile(
    r"obs|observation|state|action|reward|cost|done|mask|goal|info|stats|metric|success|image|pixels?|render|"
    r"time|date|sort|group|index|dict|input|output|target|has|pad|start|end|stop|bos|eos|sep|unk|cls|player|agent"
)
_URL_PASSWORD = re.compile(r"(://[^\s:/@]*:)([^\s/]+)(?=@)")
_ASSIGNMENT = re.compile(r"(?<![\w-])([\w-]+)=([^\s&;]+)")


@dataclass(frozen=True)
class Secret:
    """A secret stands for an option's value. It prints and is stored as the environment variable that gives it."""

    value: Any = field(repr=False)
    """It is None if the variable was not set when the config was parsed."""
    variable: str | None = None
    """It is None for a value that was written into the config. `config_as_data` names a variable for it."""
    like: str | None = None
    """Text with a password inside, such as a URL, is kept here with the password masked."""

    def __repr__(self) -> str:
        return self.like or "<secret>"

    def as_data(self) -> dict[str, Any]:
        return {"$env": self.variable} | ({"$like": self.like} if self.like else {})

    def reveal(self, label: str) -> Any:
        """Return the value, for a constructor. `label` names the option in messages."""
        value = os.environ.get(self.variable or "") if self.value is None else self.value
        if value is None:
            raise RlplugError(
                f"{label} needs its value, which is never stored. Set the environment variable "
                f"{self.variable}, or give the option again."
            )
        if self.like and _masked(value)[0] != self.like:
            raise RlplugError(
                f"{label}: the environment variable {self.variable} should hold all of {self.like}, "
                f"with the password in the place of {MASK}."
            )
        for text in _masked(value)[1] if self.like else [str(value)]:
            redact_from_messages(text)
        return value


def is_reference(value: Any) -> bool:
    """Say whether `value` is a secret as it is written and stored, `{$env: NAME}`."""
    return type(value) is dict and "$env" in value


def map_values(function: Callable[[Any, OptionPath], Any], value: Any, path: OptionPath = ()) -> Any:
    """Apply `function` to each single value in nested data. A container is copied only if it changes."""
    kind = type(value)
    if kind in (dict, OrderedDict, defaultdict) and not is_reference(value):
        mapped = {key: map_values(function, item, (*path, key)) for key, item in value.items()}
        if any(mapped[key] is not item for key, item in value.items()):
            value = copy.copy(value)
            value.update(mapped)
        return value
    if kind in (list, tuple, set, frozenset):
        items = [map_values(function, item, (*path, index)) for index, item in enumerate(value)]
        return value if all(new is old for new, old in zip(items, value)) else kind(items)
    return function(value, path)


def hide_secrets(options: Any, path: OptionPath = ()) -> Any:
    """Return `options` with a `Secret` for each value that must not be stored or shown."""
    return map_values(_hidden, options, path)


def reveal_secrets(options: dict[str, Any], owner: str) -> dict[str, Any]:
    """Return `options` with the value of each `Secret`."""

    def revealed(value: Any, path: OptionPath) -> Any:
        return value.reveal(f"{owner}: {'.'.join(map(str, path))}") if isinstance(value, Secret) else value

    return map_values(revealed, options)


def with_variables(options: Any, path: OptionPath) -> Any:
    """Give each secret without a variable the one that is named for its place, as in RLPLUG_ENV_API_KEY."""

    def named(value: Any, path: OptionPath) -> Any:
        if not isinstance(value, Secret) or value.variable:
            return value
        words = [_snake_case(str(part)) for part in ("rlplug", *path)]
        return replace(value, variable="_".join(words).upper())

    return map_values(named, options, path)


def with_secrets(data: Any, values: dict[str, Any]) -> Any:
    """Return stored data, with a `Secret` for each variable that `values` has."""

    def filled(item: Any, _: OptionPath) -> Any:
        if is_reference(item) and item["$env"] in values:
            return Secret(values[item["$env"]], item["$env"], item.get("$like"))
        return item

    return map_values(filled, data) if values else data


def _hidden(value: Any, path: OptionPath) -> Any:
    if is_reference(value):
        return _from_reference(value)
    if not isinstance(value, str | bytes | int) or isinstance(value, bool | LeftOut):
        return value
    names = [_snake_case(part) for part in path if isinstance(part, str)] or [""]
    if isinstance(value, int):  # YAML reads the password 1234 as a number
        return Secret(value) if _IS_CREDENTIAL.search(names[-1]) else value
    if not value:
        return value
    if _IS_CREDENTIAL.search(names[-1]):
        return Secret(value)
    if isinstance(value, Text):  # the user has said that it is ordinary text
        return value
    if any(map(_holds_credentials, names)) or _may_be_issued(names[-1], value):
        return Secret(value)
    if isinstance(value, str) and (like := _masked(value)[0]) != value:
        return Secret(value, like=like)
    return value


def _from_reference(reference: dict[str, Any]) -> Secret:
    variable, like = reference["$env"], reference.get("$like")
    is_name = isinstance(variable, str) and re.fullmatch(r"[^\W\d]\w*", variable)
    if not is_name or reference.keys() - {"$env", "$like"} or not isinstance(like, str | None):
        raise RlplugError("$env takes only the name of an environment variable, as in {$env: PLANT_KEY}.")
    return Secret(os.environ.get(variable), variable, like)


@lru_cache(maxsize=4096)
def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]+", "_", name).strip("_").lower()


def _holds_credentials(name: str) -> bool:
    return bool(_HOLDS_CREDENTIALS.search(name)) and not _DESCRIBES.search(name)


def _may_be_issued(name: str, value: str | bytes) -> bool:
    """Say whether a key or a token may be a service's, and not a dictionary's or a vocabulary's."""
    found = _KEY_OR_TOKEN.search(name)
    if not found or _ORDINARY_KEYS.fullmatch(found[1] or ""):
        return False
    return found[2] == "token" or not (isinstance(value, str) and re.fullmatch("[a-z_]{1,20}", value))


def _masked(text: str) -> tuple[str, list[str]]:
    """Return a URL or a connection string with its passwords masked, and those passwords."""
    passwords = []

    def mask_password(found: re.Match[str]) -> str:
        passwords.append(found[2])
        return found[1] + MASK

    def mask_assignment(found: re.Match[str]) -> str:
        name = _snake_case(found[1])
        if not (_holds_credentials(name) or _may_be_issued(name, found[2])):
            return f"{found[1]}={_ASSIGNMENT.sub(mask_assignment, found[2])}"
        passwords.append(found[2])
        return f"{found[1]}={MASK}"

    return _ASSIGNMENT.sub(mask_assignment, _URL_PASSWORD.sub(mask_password, text)), passwords
