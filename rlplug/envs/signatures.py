"""Checks options against the signature of an environment or a wrapper before it is called."""

import annotationlib
import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

from rlplug.config.conversion import Declared, convert
from rlplug.config.stored import left_out_options
from rlplug.errors import RlplugError, suggest


def signature(target: Any) -> inspect.Signature:
    """Call `inspect.signature`, allowing annotations that name what is imported only under TYPE_CHECKING."""
    return inspect.signature(target, annotation_format=annotationlib.Format.FORWARDREF)


def keyword_parameters(target: Any, skip: int = 0) -> tuple[list[inspect.Parameter], bool]:
    """Return the parameters after the first `skip` that a config can set, and whether it takes any others."""
    try:
        parameters = list(signature(target).parameters.values())[skip:]
    except TypeError, ValueError:
        return [], True
    named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    return named, any(p.kind is p.VAR_KEYWORD for p in parameters)


def checked_options(target: Any, options: Mapping[str, Any], owner: str, skip: int = 0) -> dict[str, Any]:
    """Return `options`, each converted to the type that `target` declares for it.

    The result holds the values of secrets, so it is for the call of `target` alone.
    """
    named, open_ended = keyword_parameters(target, skip)
    known = [parameter.name for parameter in named]
    faults = [f"unknown option {k!r}. {suggest(k, known)}" for k in options if not (k in known or open_ended)]
    faults += [f"{p.name} is required." for p in named if p.default is p.empty and p.name not in options]
    faults += [
        f"{name} was a Python object, which is not stored." for name in left_out_options(dict(options))
    ]
    if faults:
        raise RlplugError("\n".join(f"{owner}: {fault}" for fault in faults))
    # A class may hand its `**kwargs` on to its bases, whose signatures are slow to read.
    hands_on = isinstance(target, type) and any(name not in known for name in options)
    bases = inspect.getmro(target)[1:] if hands_on else ()
    declarations = {p.name: (p, base) for base in reversed(bases) for p in keyword_parameters(base)[0]}
    declarations |= {parameter.name: (parameter, target) for parameter in named}
    declared = {name: _declared(*declarations[name]) for name in options if name in declarations}
    return {
        name: convert(value, declared.get(name, Declared()), f"{owner}: {name}")
        for name, value in options.items()
    }


def checked_reset_options(given: Any, owner: str) -> Any:
    """Return the option `reset_options` as `reset` gets it. No signature declares the types within it."""
    return convert(given, Declared(), f"{owner}: reset_options")


def _declared(parameter: inspect.Parameter, target: Any) -> Declared:
    if parameter.annotation is parameter.empty:
        return Declared() if parameter.default is parameter.empty else Declared.by_default(parameter.default)
    while isinstance(target, partial):
        target = target.func
    function = inspect.unwrap(
        inspect.getattr_static(target, "__init__") if isinstance(target, type) else target
    )
    return Declared.by_annotation(parameter.annotation, getattr(function, "__globals__", {}))
