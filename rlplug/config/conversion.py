"""Converts an option to the type that a constructor declares for it.

A config has no tuples or arrays, YAML reads `no` as text and `1e3` as a float, and an environment variable is
always text. Any other value is passed as it was given, even if it does not fit its annotation.
"""

import collections.abc
import re
import typing
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum
from functools import cache
from pathlib import Path, PurePath
from types import NoneType
from typing import Annotated, Any, ForwardRef, Literal, Self, TypeAliasType, get_args, get_origin

import numpy as np
from pydantic import TypeAdapter, ValidationError

from rlplug.config.options import Count
from rlplug.config.reader import read_value
from rlplug.config.secrets import Secret, reveal_secrets
from rlplug.config.text import Text
from rlplug.errors import RlplugError, closest

_SCALARS: dict[type, Any] = {int: Count, float: float, bool: bool}
_STRAY = " \t,;.'\"“”„‘’«»"  # what a word processor, or the habit of JSON, leaves around a value
_FLAG_WORDS = ("true", "false", "yes", "no", "on", "off")
_NUMBER_WITH_COMMA = re.compile(r"[-−]?\d+,\d+|-?\d+\.?\d*[,;]")


@dataclass(frozen=True)
class Declared:
    """This is what a constructor says about the type of a value. By default it says nothing."""

    types: tuple[Any, ...] = ()
    """These are the members of a union, or the one type."""
    is_annotated: bool = False
    """It is False where the type is only that of a default, which other values need not have."""
    namespace: dict[str, Any] | None = None
    """The names in an annotation are looked up here."""

    @classmethod
    def by_annotation(cls, annotation: Any, namespace: dict[str, Any] | None) -> Self:
        return cls(tuple(_union_members(annotation, namespace or {})), True, namespace)

    @classmethod
    def by_default(cls, default: Any) -> Self:
        kind: Any = type(default)
        if kind in (list, tuple) and len(item_types := {*map(type, default)}) == 1:
            kind = kind[item_types.pop(), ...]
        return cls(() if default is None else (kind,))

    @property
    def classes(self) -> list[type]:
        """Return the types without their parameters. `Literal["a"]` counts as `str`."""
        found = [
            cls
            for kind in self.types
            for cls in (
                map(type, get_args(kind)) if get_origin(kind) is Literal else [get_origin(kind) or kind]
            )
        ]
        return [cls for cls in found if isinstance(cls, type) and cls is not NoneType]

    def parameters(self, *classes: type) -> list[tuple[Any, ...]]:
        """Return the parameters of each type among `classes`, such as `(str, int)` for `dict[str, int]`."""
        return [get_args(kind) for kind in self.types if get_origin(kind) in classes]

    def inner(self, annotations: list[Any]) -> Self:
        """Return the declaration of an item that has one of these types."""
        members = [kind for item in annotations for kind in _union_members(item, self.namespace or {})]
        return replace(self, types=tuple(members))


def _union_members(annotation: Any, namespace: dict[str, Any]) -> list[Any]:
    if isinstance(annotation, str | ForwardRef):
        return _union_members(_evaluated(annotation, namespace), namespace)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is typing.Union or origin is Annotated:
        members = arguments if origin is typing.Union else arguments[:1]
        return [kind for member in members for kind in _union_members(member, namespace)]
    if isinstance(alias := origin or annotation, TypeAliasType):  # as NumPy's NDArray is
        value = alias.__value__
        return _union_members(value[arguments] if arguments else value, namespace)
    return [annotation]


def _evaluated(annotation: str | ForwardRef, namespace: dict[str, Any]) -> Any:
    """A module may import names only under TYPE_CHECKING. Those of typing and NumPy mean what they usually do."""
    import numpy.typing as npt

    usual = vars(typing) | vars(collections.abc) | {"Path": Path, "np": np, "numpy": np, "npt": npt}
    usual |= {"ndarray": np.ndarray, "NDArray": npt.NDArray}
    reference = ForwardRef(annotation) if isinstance(annotation, str) else annotation
    try:
        return reference.evaluate(globals=usual | namespace)
    except Exception:  # an annotation may be any text, and then it declares nothing
        return Any


def convert(value: Any, declared: Declared, label: str) -> Any:
    """Return `value` as the constructor gets it, with secrets revealed. `label` names it in messages."""
    if isinstance(value, Secret):
        return _from_secret(value, declared, label)
    if isinstance(value, str):
        return _from_text(value, declared, label, repr(value))
    if type(value) is float and declared.classes == [int] and value.is_integer():
        return int(value)
    if type(value) in (list, tuple):
        return _from_list(value, declared, label)
    if type(value) is dict:
        mappings = declared.parameters(dict, collections.abc.Mapping, collections.abc.MutableMapping)
        inner = declared.inner([parameters[-1] for parameters in mappings if parameters])
        return {key: convert(item, inner, f"{label}.{key}") for key, item in value.items()}
    return reveal_secrets(value, label)


