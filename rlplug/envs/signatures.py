"""Checks options against the signature of an environment or a wrapper before it is called."""

import inspect
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from rlplug.config.options import Count
from rlplug.errors import RlplugError, suggest


def keyword_parameters(target: Any, skip: int = 0) -> tuple[list[inspect.Parameter], bool]:
    """The parameters after the first `skip` that a config can set, and whether it takes any others."""
    try:
        parameters = list(inspect.signature(target).parameters.values())[skip:]
    except (TypeError, ValueError):
        return [], True
    named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    return named, any(p.kind is p.VAR_KEYWORD for p in parameters)


def checked_options(target: Any, options: Mapping[str, Any], owner: str, skip: int = 0) -> dict[str, Any]:
    named, open_ended = keyword_parameters(target, skip)
    known = [parameter.name for parameter in named]
    faults = [f"unknown option {k!r}. {suggest(k, known)}" for k in options if not (k in known or open_ended)]
    faults += [f"{p.name} is required." for p in named if p.default is p.empty and p.name not in options]
    if faults:
        raise RlplugError("\n".join(f"{owner}: {fault}" for fault in faults))
    return {
        **options,
        **{p.name: _as_declared(p, options[p.name], owner) for p in named if p.name in options},
    }


_SIMPLE: dict[str, Any] = {"bool": bool, "int": Count, "float": float}


def _as_declared(parameter: inspect.Parameter, value: Any, owner: str) -> Any:
    """YAML reads `no` and a quoted "0.5" as text, and `1e3` as a float. The constructor gets what was meant."""
    annotated = parameter.annotation is not parameter.empty
    declared = parameter.annotation if annotated else type(parameter.default)
    if isinstance(value, list) and "tuple" in str(declared).lower() and "list" not in str(declared).lower():
        return tuple(value)  # no config format has tuples
    kind = getattr(declared, "__name__", str(declared)).removesuffix(" | None")
    if kind not in _SIMPLE or not (isinstance(value, str) or (isinstance(value, float) and kind == "int")):
        return value
    try:
        return TypeAdapter(_SIMPLE[kind]).validate_python(value)
    except ValidationError:
        if not isinstance(value, str):
            return value
        if annotated:
            raise RlplugError(f"{owner}: {parameter.name} = {value!r}: should be of type {kind}.") from None
        return value
