"""The base of every validated set of options."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from rlplug.errors import RlplugError, closest, suggest


class Options(BaseModel):
    """A frozen pydantic model that rejects unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True, defer_build=True
    )

    advice_on_unknown: ClassVar[str] = ""
    when_not_stored: ClassVar[dict[str, Any]] = {}
    """For options that are newer than a stored run: the values under which it goes on as it did."""

    @classmethod
    def parse(cls, given: Mapping[str, Any], owner: str) -> Self:
        """Validate `given`, or raise an `RlplugError` with one line for each option at fault."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            faults: dict[str, list[str]] = {}
            for fault in error.errors():
                option, text = _explain(cls, fault)
                faults.setdefault(option, []).append(text)
            lines = [f"{owner}: {option}{' Or: '.join(texts)}" for option, texts in faults.items()]
            raise RlplugError("\n".join(lines)) from None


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
"""A whole number that may be written as `2e5` or `100_000`, quoted or not."""


def _models_in(annotation: Any) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for part in get_args(annotation) for model in _models_in(part)]


def _explain(root: type[BaseModel], fault: Any) -> tuple[str, str]:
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
    return f"{'.'.join(path)} = {fault['input']!r:.80}: ", f"{message}."