def _from_list(value: list[Any] | tuple[Any, ...], declared: Declared, label: str) -> Any:
    sequences = (list, tuple, collections.abc.Sequence, collections.abc.Collection, collections.abc.Iterable)
    listed = [parameters for parameters in declared.parameters(*sequences) if parameters]
    inner = declared.inner([parameters[0] for parameters in listed])
    each = [inner] * len(value)
    for parameters in listed:
        if len(parameters) == len(value) > 1 and ... not in parameters:  # as in tuple[str, bool]
            each = [declared.inner([parameter]) for parameter in parameters]
    items = [convert(item, kind, f"{label}[{index}]") for index, (item, kind) in enumerate(zip(value, each))]
    classes = declared.classes
    if tuple in classes and list not in classes:
        return tuple(items)
    if np.ndarray in classes and not any(cls in sequences for cls in classes):
        return _array(items, declared, label)
    return type(value)(items)


def _array(items: list[Any], declared: Declared, label: str) -> Any:
    """Build an array with the dtype that `NDArray[np.float32]` names, or else the one that NumPy infers."""
    named = [get_args(parameters[-1]) for parameters in declared.parameters(np.ndarray) if parameters]
    scalar = named[0][0] if named and named[0] else None
    dtype = scalar if scalar in np.sctypeDict.values() else None
    try:
        array = np.array(items)
        if dtype is None:
            return array
        converted = array.astype(dtype, casting="unsafe" if array.dtype.kind in "biuf" else "same_kind")
        if converted.dtype.kind in "biu" and not np.array_equal(converted, array):
            raise ValueError("values would be lost")
    except TypeError, ValueError:
        kind = f" of {np.dtype(dtype)}" if dtype else ""
        raise RlplugError(f"{label} should be an array{kind}, with rows of equal length.") from None
    return converted


def _from_secret(secret: Secret, declared: Declared, label: str) -> Any:
    value, classes = secret.reveal(label), declared.classes
    if not isinstance(value, str) or str in classes:
        return str(value) if isinstance(value, str) else value
    if secret.variable is None:  # it was written into the config as text
        return _from_text(Text(value), declared, label, repr(secret))
    shown = f"${secret.variable}"
    try:
        for cls in classes:
            if issubclass(cls, Enum | PurePath | bytes):
                return _adapter(cls).validate_strings(value)
            if issubclass(cls, collections.abc.Iterable) and value.startswith(("[", "{")):
                return convert(read_value(value, shown), declared, label)
    except ValidationError, RlplugError:  # their messages may quote a part of the value
        raise RlplugError(f"{label} = {shown}: should be of type {cls.__name__}.") from None
    if not classes and _is_false(value):
        raise RlplugError(f"{label} = {shown} would arrive as text. Annotate its parameter as bool or str.")
    return _from_text(Text(value), declared, label, shown)


def _from_text(text: str, declared: Declared, label: str, shown: str) -> Any:
    is_marked = isinstance(text, Text)
    text, classes = str(text) if is_marked else text, declared.classes
    if str in classes:
        return text
    for scalar in [scalar for scalar in _SCALARS if scalar in classes]:
        with suppress(ValidationError):
            return _adapter(_SCALARS[scalar]).validate_python(text)
    if declared.is_annotated and classes and all(cls in _SCALARS for cls in classes):
        raise RlplugError(f"{label} = {shown}: should be of type {' or '.join(c.__name__ for c in classes)}.")
    if not is_marked and (advice := _likely_slip(text, classes)):
        raise RlplugError(
            f"{label} = {shown} would arrive as text. {advice} If text is meant, write {{$text: {shown}}}."
        )
    return text


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _is_false(text: str) -> bool:
    return text.strip(_STRAY).lower() in ("false", "no", "off")


def _likely_slip(text: str, classes: list[type]) -> str | None:
    """Say what to write instead, if `text` looks like a mistyped flag or number."""
    word = text.strip(_STRAY).lower()
    if _is_false(text) or (bool in classes and closest(word, _FLAG_WORDS)):
        return "For a flag, write true or false."
    numeric = (int in classes or float in classes) and re.search(r"^\W*\d[\d\W]*$", text)
    if numeric or _NUMBER_WITH_COMMA.fullmatch(word) or _NUMBER_WITH_COMMA.fullmatch(text):
        return "For a number, write it as 1500 or 0.1, and a list as [0, 1]."
    return None
