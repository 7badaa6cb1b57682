"""Checks options against the signature of an environment or a wrapper before it is called."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from rlplug.config.options import Count
from rlplug.config.stored import left_out_options
from rlplug.config.values import Text
from rlplug.errors import RlplugError, closest, suggest

_SIMPLE: dict[str, Any] = {"bool": bool, "int": Count, "float": float}
_STRAY = " \t,;.'\"“”„‘’«»"  # what a word processor, or the habit of JSON, leaves around a value
_FLAG_WORDS = ("true", "false", "yes", "no", "on", "off")
_NUMBER_WITH_COMMA = re.compile(r"[-−]?\d+,\d+")


def keyword_parameters(target: Any, skip: int = 0) -> tuple[list[inspect.Parameter], bool]:
    """The parameters after the first `skip` that a config can set, and whether it takes any others."""
    try:
        parameters = list(inspect.signature(target).parameters.values())[skip:]
    except TypeError, ValueError:
        return [], True
    named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    return named, any(p.kind is p.VAR_KEYWORD for p in parameters)


def checked_options(target: Any, options: Mapping[str, Any], owner: str, skip: int = 0) -> dict[str, Any]:
    """`options`, each converted to the type that `target` declares for it."""
    named, open_ended = keyword_parameters(target, skip)
    known = [parameter.name for parameter in named]
    faults = [f"unknown option {k!r}. {suggest(k, known)}" for k in options if not (k in known or open_ended)]
    faults += [f"{p.name} is required." for p in named if p.default is p.empty and p.name not in options]
    faults += [
        f"{name} was a Python object, which is not stored." for name in left_out_options(dict(options))
    ]
    if faults:
        raise RlplugError("\n".join(f"{owner}: {fault}" for fault in faults))
    declared = _inherited_parameters(target) | {parameter.name: parameter for parameter in named}
    return {name: _as_meant(value, declared.get(name), f"{owner}: {name}") for name, value in options.items()}


def _inherited_parameters(target: Any) -> dict[str, inspect.Parameter]:
    """What a class's `**kwargs` may be handed on to."""
    bases = inspect.getmro(target)[1:] if isinstance(target, type) else ()
    return {
        parameter.name: parameter for base in reversed(bases) for parameter in keyword_parameters(base)[0]
    }


def _as_meant(value: Any, parameter: inspect.Parameter | None, label: str) -> Any:
    """YAML reads `no` and a quoted "0.5" as text, and `1e3` as a float. The constructor gets what was meant."""
    annotated = parameter is not None and parameter.annotation is not parameter.empty
    default = None if parameter is None or parameter.default is parameter.empty else parameter.default
    declared = parameter.annotation if parameter and annotated else type(default)
    written = declared.__name__ if isinstance(declared, type) else str(declared)
    kind = re.sub(r"^(?:typing\.)?Optional\[(.*)\]$", r"\1", written).removesuffix(" | None")
    if type(value) is list and "tuple" in kind.lower() and "list" not in kind.lower():
        return tuple(value)  # no config format has tuples
    if type(value) is dict:
        return {key: _as_meant(item, None, f"{label}.{key}") for key, item in value.items()}
    if type(value) is float and kind == "int" and value.is_integer():
        return int(value)
    if not isinstance(value, str):
        return value
    is_text, value = isinstance(value, Text), str(value) if isinstance(value, Text) else value
    if re.search(r"\b(str|Literal)\b", kind):
        return value
    if kind in _SIMPLE:
        try:
            return TypeAdapter(_SIMPLE[kind]).validate_python(value)
        except ValidationError:
            if annotated:
                raise RlplugError(f"{label} = {value!r}: should be of type {kind}.") from None
    if not is_text and (advice := _likely_slip(value, kind)):
        raise RlplugError(
            f"{label} = {value!r} would arrive as text. {advice} If text is meant, write {{$text: {value!r}}}."
        )
    return value


def _likely_slip(text: str, kind: str) -> str | None:
    """What to write instead, if `text` looks like a mistyped flag or number. `kind` is the default's type."""
    word = text.strip(_STRAY).lower()
    if word in ("false", "no", "off") or (kind == "bool" and closest(word, _FLAG_WORDS)):
        return "For a flag, write true or false."
    numeric = kind in ("int", "float") and re.search(r"^\W*\d[\d\W]*$", text)
    if numeric or _NUMBER_WITH_COMMA.fullmatch(word) or re.fullmatch(r"-?\d+\.?\d*[,;]", text):
        return "For a number, write it as 1500 or 0.1, and a list as [0, 1]."
    return None
