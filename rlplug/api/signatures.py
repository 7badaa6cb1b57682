"""Checks options against the signature of an environment or a wrapper before it is called."""

import inspect
from collections.abc import Mapping
from typing import Any

from rlplug.errors import RlplugError, suggest


def keyword_parameters(target: Any, skip: int = 0) -> tuple[list[inspect.Parameter], bool]:
    """The parameters after the first `skip` that a config can set, and whether it takes any others."""
    try:
        parameters = list(inspect.signature(target).parameters.values())[skip:]
    except (TypeError, ValueError):
        return [], True
    named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    return named, any(p.kind is p.VAR_KEYWORD for p in parameters)


def check_options(target: Any, options: Mapping[str, Any], owner: str, skip: int = 0) -> None:
    named, open_ended = keyword_parameters(target, skip)
    known = [parameter.name for parameter in named]
    faults = [f"unknown option {k!r}. {suggest(k, known)}" for k in options if not (k in known or open_ended)]
    faults += [f"{p.name} is required." for p in named if p.default is p.empty and p.name not in options]
    if faults:
        raise RlplugError("\n".join(f"{owner}: {fault}" for fault in faults))
