"""Defines the base of every validated set of options."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, PrivateAttr, ValidationError

from rlplug.config.secrets import Secret, hide_secrets, map_values, reveal_secrets
from rlplug.config.text import Text
from rlplug.errors import RlplugError, closest, suggest


class Options(BaseModel):
    """Options are a frozen pydantic model that rejects unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True, defer_build=True
    )

    advice_on_unknown: ClassVar[str] = ""
    when_not_stored: ClassVar[dict[str, Any]] = {}
    """A stored run that is older than these options resumes with these values, and so acts as it did."""
    reveals_secrets: ClassVar[bool] = True
    """It is False for settings that only pass options on to their owners."""
    _marked: dict[str, Any] = PrivateAttr({})
    """These are the options that were given with a `Secret` or a `Text` in them, as they were given."""

    @classmethod
    def parse(cls, given: Mapping[str, Any], owner: str) -> Self:
        """Validate `given`, or raise an `RlplugError` with one line for each option at fault."""
        is_constructed = cls.reveals_secrets and isinstance(given, Mapping)
        marked = {name: value for name, value in given.items() if _is_marked(value)} if is_constructed else {}
        try:
            options = cls.model_validate({**given, **reveal_secrets(marked, owner)} if marked else given)
        except ValidationError as error:
            faults: dict[str, list[str]] = {}
            for fault in error.errors():
                option, text = _explain(cls, fault, marked)
                faults.setdefault(option, []).append(text)
            lines = [f"{owner}: {option}{' Or: '.join(texts)}" for option, texts in faults.items()]
            raise RlplugError("\n".join(lines)) from None
        options._marked = marked
        return options

    def as_given(self) -> dict[str, Any]:
        """Return all options as a config holds them: as `model_dump` gives them, but with secrets hidden."""
        return self.model_dump() | self._marked

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        return ((name, self._marked.get(name or "", value)) for name, value in super().__repr_args__())


def _is_marked(option: Any) -> bool:
    return (
        map_values(lambda value, _: None if isinstance(value, Secret | Text) else value, option) is not option
    )


def _whole_number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a whole number")
    if isinstance(value, str) and "e" in value.lower():
        try:
            return float(value)
        except ValueError:
            pass  # pydantic's own message says that it is no integer
    return value


Count = Annotated[int, BeforeValidator(_whole_number)]
"""A count is a whole number that may be written as `2e5` or `100_000`, quoted or not."""


def _models_in(annotation: Any) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for part in get_args(annotation) for model in _models_in(part)]


def _explain(root: type[BaseModel], fault: Any, marked: dict[str, Any]) -> tuple[str, str]:
    # Pydantic's location also names the arms of unions, which mean nothing to a user.
    path: list[str] = []
    model: type[BaseModel] | None = root
    unknown = fault["type"] == "extra_forbidden"
    for part in fault["loc"][:-1] if unknown else fault["loc"]:
        if model and part in model.model_fields:
            path.append(part)
            model = next(iter(_models_in(model.model_fields[part].annotation)), None)
    if unknown:
        key = str(fault["loc"][-1])
        known = model.model_fields if model else ()
        advice = "" if closest(key, known) else getattr(model, "advice_on_unknown", "")
        return (
            f"unknown option {'.'.join([*path, key])!r}. ",
            f"{suggest(key, known)} {advice.format(key)}".strip(),
        )
    message = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if not path:
        return "", f"{message}."
    if fault["type"] == "missing":
        return f"{'.'.join(path)} ", "is required."
    if path[0] in marked:
        return f"{path[0]} = {marked[path[0]]!r:.80}: ", f"{message}."
    return f"{'.'.join(path)} = {hide_secrets(fault['input'], tuple(path))!r:.80}: ", f"{message}."
